"""UNIMAL's seven mutations, and the founders, which are grown with the first of them.

An operator makes one random proposal. `attempt` draws again until a proposal is a valid body that
differs from its parent, so an operator need not know about geometry.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from numpy.random import Generator

from darlei.morphology import genotype as space
from darlei.morphology.anatomy import express, is_valid
from darlei.morphology.genotype import Direction, Genotype, Joint, Limb
from lerl.common.errors import InputError

MAX_DRAWS = 50
MIN_LIMBS = 2
MAX_FOUNDER_LIMBS = 8
CANDIDATES_PER_FOUNDER = 10

Operator = Callable[[Any, Generator], Any]
"""Proposes a child, or None where this draw does not apply to the body."""

Test = Callable[[Any], bool]

_T = TypeVar("_T")


def pick(options: Sequence[_T], rng: Generator) -> _T:
    """Draws one option uniformly. Unlike `rng.choice`, it keeps tuples and Python's numbers."""
    return options[int(rng.integers(len(options)))]


def grow_limb(body: Genotype, rng: Generator) -> Genotype:
    """Adds a limb, or a pair of twins, at any site."""
    sites = [((len(body.children),), "head", False)] + [
        ((*gene.address, len(gene.limb.children)), site, gene.twinned)
        for gene in body.genes()
        for site in space.LIMB_SITES
    ]
    address, site, on_twin = pick(sites, rng)
    limb = Limb(
        site=site,
        length=pick(space.LENGTHS, rng),
        direction=_random_direction(on_twin, rng),
        joints=tuple(_random_joint(axis, rng) for axis in pick(space.AXIS_SETS, rng)),
    )
    return body.spliced(address, limb)


def delete_limb(body: Genotype, rng: Generator) -> Genotype | None:
    """Removes a leaf, with its twin."""
    leaves = [gene for gene in body.genes() if not gene.limb.children]
    child = body.spliced(pick(leaves, rng).address)
    return child if child.num_limbs >= MIN_LIMBS else None


def limb_params(body: Genotype, rng: Generator) -> Genotype | None:
    """Changes the length or the direction of a limb and its twin."""
    address, limb, _ = pick(body.genes(), rng)
    if rng.random() < 0.5:
        return body.spliced(address, replace(limb, length=pick(space.LENGTHS, rng)))
    on_twin = any(gene.twinned for gene in body.genes() if gene.address == address[:-1])
    child = body.spliced(address, replace(limb, direction=_random_direction(on_twin, rng)))
    # Turning onto or off the plane would merge or split twins, which is growth or deletion.
    return child if child.num_limbs == body.num_limbs else None


def density(body: Genotype, rng: Generator) -> Genotype:
    """Changes the density of the head, or that of all limbs."""
    value = pick(space.DENSITIES, rng)
    if rng.random() < 0.5:
        return replace(body, head_density=value)
    return replace(body, limb_density=value)


def dof(body: Genotype, rng: Generator) -> Genotype:
    """Changes the axes that limbs turn about. A hinge that stays keeps its range and gear."""

    def change(joints: tuple[Joint, ...]) -> tuple[Joint, ...]:
        kept = {joint.axis: joint for joint in joints}
        axes = pick(space.AXIS_SETS, rng)
        return tuple(kept.get(axis) or _random_joint(axis, rng) for axis in axes)

    return _change_joints(body, change, rng)


def gear(body: Genotype, rng: Generator) -> Genotype:
    """Changes the strength of motors."""

    def change(joints: tuple[Joint, ...]) -> tuple[Joint, ...]:
        return tuple(replace(joint, gear=pick(space.GEARS, rng)) for joint in joints)

    return _change_joints(body, change, rng)


def joint_angle(body: Genotype, rng: Generator) -> Genotype:
    """Changes the ranges of joints."""

    def change(joints: tuple[Joint, ...]) -> tuple[Joint, ...]:
        return tuple(replace(joint, range=pick(space.JOINT_RANGES, rng)) for joint in joints)

    return _change_joints(body, change, rng)


OPERATORS: Mapping[str, Operator] = {
    operator.__name__: operator
    for operator in (grow_limb, delete_limb, limb_params, density, dof, gear, joint_angle)
}


def attempt(operator: Operator, body: _T, rng: Generator, is_allowed: Test = is_valid) -> _T | None:
    """Returns the first of up to 50 proposals that is allowed and new, or None."""
    for _ in range(MAX_DRAWS):
        child = operator(body, rng)
        if child is not None and child != body and is_allowed(child):
            return child
    return None


def mutate(
    body: _T,
    rng: Generator,
    operators: Mapping[str, Operator] = OPERATORS,
    is_allowed: Test = is_valid,
) -> tuple[_T, str]:
    """Returns a child of `body` and its operator's name, drawn uniformly from those that apply.

    If none does, the child is a clone. With their own `operators` and test, it serves any space.
    """
    names = list(operators)
    for index in rng.permutation(len(names)):
        child = attempt(operators[names[index]], body, rng, is_allowed)
        if child is not None:
            return child, names[index]
    return body, "clone"


def symmetrised(body: Genotype) -> Genotype:
    """Returns the nearest body whose left mirrors its right in every motion.

    Twins share their ranges, but a mirror reverses a turn about x. So those ranges must be even.
    """
    even = [limits for limits in space.JOINT_RANGES if sum(limits) == 0]

    def mirrored(joint: Joint) -> Joint:
        reach = max(map(abs, joint.range))
        nearest = min(even, key=lambda limits: abs(limits[1] - reach))
        return replace(joint, range=nearest) if joint.axis == "x" else joint

    for address, limb, _ in body.genes():
        body = body.spliced(address, replace(limb, joints=tuple(map(mirrored, limb.joints))))
    return replace(body, derl_rounding=False)  # DERL rounds twins apart.


def _change_joints(
    body: Genotype, change: Callable[[tuple[Joint, ...]], tuple[Joint, ...]], rng: Generator
) -> Genotype:
    """Applies `change` to one limb and its twin, or to every limb, with equal chance."""
    genes = body.genes()
    chosen = [pick(genes, rng)] if rng.random() < 0.5 else genes
    # Parents come first, so the old children that each one brings are replaced afterwards.
    for address, limb, _ in chosen:
        body = body.spliced(address, replace(limb, joints=change(limb.joints)))
    return body


def _random_joint(axis: str, rng: Generator) -> Joint:
    return Joint(axis, pick(space.JOINT_RANGES, rng), pick(space.GEARS, rng))


def _random_direction(on_twin: bool, rng: Generator) -> Direction:
    direction = Direction(pick(space.AZIMUTHS, rng), pick(space.POLAR_ANGLES, rng))
    if direction.polar == space.DOWN.polar:
        return space.DOWN
    # A gene describes the left twin, so that each pair has one spelling.
    return direction.mirrored() if direction.azimuth > 180 and not on_twin else direction


def topology(body: Genotype) -> tuple[Direction, ...]:
    """Returns the multiset of limb directions, by which DERL tells bodies apart."""
    return tuple(sorted(part.direction for part in express(body)))


def random_body(rng: Generator, fits: Test | None = None) -> Genotype:
    """Grows a body limb by limb, to a size drawn uniformly from 2 to 8.

    With `fits`, which says whether a body is light and simple enough, growth may end sooner. If
    not even two limbs fit, the body is one that does not.
    """
    size = pick(range(MIN_LIMBS, MAX_FOUNDER_LIMBS + 1), rng)

    def grow_within_size(body: Genotype, rng: Generator) -> Genotype | None:
        child = grow_limb(body, rng)
        return child if child.num_limbs <= size else None

    head = body = Genotype(pick(space.DENSITIES, rng), pick(space.DENSITIES, rng))
    while body.num_limbs < size:
        grown = attempt(grow_within_size, body, rng) or head  # A dead end starts again.
        if fits and body.num_limbs >= MIN_LIMBS and not fits(grown):
            break
        body = grown
    return body


def grow_founders(count: int, rng: Generator, given: Sequence[Genotype] = ()) -> list[Genotype]:
    """Returns `count` founders under no limits, with the `given` ones first."""
    return distinct_founders(count, given, (random_body(rng) for _ in itertools.count()))


def distinct_founders(
    count: int, given: Sequence[Genotype], candidates: Iterator[Genotype]
) -> list[Genotype]:
    """Returns the first `count` bodies of distinct topologies, from ten times as many candidates.

    Candidates are grown only until there are enough, a few milliseconds each. So a smaller
    population is the start of a larger one from the same generator. `given` bodies take the first
    places, and no grown body repeats their topology.
    """
    founders, taken, seen = list(given), set(map(topology, given)), set()
    for _ in range(CANDIDATES_PER_FOUNDER * count):
        if len(founders) == count:
            break
        candidate = next(candidates)
        if (shape := topology(candidate)) not in seen:
            seen.add(shape)
            if len(seen) > len(given) and shape not in taken:
                founders.append(candidate)
    if len(founders) < count:
        raise InputError(
            f"Tournament.population_size is {count}, but only {len(founders)} distinct founders "
            "were found."
        )
    return founders
