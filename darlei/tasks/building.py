"""From a body and its settings to the world that is simulated, and to the `Environment`."""

import contextlib
import functools
import math
from collections.abc import Iterator

import jax
import mujoco
import numpy as np

from darlei.morphology import Genotype
from darlei.morphology.anatomy import check_body
from darlei.physics.backends import choose_backend, open_backend
from darlei.physics.interface import Backend, Body
from darlei.physics.second_pass import BroadPhase, part_size, span_of
from darlei.physics.world import sense_contacts, world_spec
from darlei.settings import Arena, LifetimeConfig, Physics, Task
from darlei.tasks.catalogue import rules_of
from darlei.tasks.derl import DerlTask
from darlei.tasks.environment import Environment, homes
from darlei.tasks.game_environment import GameEnvironment
from lerl.common.errors import InputError
from lerl.common.settings import name_of


def build_world(
    genotype: Genotype,
    task: Task,
    arena: Arena,
    opponent: Genotype | None = None,
    physics: Physics | None = None,
) -> mujoco.MjSpec:
    """Returns the task's world. `physics` changes how it moves, and not how it looks."""
    check_body(genotype)
    # Where an opponent stands in the model does not matter, since each bout places it.
    places = [(0, 0), (0, 10)] if opponent else homes(arena).tolist()
    furnish = functools.partial(_furnish, task=task, arena=arena)
    return world_spec(genotype, places, opponent, physics or Physics(), furnish)


def _furnish(world: mujoco.MjSpec, task: Task, arena: Arena) -> None:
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
        sense_contacts(world, "head", reftype=mujoco.mjtObj.mjOBJ_GEOM, refname=name)


def model_xml(genotype: Genotype, settings: LifetimeConfig) -> str:
    """One creature in its surroundings, as MJCF."""
    return build_world(genotype, settings.task, Arena(), physics=settings.physics).to_xml()


@contextlib.contextmanager
def open_task(
    genotype: Genotype, settings: LifetimeConfig, threads: int = 1, opponent: Genotype | None = None
) -> Iterator[Environment]:
    """The task for one body. Fetch every result before leaving the block.

    In a game it meets a dummy of the `opponent`, or else of itself.
    """
    opponent = (opponent or genotype) if settings.task.is_game else None
    physics = settings.physics
    world = build_world(genotype, settings.task, settings.arena, opponent, physics)
    places = homes(settings.arena)
    worlds = math.ceil(settings.lifetime.num_envs / len(places))
    with contextlib.ExitStack() as stack:

        def opened(world: mujoco.MjSpec, worlds: int) -> Backend:
            return stack.enter_context(open_backend(physics, world, worlds, threads))

        if choose_backend(physics.backend) == "mujoco" or len(places) == 1:
            backend = opened(world, worlds)
        else:
            lone = build_world(genotype, settings.task, Arena(), physics=physics)
            backend = BroadPhase(
                opened(lone, worlds * len(places)),
                opened(world, part_size(worlds)),
                np.float32(span_of(lone.compile())),
            )
        parts = backend, Body.of(world.compile()), places, settings.task
        if opponent is None:
            yield jax.device_put(Environment(*parts))
        else:
            other, shaping = Body.of(world_spec(opponent).compile()), settings.contest.final_shaping
            contest = GameEnvironment(*parts, other, None, np.float32(shaping))
            if (reach := contest.body.reach) > (most := contest.game.most_reach):
                raise InputError(
                    f"This body reaches {reach:.2f} m from its head, and {settings.task.name} has "
                    f"room for {most:g} m."
                )
            yield jax.device_put(contest)


@contextlib.contextmanager
def open_environment(
    genotype: Genotype, settings: LifetimeConfig, threads: int = 1, opponent: Genotype | None = None
) -> Iterator[Environment]:
    """The same, with JAX kept to the CPU for the block if the physics runs there."""
    on_host = choose_backend(settings.physics.backend) == "mujoco"
    with (
        jax.default_device(jax.devices("cpu")[0]) if on_host else contextlib.nullcontext(),
        open_task(genotype, settings, threads, opponent) as environment,
    ):
        yield environment
