"""Runs phases of training and evaluation for a whole population, in groups that fit the machine."""

import concurrent.futures
import queue
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar, cast

import jax
import numpy as np

from lerl.common.errors import RunError
from lerl.common.machine import available_cores
from lerl.envs import EnvBatch
from lerl.envs.compiled import CompiledBatch
from lerl.envs.host_batch import HostBatch
from lerl.envs.infos import no_legal_action
from lerl.envs.opening import close_later
from lerl.population import MemberState, take
from lerl.replay import BufferState, ReplayBuffer, ReplayState, Steps
from lerl.replay.frames import CompressedFrames
from lerl.replay.sharing import place_of, share
from lerl.training.episodes import Metrics
from lerl.training.loop import Group, Loop, Pause
from lerl.training.offline import OfflineLoop, data_set_replays
from lerl.training.placement import (
    PerMember,
    choose_placements,
    compresses_frames,
    cores_per_member,
)
from lerl.training.setup import Setup

# Told the steps that each member has taken so far. It stops the phase by raising.
Watcher = Callable[[np.ndarray], None]
Item = TypeVar("Item")


class Phases:
    """Runs phases, and keeps the replays and the environments between them.

    Either all members form one group under `vmap`, or each runs alone, and they take turns on the
    cores. Each has its own random streams, so the grouping changes nothing but rounding.
    """

    def __init__(self, setup: Setup, evaluation_batch: EnvBatch | None = None) -> None:
        self._setup, self._placements = setup, choose_placements(setup)
        self._is_separate = isinstance(self._placements[0], PerMember)
        alone = evaluation_batch or batch_of(setup)
        batch = alone if setup.experiment.plays_whole_episodes else batch_of(setup, spanning=True)
        self._training = [
            OfflineLoop(setup, placement) if setup.data else Loop(setup, placement, batch, True)
            for placement in self._placements
        ]
        self._evaluation = [Loop(setup, placement, alone, False) for placement in self._placements]
        # `Group.replay` and `Group.envs`, by each group's first member. A checkpoint may set them.
        self.replays: dict[int, Any] = {}
        self.envs: dict[int, Any] = {}
        # After a halving, the members that still take part in phases. Each is then its own group.
        self.running: np.ndarray | None = None

    def empty_replays(self, members: int) -> dict[int, Any]:
        groups = self._groups(members)
        create = _maker_of_replays(self._setup, _size(groups[0]))
        return {at.start: create() for at in groups}

    def blank_envs(self, members: int) -> dict[int, Any]:
        return {at.start: self._training[0].blank_envs(_size(at)) for at in self._groups(members)}

    def train(
        self, members: MemberState, seeds: np.ndarray, num_steps: int, watch: Watcher | None = None
    ) -> tuple[MemberState, Metrics]:
        """Trains each member for at least `num_steps`. New environments start from `seeds`."""
        replays = self.replays or self.empty_replays(len(seeds))
        ends = self._run(self._training, members, replays, self.envs, seeds, num_steps, watch)
        results = {first: cast(Group, end.result) for first, end in ends.items()}
        self.replays = replays | {first: result.replay for first, result in results.items()}
        self.envs = self.envs | {first: result.envs for first, result in results.items()}
        trained = [result.members for result in results.values()]
        members = self._joined(trained, len(seeds), otherwise=members)
        metrics = self._joined(_with_all_infos([end.metrics for end in ends.values()]), len(seeds))
        return jax.device_put(members), metrics

    def evaluate(
        self, members: MemberState, seeds: np.ndarray, num_steps: int, watch: Watcher | None = None
    ) -> Metrics:
        """Plays whole episodes. It draws only on `seeds`, so training goes on as without it."""
        keys = _keys_for_acting(jax.device_put(seeds))
        members = members._replace(target=None, optimizer_state=None, key=keys)
        ends = self._run(self._evaluation, members, {}, {}, seeds, num_steps, watch)
        return self._joined([end.metrics for end in ends.values()], len(seeds))

    def play_episodes(
        self, members: MemberState, seeds: np.ndarray, watch: Watcher
    ) -> list[Metrics]:
        """Plays an episode for each seed. All members meet it, so that luck counts for less."""
        # One step is enough, since evaluation plays its last episode to the end.
        size = len(members.steps)
        return [self.evaluate(members, np.full(size, seed), 1, watch) for seed in seeds]

    def ongoing_scores(self, members: int) -> np.ndarray | None:
        """Returns what stands in for a member's mean return if no episode of its has just ended."""
        if self._setup.data or not any(self.envs.values()):
            return None
        groups = self._groups(members)
        scores = [self.envs[at.start].episodes.score()[: _size(at)] for at in groups]
        return self.of_running(np.concatenate(scores))

    def of_running(self, values: np.ndarray) -> np.ndarray:
        """Returns the values, with NaN for each member that a halving has dropped."""
        return values if self.running is None else np.where(self.running, values, np.nan)

    def share_replays(self, steps: np.ndarray) -> None:
        """Gives each member the others' newest `steps`."""
        self.replays = share(self._setup.algorithm.buffer, self.replays, steps)

    def replay_of(self, member: int) -> Steps:
        buffer_state, frames_at = self._replay_on_host(member, self._setup.spec.frame_shape)
        return Steps.of_replay(buffer_state, frames_at, self._setup.algorithm.num_envs)

    def recent_observations(self, member: int, key: jax.Array, count: int) -> jax.Array:
        """Returns a member's latest observations, or else a sample of its replay's."""
        first, row = place_of(member, self.replays)
        if (envs := self.envs.get(first)) and envs.episodes:
            return jax.device_put(np.asarray(envs.episodes.recent_observations)[row, -count:])
        buffer_state, frames_at = self._replay_on_host(member, self._setup.algorithm.frame_shape)
        sample = _sample_batch(self._setup.algorithm.buffer, buffer_state, key, count)
        return sample.with_frames(frames_at(np.asarray(sample.frame_slots))).states

    def _replay_on_host(
        self, member: int, shape: tuple[int, ...]
    ) -> tuple[BufferState, Callable[[np.ndarray], Any]]:
        """Returns a member's buffer, and a function from slots to its frames in that `shape`."""
        first, row = place_of(member, self.replays)
        (buffer_state, store), data = self.replays[first], self._setup.data

        def frames_at(slots: np.ndarray) -> np.ndarray:
            frames = data.frames[slots] if data else store.get(np.array(row), slots)
            return np.reshape(frames, (*slots.shape, *shape))

        return take(jax.device_get(buffer_state), row), frames_at

    def _groups(self, members: int) -> list[slice]:
        size = 1 if self._is_separate else members
        return [slice(first, first + size) for first in range(0, members, size)]

    def _run(
        self,
        loops: Sequence[Loop],
        members: MemberState,
        replays: Mapping[int, Any],
        envs: Mapping[int, Any],
        seeds: np.ndarray,
        num_steps: int,
        watch: Watcher | None,
    ) -> dict[int, Pause]:
        """Runs a phase, and returns each group's last pause, by its first member."""
        # On the host, so that a loop uses up only its own copy of them.
        groups, members = self._groups(len(seeds)), jax.device_get(members)
        groups = [rows for rows in groups if self.running is None or self.running[rows.start]]
        steps, watching = np.zeros(len(seeds), np.int64), threading.Lock()
        cancelled = threading.Event()

        def phase(rows: slice) -> Iterator[Pause]:
            group = Group(take(members, rows), replays.get(rows.start), envs.get(rows.start))
            return _loop_of(rows, loops).run(group, seeds[rows], num_steps, cancelled)

        def note(group: int, pause: Pause) -> None:
            rows, faults = groups[group], pause.metrics.bad_reward_step
            if cancelled.is_set():  # Its numbers are not the environment's, and an error is due.
                return
            if faults.any():
                member, step = rows.start + faults.argmax(), faults.max()
                place = (
                    f"member {member}'s training step {members.steps[member] + step:,}"
                    if loops is self._training
                    else f"step {step:,} of an evaluation"
                )
                raise RunError(
                    f"The environment {self._setup.spec.name} gave a reward that is not a finite "
                    f"number, at {place}."
                )
            if pause.metrics.bad_mask_step.any():
                raise RunError(no_legal_action(self._setup.spec))
            with watching:
                steps[rows] = pause.metrics.steps
                if watch is not None:
                    watch(steps)

        # A member that waits for another process leaves its core to the next.
        waits = self._setup.source is not None and self._setup.source.stepping == "process"
        ends = round_robin([phase(rows) for rows in groups], note, cancelled, 4 if waits else 1)
        return {rows.start: end for rows, end in zip(groups, ends, strict=True)}

    def _joined(self, trees: Sequence[Any], members: int, otherwise: Any = None) -> Any:
        """Joins the groups' trees. A dropped member has zeros, or its `otherwise`."""
        joined = jax.tree.map(lambda *leaves: np.concatenate(leaves), *trees)
        if self.running is None:
            return joined
        if otherwise is None:
            otherwise = jax.tree.map(lambda rows: np.zeros_like(rows, shape=members), joined)

        def filled(rows: np.ndarray, others: Any) -> np.ndarray:
            whole = np.array(others)
            whole[self.running] = rows
            return whole

        return jax.tree.map(filled, joined, otherwise)


def batch_of(setup: Setup, spanning: bool = False) -> EnvBatch:
    """Returns one environment for each member, or all its own if episodes span iterations."""
    runner, source = setup.experiment.runner, setup.source
    count = runner.num_envs if spanning else 1
    if source is None:
        return CompiledBatch(cast(Any, setup.environment), count)

    def open_vector() -> Any:
        vector = source.open(count, cores_per_member(setup))
        close_later(vector.close)
        return vector

    max_steps = runner.longest_episode if spanning else None
    return HostBatch(setup.spec, open_vector, count, max_steps, queue.SimpleQueue())


def _with_all_infos(groups: Sequence[Metrics]) -> list[Metrics]:
    """Gives each group NaN for the infos that only others have met."""
    names = [name for each in groups for name in each.infos]
    return [
        each._replace(infos=dict.fromkeys(names, np.full(len(each.steps), np.nan)) | each.infos)
        for each in groups
    ]


def _maker_of_replays(setup: Setup, size: int) -> Callable[[], Any]:
    """Returns a function that makes one group's replays, and is compiled once for all groups."""
    algorithm, spec = setup.algorithm, setup.spec
    if setup.data:
        return lambda: data_set_replays(setup, size)
    if not compresses_frames(setup):
        return jax.jit(jax.vmap(algorithm.init_replay, axis_size=size))
    layout = algorithm.buffer.num_frames, spec.frame_shape, spec.frame_dtype
    empty = jax.jit(jax.vmap(algorithm.buffer.empty, axis_size=size))
    threads = size * cores_per_member(setup)
    return lambda: ReplayState(empty(), CompressedFrames(size, *layout, threads=threads))


_sample_batch = jax.jit(ReplayBuffer.sample, static_argnums=(0, 3))


def _loop_of(rows: slice, loops: Sequence[Loop]) -> Loop:
    return loops[rows.start % len(loops)]


def _size(rows: slice) -> int:
    return rows.stop - rows.start


@jax.jit
def _keys_for_acting(seeds: jax.Array) -> jax.Array:
    # Folded, since a compiled environment starts from the seed's own key.
    return jax.vmap(lambda seed: jax.random.fold_in(jax.random.PRNGKey(seed), 2**31 - 1))(seeds)


def round_robin(
    tasks: Sequence[Iterator[Item]],
    note: Callable[[int, Item], None],
    cancelled: threading.Event,
    per_core: int = 1,
) -> list[Item]:
    """Shares the cores between tasks, so that all finish together. Returns each one's last item.

    Each item is one time slice, and is passed to `note`. An error, in a task or in `note`, sets
    `cancelled`, and ends all tasks once the slices under way are over. `per_core` tasks run at once
    on each core.
    """
    latest: dict[int, Item] = {}

    def advance(number: int) -> bool:
        for item in tasks[number]:
            latest[number] = item
            note(number, item)
            return True
        return False

    pool = concurrent.futures.ThreadPoolExecutor(per_core * available_cores())
    try:
        waiting = {pool.submit(advance, number): number for number in range(len(tasks))}
        while waiting:
            for future in concurrent.futures.wait(waiting, return_when="FIRST_COMPLETED").done:
                number = waiting.pop(future)
                if future.result():
                    waiting[pool.submit(advance, number)] = number
    finally:
        cancelled.set()
        pool.shutdown(cancel_futures=True)
    return [latest[number] for number in range(len(tasks))]
