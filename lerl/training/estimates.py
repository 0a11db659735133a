"""Estimates a run's memory, disk and time. The factors are fitted to runs on a CPU."""

import contextlib
import dataclasses
import math
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from lerl.common.machine import available_cores
from lerl.common.runs.resources import Requirement, Resource
from lerl.common.settings import LARGEST_COUNT
from lerl.common.stopping import raise_if_stopped
from lerl.envs import HostEnvironment
from lerl.replay.frames import CompressedFrames
from lerl.training.iteration import Trainer
from lerl.training.placement import (
    compresses_frames,
    cores_per_member,
    maps_members_separately,
    raw_frame_bytes,
)
from lerl.training.setup import Setup

_PROGRAM_BYTES = 730e6  # With its compilations and its report.
_PROCESS_BYTES = 60e6  # One that only steps environments.
# A phase starts from a copy of the members, and an evolution holds its parents and children.
_COPIES_OF_WEIGHTS = 3.5
_COPIES_OF_PRODUCTS = 2.5  # Normalising and activating a layer's product each keep another.
_EMULATOR_BYTES = 300e3
_SAMPLE_FRAMES = 64
_INDEX_BYTES = 5  # A step's action, reward, flags and place in the sampler, once compressed.
_SPAN_BYTES = 16  # Where a compressed frame lies.
# Later frames may be plainer than a game's first, and weights compress a little.
_MARGIN = 0.9
_POPULATION = "the population (Evolution.num_elite, num_general, num_mutants, num_crossovers)"
_REPLAY = f"ReplayBuffer.max_capacity, or {_POPULATION}"
_LEARNING, _ACTING = 0, 1
_SECONDS = 3  # For each kind of step.
_ITERATION_SECONDS = 0.03  # For its records.
_ENDING_SECONDS = 10  # For the play-off, the score and the report of a small run.


def estimate_resources(setup: Setup) -> list[Requirement]:
    """Returns what the run needs at its peak, by resource and by cause."""
    size, algorithm = setup.evolution.population_size, setup.algorithm
    member = jax.eval_shape(algorithm.init, jax.random.PRNGKey(0))
    device, networks = _device_memory(), f"{_POPULATION}, or the network's size"
    takes_turns = device == "memory" and maps_members_separately(setup)
    at_once = min(size, available_cores()) if takes_turns else size
    working = _COPIES_OF_PRODUCTS * at_once * setup.product_bytes
    on_disk = _checkpoints(setup) * _bytes(member) + _bytes(member.online)
    found = [
        Requirement("memory", _PROGRAM_BYTES, "the program itself", "what else shares the memory"),
        Requirement(
            device, _COPIES_OF_WEIGHTS * size * _bytes(member), "the members' weights", networks
        ),
        Requirement(device, working, "learning from a batch", "the batch or the network's size"),
        Requirement("disk", size * on_disk * _MARGIN, "weights", networks),
    ]
    return [*found, *_of_environments(setup, at_once), *_of_replays(setup, at_once)]


def _of_environments(setup: Setup, at_once: int) -> Iterator[Requirement]:
    """Yields the needs of stepping, where `at_once` members learn at the same time."""
    size, num_envs = setup.evolution.population_size, setup.experiment.runner.num_envs
    if setup.source and setup.source.stepping == "process":
        processes = size * len(setup.source.process_sizes(num_envs, cores_per_member(setup)))
        yield Requirement("memory", processes * _PROCESS_BYTES, "processes", _POPULATION)
    if not setup.experiment.plays_whole_episodes:
        # A rollout holds what was seen and what followed, and its learning a shuffled copy.
        count = num_envs * (size + 3 * at_once * setup.algorithm.rollout_steps)
        observations = count * _bytes(jax.eval_shape(setup.algorithm.blank_observation))
        yield Requirement(_device_memory(), observations, "a rollout", "Runner.num_envs")
        if setup.spec.kind == "atari":
            emulators = size * num_envs * _EMULATOR_BYTES
            yield Requirement("memory", emulators, "the emulators", "Runner.num_envs")


def _of_replays(setup: Setup, at_once: int) -> Iterator[Requirement]:
    """Yields the needs of the members' replays, and of the batches that are drawn from them."""
    size, algorithm, device = setup.evolution.population_size, setup.algorithm, _device_memory()
    replay = jax.eval_shape(algorithm.init_replay)
    if not algorithm.has_replay:
        yield Requirement(device, size * _bytes(replay), "the replays", _POPULATION)
        return
    observation = _bytes(jax.eval_shape(algorithm.blank_observation))
    batch = setup.experiment.replay.batch_size * observation * 2 * at_once
    yield Requirement(device, batch, "one batch", "ReplayBuffer.batch_size")
    if setup.data is not None:
        indices = size * _bytes(setup.data.state)
        yield Requirement(device, indices, "the data set's buffers", _POPULATION)
        return

    capacity, on_host = algorithm.buffer.capacity, compresses_frames(setup)
    is_large, advice = raw_frame_bytes(setup) > 0, _REPLAY
    if is_large and not on_host:
        advice += ", or set Runner.replay_frames = 'host'"
    store = capacity * _SPAN_BYTES if on_host else _bytes(replay.store)
    yield Requirement(device, size * (_bytes(replay.buffer) + store), "the replays", advice)

    # Shared frames are held once, but saved for each member.
    sharers = size if setup.evolution.shared_replay else 1
    steps = min(capacity, setup.experiment.runner.num_iterations * setup.training_steps * sharers)
    frame = 0.0
    if (on_host or is_large) and isinstance(setup.environment, HostEnvironment):
        frame = _MARGIN * _smallest_frame(setup.environment)
        if on_host:
            held = size * steps * frame / sharers
            yield Requirement("memory", held, "the replays' frames", _REPLAY)
    elif np.issubdtype(setup.spec.frame_dtype, np.floating):  # These hardly compress.
        frame = _MARGIN * _bytes(replay.store) / algorithm.buffer.num_frames
    saved = _checkpoints(setup) * size * steps * (frame + _INDEX_BYTES)
    yield Requirement("disk", saved, "the replays' frames", _REPLAY)


def _device_memory() -> Resource:
    return "memory" if jax.default_backend() == "cpu" else "accelerator memory"


def _checkpoints(setup: Setup) -> int:
    """Returns how many checkpoints the run keeps."""
    return min(setup.experiment.runner.num_iterations, 2)


def _bytes(tree: Any) -> int:
    arrays = (leaf for leaf in jax.tree.leaves(tree) if hasattr(leaf, "shape"))
    return sum(math.prod(array.shape) * array.dtype.itemsize for array in arrays)


def _smallest_frame(environment: HostEnvironment) -> int:
    """Returns the fewest bytes to which a frame compresses, over the start of an episode."""
    spec = environment.spec
    store = CompressedFrames(1, _SAMPLE_FRAMES, spec.frame_shape, spec.frame_dtype)
    environment.reset(0)
    for slot, action in enumerate(spec.random_actions(_SAMPLE_FRAMES)):
        environment.send(action)
        timestep = environment.receive()
        store.put(0, np.array([slot]), np.array([spec.unpacked(timestep.frame)[0]]))
        if timestep.terminated or timestep.truncated:
            environment.reset()
    return int(store.sizes(0).min())


class Pace:
    """Keeps steps that learn apart from those that only act, which are several times as quick.

    The latter are those of evaluation, and those before a replay is warm.
    """

    def __init__(self, setup: Setup) -> None:
        self._each, size = setup.steps_per_iteration, setup.evolution.population_size
        self._training = size * setup.training_steps
        self._total = setup.experiment.runner.num_iterations * self._each
        self._idle = 0 if setup.data else size * setup.algorithm.steps_before_learning
        if setup.evolution.shared_replay:  # After the first iteration, all steps fill every replay.
            self._idle = min(self._idle, -(-self._idle // (size * self._training)) * self._training)
        self.steps, self.seconds = np.zeros(2), np.zeros(2)  # Measured, for each kind.
        self._last: tuple[float, np.ndarray] | None = None
        self._has_begun = np.zeros(2, bool)

    def note(self, done: int) -> None:
        """Takes in the number of steps done so far, in training and evaluation."""
        now, kinds = time.monotonic(), self._kinds(done)
        if self._last is not None:
            new = kinds - self._last[1]
            if not new.any():
                return
            kind = _LEARNING if new[_LEARNING] else _ACTING
            # The first of a kind may have waited for compilation.
            if self._has_begun[kind] and not new.all():
                self.steps[kind] += new[kind]
                self.seconds[kind] += now - self._last[0]
            self._has_begun |= new > 0
        self._last = now, kinds

    def seconds_left(self, done: int) -> float | None:
        """Returns the estimate, or None while there is learning to come and none was measured."""
        left = np.maximum(self._kinds(self._total) - self._kinds(done), 0)
        if not left.any():
            return 0
        if not self.steps[_LEARNING] and (left[_LEARNING] or not self.steps[_ACTING]):
            return None
        rates = self.seconds / np.maximum(self.steps, 1)
        return float(left @ np.where(self.steps > 0, rates, rates.max()))

    def _kinds(self, done: int) -> np.ndarray:
        """Returns how many of the first `done` steps learn, and how many only act."""
        iterations, rest = divmod(done, self._each)
        learning = max(iterations * self._training + min(rest, self._training) - self._idle, 0)
        return np.array([learning, done - learning], float)


class _Timed(Exception):
    pass


def seconds_needed(setup: Setup, iterations_done: int) -> float:
    """Returns the time that the rest of the run would take on this machine, as it is loaded now."""
    started, pace, size = time.monotonic(), Pace(setup), setup.evolution.population_size
    eager = setup.algorithm.without_warm_up()
    trainer = Trainer(dataclasses.replace(setup, algorithm=eager))
    members, seeds = trainer.found().population.members, np.arange(size, dtype=np.int32)
    warm = 0 if setup.data else size * 2 * max(eager.steps_before_learning, eager.rollout_size)
    timed: list[tuple[Callable[..., object], int]] = [(trainer.phases.train, warm)]
    if setup.environment is not None and (setup.evaluation_steps or eager is not setup.algorithm):
        timed.append((trainer.phases.evaluate, 0))
    for kind, (phase, skipped) in enumerate(timed):
        marks: list[tuple[float, int]] = []
        with contextlib.suppress(_Timed):
            phase(members, seeds, LARGEST_COUNT // 2, _timing(marks, skipped))
        pace.seconds[kind], pace.steps[kind] = np.subtract(marks[-1], marks[0])
    starting = time.monotonic() - started - pace.seconds.sum()
    iterations = setup.experiment.runner.num_iterations - iterations_done
    steps = pace.seconds_left(iterations_done * setup.steps_per_iteration) or 0
    return starting + steps + iterations * _ITERATION_SECONDS + _ENDING_SECONDS


def _timing(marks: list[tuple[float, int]], skipped: int) -> Callable[[np.ndarray], None]:
    """Returns a watcher that notes times and steps once all members run, and then stops them."""

    def watch(steps: np.ndarray) -> None:
        raise_if_stopped()
        if steps.all() and steps.sum() > skipped:
            marks.append((time.monotonic(), int(steps.sum())))
            if marks[-1][0] - marks[0][0] > _SECONDS and len(marks) > len(steps):
                raise _Timed

    return watch
