"""Builds the world of a body and a task, and opens an `Environment` on it."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Iterator

import jax
import mujoco
import numpy as np

from darlei.morphology.spaces import AnyGenotype, check_body
from darlei.physics.backends import choose_backend, open_backend, open_variants
from darlei.physics.interface import Backend, Body
from darlei.physics.second_pass import BroadPhase, part_size, span_of
from darlei.physics.world import changed, head_name, sense_contacts, world_spec
from darlei.settings import Arena, LifetimeConfig, Physics, Task
from darlei.tasks.catalogue import rules_of
from darlei.tasks.derl import DerlTask
from darlei.tasks.environment import Draws, Environment, homes
from darlei.tasks.game_environment import GameEnvironment
from lerl.common.errors import InputError
from lerl.common.settings import name_of


def build_world(
    genotype: AnyGenotype,
    task: Task,
    arena: Arena,
    opponent: AnyGenotype | None = None,
    physics: Physics | None = None,
) -> mujoco.MjSpec:
    """Returns the task's world. `physics` changes how it moves, and not how it looks."""
    check_body(genotype)
    # Where an opponent stands in the model does not matter, since each bout places it.
    places = [(0, 0), (0, 10)] if opponent else homes(arena).tolist()
    furnish = functools.partial(_furnish, task=task, arena=arena)
    return world_spec(genotype, places, opponent, physics or Physics(), furnish)


def _furnish(world: mujoco.MjSpec, task: Task, arena: Arena) -> None:
    """Adds the task's scenery and contact sensors to `world`, and refuses what cannot work."""
    geoms, instruments = len(world.geoms), (len(world.actuators), len(world.sensors))
    rules = rules_of(task)
    rules.furnish(world)
    if (len(world.actuators), len(world.sensors)) != instruments:
        raise InputError(f"The task {name_of(task.name)!r} may add no motor and no sensor.")
    is_for_one = len(world.geoms) > geoms or rules.sensed_geoms or isinstance(rules, DerlTask)
    if arena.creatures_per_world > 1 and is_for_one:
        raise InputError(
            f"The task {name_of(task.name)!r} cannot run in an arena: it is laid out for "
            "one creature. Set Arena.radius = None."
        )
    for name in rules.sensed_geoms:
        if world.geom(name) is None:
            raise InputError(f"The task {name_of(task.name)!r} senses {name!r}, which is no geom.")
        sense_contacts(world, head_name(world), reftype=mujoco.mjtObj.mjOBJ_GEOM, refname=name)


def model_xml(genotype: AnyGenotype, settings: LifetimeConfig) -> str:
    """Returns one creature in its task's surroundings, as MJCF."""
    return build_world(genotype, settings.task, Arena(), physics=settings.physics).to_xml()


@contextlib.contextmanager
def open_task(
    genotype: AnyGenotype,
    settings: LifetimeConfig,
    threads: int = 1,
    opponent: AnyGenotype | None = None,
) -> Iterator[Environment]:
    """Opens the task for one body. Fetch every result before leaving the block.

    In a game the body meets a dummy of the `opponent`, or else of itself.
    """
    opponent = (opponent or genotype) if settings.task.is_game else None
    physics = dataclasses.replace(
        settings.physics, backend=choose_backend(settings.physics.backend)
    )
    settings, changes = dataclasses.replace(settings, physics=physics), settings.changes
    world = build_world(genotype, settings.task, settings.arena, opponent, physics)
    with _open_physics(genotype, world, settings, threads) as backend:
        parts = backend, Body.of(world.compile()), homes(settings.arena), settings.task
        environment = Environment(*parts, draws=Draws(changes.delays, len(changes.variants)))
        if opponent is not None:
            environment = GameEnvironment.of(environment, opponent, settings.contest.final_shaping)
        yield jax.device_put(environment)


@contextlib.contextmanager
def _open_physics(
    genotype: AnyGenotype, world: mujoco.MjSpec, settings: LifetimeConfig, threads: int
) -> Iterator[Backend]:
    """Opens the back end. On a device, an arena's creatures are solved apart until they meet."""
    physics, copies = settings.physics, settings.arena.creatures_per_world
    worlds = math.ceil(settings.lifetime.num_envs / copies)
    variants = [changed(world, variant) for variant in settings.changes.variants]
    if physics.backend == "mujoco" or copies == 1:
        with open_variants(physics, variants, worlds, threads) as backend:
            yield backend
        return
    lone = build_world(genotype, settings.task, Arena(), physics=physics)
    [variant] = settings.changes.variants  # An arena's creatures cannot each draw their own.
    with (
        open_backend(physics, changed(lone, variant), worlds * copies, threads) as alone,
        open_backend(physics, variants[0], part_size(worlds), threads) as together,
    ):
        yield BroadPhase(alone, together, np.float32(span_of(lone.compile())))


@contextlib.contextmanager
def open_environment(
    genotype: AnyGenotype,
    settings: LifetimeConfig,
    threads: int = 1,
    opponent: AnyGenotype | None = None,
) -> Iterator[Environment]:
    """Does as `open_task`, and keeps JAX to the CPU within the block if the physics runs there."""
    on_host = choose_backend(settings.physics.backend) == "mujoco"
    with (
        jax.default_device(jax.devices("cpu")[0]) if on_host else contextlib.nullcontext(),
        open_task(genotype, settings, threads, opponent) as environment,
    ):
        yield environment
