"""From a body and its settings to the world that is simulated, and to the `Environment`."""

import contextlib
import math
from collections.abc import Iterator

import jax
import mujoco
import numpy as np

from darlei.morphology import Genotype
from darlei.morphology.anatomy import check_body
from darlei.physics.backends import choose_backend, open_backend
from darlei.physics.broad_phase import BroadPhase, part_size, span_of
from darlei.physics.interface import Backend, Body
from darlei.physics.world import world_spec
from darlei.settings import Arena, LifetimeConfig, Task
from darlei.settings.user_parts import name_of
from darlei.tasks.arena import homes
from darlei.tasks.environment import Environment, rules_of
from lerl.common.errors import InputError


def build_world(genotype: Genotype, task: Task, arena: Arena) -> mujoco.MjSpec:
    check_body(genotype)
    world = world_spec(genotype, homes(arena).tolist())
    geoms, instruments = len(world.geoms), (len(world.actuators), len(world.sensors))
    rules_of(task).furnish(world)
    if (len(world.actuators), len(world.sensors)) != instruments:
        raise InputError(f"The task {name_of(task.name)!r} may add no motor and no sensor.")
    if arena.creatures_per_world > 1 and len(world.geoms) > geoms:
        raise InputError(
            f"The task {name_of(task.name)!r} cannot run in an arena: its scenery is laid out for "
            "one creature. Set Arena.radius = None."
        )
    return world


def model_xml(genotype: Genotype, settings: LifetimeConfig) -> str:
    """One creature in its surroundings, as MJCF."""
    return build_world(genotype, settings.task, Arena()).to_xml()


@contextlib.contextmanager
def open_task(
    genotype: Genotype, settings: LifetimeConfig, threads: int = 1
) -> Iterator[Environment]:
    """The task for one body. Fetch every result before leaving the block."""
    world, places = build_world(genotype, settings.task, settings.arena), homes(settings.arena)
    worlds = math.ceil(settings.lifetime.num_envs / len(places))
    name = choose_backend(settings.physics.backend)
    with contextlib.ExitStack() as stack:

        def opened(world: mujoco.MjSpec, worlds: int) -> Backend:
            return stack.enter_context(open_backend(name, world, worlds, threads))

        if name == "mujoco" or len(places) == 1:
            backend = opened(world, worlds)
        else:
            lone = build_world(genotype, settings.task, Arena())
            backend = BroadPhase(
                opened(lone, worlds * len(places)),
                opened(world, part_size(worlds)),
                np.float32(span_of(lone.compile())),
            )
        yield jax.device_put(Environment(backend, Body.of(world.compile()), places, settings.task))


@contextlib.contextmanager
def open_environment(
    genotype: Genotype, settings: LifetimeConfig, threads: int = 1
) -> Iterator[Environment]:
    """The same, with JAX kept to the CPU for the block if the physics runs there."""
    on_host = choose_backend(settings.physics.backend) == "mujoco"
    with (
        jax.default_device(jax.devices("cpu")[0]) if on_host else contextlib.nullcontext(),
        open_task(genotype, settings, threads) as environment,
    ):
        yield environment
