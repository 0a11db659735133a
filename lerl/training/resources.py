"""Estimates the memory and disk that a run needs, with factors fitted to runs on a CPU."""

import math
from typing import Any

import jax
import numpy as np

from lerl.common.machine import available_cores
from lerl.common.runs.resources import Requirement, Resource
from lerl.config.setup import Setup
from lerl.envs import HostEnvironment
from lerl.replay.frames import CompressedFrames
from lerl.training.devices import (
    compresses_frames,
    cores_per_member,
    maps_members_separately,
    raw_frame_bytes,
)

_PROGRAM_BYTES = 730e6  # With its compilations and its report.
_PROCESS_BYTES = 60e6  # One that only steps environments.
# A phase starts from a copy of the members, and an evolution holds its parents and children.
_COPIES_OF_WEIGHTS = 3.5
_COPIES_OF_PRODUCTS = 2.5  # Normalising and activating a layer's product each keep another.
_EMULATOR_BYTES = 300e3
_SAMPLE_FRAMES = 64
_SPAN_BYTES = 16  # Where a compressed frame lies.
# Later frames may be plainer than a game's first, and weights compress a little.
_MARGIN = 0.9
_POPULATION = "the population (Evolution.num_elite, num_general, num_mutants, num_crossovers)"
_REPLAY = f"ReplayBuffer.max_capacity, or {_POPULATION}"


def estimate_resources(setup: Setup) -> list[Requirement]:
    size, runner = setup.evolution.population_size, setup.experiment.runner
    device: Resource = "memory" if jax.default_backend() == "cpu" else "accelerator memory"
    member = jax.eval_shape(setup.algorithm.init, jax.random.PRNGKey(0))
    checkpoints = min(runner.num_iterations, 2)
    algorithm = setup.algorithm
    observation = _bytes(jax.eval_shape(algorithm.blank_observation))
    networks = f"{_POPULATION}, or the network's size"
    takes_turns = device == "memory" and maps_members_separately(setup)
    at_once = min(size, available_cores()) if takes_turns else size
    working = _COPIES_OF_PRODUCTS * at_once * setup.product_bytes
    on_disk = checkpoints * _bytes(member) + _bytes(member.online)
    found = [
        Requirement("memory", _PROGRAM_BYTES, "the program itself", "what else shares the memory"),
        Requirement(
            device, _COPIES_OF_WEIGHTS * size * _bytes(member), "the members' weights", networks
        ),
        Requirement(device, working, "learning from a batch", "the batch or the network's size"),
        Requirement("disk", size * on_disk * _MARGIN, "weights", networks),
    ]
    if setup.source and setup.source.stepping == "process":
        processes = size * len(setup.source.process_sizes(runner.num_envs, cores_per_member(setup)))
        found.append(Requirement("memory", processes * _PROCESS_BYTES, "processes", _POPULATION))
    if not setup.experiment.plays_whole_episodes:
        # A rollout holds what was seen and what followed, and its learning a shuffled copy.
        observations = (
            runner.num_envs * (size + 3 * at_once * algorithm.rollout_steps) * observation
        )
        found.append(Requirement(device, observations, "a rollout", "Runner.num_envs"))
        if setup.spec.kind == "atari":
            emulators = size * runner.num_envs * _EMULATOR_BYTES
            found.append(Requirement("memory", emulators, "the emulators", "Runner.num_envs"))
    if not algorithm.has_replay:
        replays = size * _bytes(jax.eval_shape(algorithm.init_replay))
        return [*found, Requirement(device, replays, "the replays", _POPULATION)]

    batch = setup.experiment.replay.batch_size * observation * 2 * at_once
    found.append(Requirement(device, batch, "one batch", "ReplayBuffer.batch_size"))
    if setup.data is not None:
        indices = size * _bytes(setup.data.state)
        return [*found, Requirement(device, indices, "the data set's buffers", _POPULATION)]

    capacity, on_host = algorithm.buffer.capacity, compresses_frames(setup)
    buffer_state, store = jax.eval_shape(algorithm.init_replay)
    replay = _bytes(buffer_state) + (capacity * _SPAN_BYTES if on_host else _bytes(store))
    is_large = raw_frame_bytes(setup) > 0
    advice = (
        f"{_REPLAY}, or set Runner.replay_frames = 'host'" if is_large and not on_host else _REPLAY
    )
    found.append(Requirement(device, size * replay, "the replays", advice))
    stored = setup.training_steps * (size if setup.evolution.shared_replay else 1)
    steps = runner.num_iterations * stored
    # The checkpoint before the last may be the first iteration's.
    frames, earlier = min(capacity, steps), min(capacity, stored)
    saved, each = frames + (checkpoints - 1) * earlier, 0.0
    if (on_host or is_large) and isinstance(setup.environment, HostEnvironment):
        each = size * _MARGIN * _smallest_frame(setup.environment)
        # Shared frames are held once, but saved for each member.
        held = frames / size if setup.evolution.shared_replay else frames
        if on_host:
            found.append(Requirement("memory", each * held, "the replays' frames", _REPLAY))
    elif np.issubdtype(setup.spec.frame_dtype, np.floating):  # These hardly compress.
        each = size * _MARGIN * _bytes(store) / capacity
    return [*found, Requirement("disk", each * saved, "the replays' frames", _REPLAY)]


def _bytes(tree: Any) -> int:
    arrays = (leaf for leaf in jax.tree.leaves(tree) if hasattr(leaf, "shape"))
    return sum(math.prod(array.shape) * array.dtype.itemsize for array in arrays)


def _smallest_frame(environment: HostEnvironment) -> int:
    """In bytes once compressed, over the start of an episode. No member plays in this one."""
    spec = environment.spec
    store = CompressedFrames(1, _SAMPLE_FRAMES, spec.frame_shape, spec.frame_dtype)
    environment.reset(0)
    for slot, action in enumerate(spec.random_actions(_SAMPLE_FRAMES)):
        environment.send(action)
        timestep = environment.receive()
        store.put(0, np.array([slot]), np.array([timestep.frame]))
        if timestep.terminated or timestep.truncated:
            environment.reset()
    return int(store.sizes(0).min())
