"""Holds every founder and child to the limits of a `Design`, in any design space."""

import collections
from collections.abc import Iterator, Sequence

from numpy.random import Generator

from darlei.morphology.mutations import mutate
from darlei.morphology.robot import Robot
from darlei.morphology.spaces import UNIMALS, AnyGenotype, DesignSpace, mass_of, space_of
from darlei.settings import Design
from darlei.settings.lifetime import Part
from lerl.common.errors import InputError
from lerl.common.settings import name_of

MOST_REFUSED = 1000  # Founders in a row, before the limits count as impossible.
_NO_OVERLAP = "the rule that parts may not overlap"


def broken_limit(body: AnyGenotype, design: Design) -> str | None:
    """Returns the first limit that a valid body breaks, as a user has written it."""
    space = space_of(body)
    if design.max_motors and space.count_motors(body) > design.max_motors:
        return f"Design.max_motors = {design.max_motors}"
    if design.max_mass and mass_of(body) > design.max_mass:
        return f"Design.max_mass = {design.max_mass:g}"
    if design.symmetric and not space.is_symmetric(body):
        return "Design.symmetric"
    failed = (test for test in design.constraints if not test(body))
    return next((f"{name_of(test)} of Design.constraints" for test in failed), None)


def draw_founders(
    count: int, rng: Generator, design: Design, given: Sequence[AnyGenotype] = ()
) -> list[AnyGenotype]:
    """Returns `count` founders within the limits, of the space of the `given` ones, or UNIMALs.

    Those take the first places. An unchanged robot that breaks a limit is left out, since its
    variants may meet it.
    """
    space, kept = space_of(given[0]) if given else UNIMALS, []
    for place, body in enumerate(given):
        if not (limit := broken_limit(body, design)):
            kept.append(body)
        elif not (isinstance(body, Robot) and body == body.unchanged):
            raise InputError(f"The given founder {place}, counted from 0, breaks {limit}.")
    return space.founders(count, kept, _within_limits(space, rng, design))


def draw_child(
    parent: AnyGenotype, rng: Generator, design: Design, mutations: Sequence[str | Part]
) -> tuple[AnyGenotype, str]:
    """Returns a child within the limits, and its mutation's name. If there is none, a clone."""
    space = space_of(parent)

    def is_allowed(child: AnyGenotype) -> bool:
        return space.is_valid(child) and not broken_limit(child, design)

    return mutate(parent, rng, space.operators(mutations), is_allowed)


def _within_limits(space: DesignSpace, rng: Generator, design: Design) -> Iterator[AnyGenotype]:
    refused: collections.Counter[str] = collections.Counter()
    while refused.total() < MOST_REFUSED:
        body = space.sample(rng, design)
        limit = broken_limit(body, design) if space.is_valid(body) else _NO_OVERLAP
        if limit:
            refused[limit] += 1
        else:
            refused.clear()
            yield body
    causes = ", and ".join(f"{count:,} broke {limit}" for limit, count in refused.most_common())
    raise InputError(f"No body meets the limits. Of {MOST_REFUSED:,} that were drawn, {causes}.")
