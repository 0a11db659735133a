"""Runs phases of training and evaluation for a whole population, in groups that fit the machine."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, cast

import jax
import numpy as np

from lerl.algorithms.dopamine import Agent
from lerl.common.errors import RunError
from lerl.config.setup import Setup
from lerl.population import MemberState, take
from lerl.replay import BufferState, ReplayBuffer, Steps
from lerl.replay.sharing import place_of, share
from lerl.training.devices import choose_placements
from lerl.training.loops import Group, Loop, Metrics, evaluation_loop, training_loop
from lerl.training.loops.base import Pause
from lerl.training.placement import PerMember
from lerl.training.scheduler import round_robin

# Told the steps that each member has taken so far. It stops the phase by raising.
Watcher = Callable[[np.ndarray], None]


class PopulationRunner:
    """Runs phases, and keeps the replays and the environments between them.

    Either all members form one group under `vmap`, or each runs alone, and they take turns on the
    cores. Each has its own random streams, so the grouping changes nothing but rounding.
    """

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        placements = choose_placements(setup)
        self._is_separate, self._fetch = isinstance(placements[0], PerMember), placements[0].fetch
        self._training = [training_loop(setup, placement) for placement in placements]
        self._evaluation = [evaluation_loop(setup, placement) for placement in placements]
        # `Group.replay` and `Group.envs`, by each group's first member. A checkpoint may set them.
        self.replays: dict[int, Any] = {}
        self.envs: dict[int, Any] = {}
        # After a halving, the members that still take part in phases. Each is then its own group.
        self.running: np.ndarray | None = None

    def empty_replays(self, members: int) -> dict[int, Any]:
        groups = self._groups(members)
        return {at.start: _loop_of(at, self._training).empty_replay(_size(at)) for at in groups}

    def blank_envs(self, members: int) -> dict[int, Any]:
        return {at.start: self._training[0].blank_envs(_size(at)) for at in self._groups(members)}

    def train(
        self, members: MemberState, seeds: np.ndarray, num_steps: int, watch: Watcher | None = None
    ) -> tuple[MemberState, Metrics]:
        """At least `num_steps` for each member. Environments that start do so from `seeds`."""
        replays = self.replays or self.empty_replays(len(seeds))
        ends = self._run(self._training, members, replays, self.envs, seeds, num_steps, watch)
        results = {first: cast(Group, end.result) for first, end in ends.items()}
        self.replays = replays | {first: result.replay for first, result in results.items()}
        self.envs = self.envs | {first: result.envs for first, result in results.items()}
        trained = [result.members for result in results.values()]
        members = self._joined(trained, len(seeds), otherwise=members)
        metrics = self._joined([end.metrics for end in ends.values()], len(seeds))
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
        """One episode for each seed. All members meet it, so less of their difference is luck."""
        # One step is enough, since evaluation plays its last episode to the end.
        size = len(members.steps)
        return [self.evaluate(members, np.full(size, seed), 1, watch) for seed in seeds]

    def ongoing_scores(self, members: int) -> np.ndarray | None:
        """What stands in for a member's mean return if none of its episodes has just ended."""
        if not any(self.envs.values()):
            return None
        groups = self._groups(members)
        scores = [self.envs[at.start].episodes.score()[: _size(at)] for at in groups]
        return self.of_running(np.concatenate(scores))

    def of_running(self, values: np.ndarray) -> np.ndarray:
        """With NaN for each member that has been dropped."""
        return values if self.running is None else np.where(self.running, values, np.nan)

    def share_replays(self, steps: np.ndarray) -> None:
        """Gives each member the others' newest `steps`."""
        self.replays = share(self._agent.buffer, self.replays, steps)

    def replay_of(self, member: int) -> Steps:
        buffer_state, frames_at = self._replay_on_host(member, self._setup.spec.frame_shape)
        return Steps.of_replay(buffer_state, frames_at, self._agent.num_envs)

    def recent_observations(self, member: int, key: jax.Array, count: int) -> jax.Array:
        """The member's latest, or else as it would draw them from its replay."""
        first, row = place_of(member, self.replays)
        if envs := self.envs.get(first):
            return jax.device_put(np.asarray(envs.episodes.recent_observations)[row, -count:])
        buffer_state, frames_at = self._replay_on_host(member, self._agent.frame_shape)
        sample = _sample_batch(self._agent.buffer, buffer_state, key, 0, count)
        return sample.with_frames(frames_at(np.asarray(sample.frame_slots))).states

    @property
    def _agent(self) -> Agent:
        return cast(Agent, self._setup.algorithm)

    def _replay_on_host(
        self, member: int, shape: tuple[int, ...]
    ) -> tuple[BufferState, Callable[[np.ndarray], Any]]:
        """A member's buffer, and a function from slots to its frames in that `shape`."""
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
        """Each group's last pause, by its first member."""
        # On the host, so that a loop uses up only its own copy of them.
        groups, members = self._groups(len(seeds)), jax.device_get(members)
        groups = [rows for rows in groups if self.running is None or self.running[rows.start]]
        steps, watching = np.zeros(len(seeds), np.int64), threading.Lock()

        def phase(rows: slice) -> Iterator[Pause]:
            group = Group(take(members, rows), replays.get(rows.start), envs.get(rows.start))
            return _loop_of(rows, loops).run(group, seeds[rows], num_steps)

        def note(group: int, pause: Pause) -> None:
            rows, measured = groups[group], (pause.metrics.steps, pause.metrics.bad_reward_step)
            so_far, faults = (
                (pause.steps, np.zeros(0)) if pause.steps else self._fetch(measured, _size(rows))
            )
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
            with watching:
                steps[rows] = so_far
                if watch is not None:
                    watch(steps)

        ends = round_robin([phase(rows) for rows in groups], note)
        return {rows.start: end for rows, end in zip(groups, ends, strict=True)}

    def _joined(self, trees: Sequence[Any], members: int, otherwise: Any = None) -> Any:
        """The groups' trees as one, on the host. A dropped member has zeros, or its `otherwise`."""
        parts = map(self._fetch, trees, map(_size, self._groups(members)))
        joined = jax.tree.map(lambda *leaves: np.concatenate(leaves), *parts)
        if self.running is None:
            return joined
        if otherwise is None:
            otherwise = jax.tree.map(lambda rows: np.zeros_like(rows, shape=members), joined)

        def filled(rows: np.ndarray, others: Any) -> np.ndarray:
            whole = np.array(others)
            whole[self.running] = rows
            return whole

        return jax.tree.map(filled, joined, otherwise)


_sample_batch = jax.jit(ReplayBuffer.sample, static_argnums=(0, 4))


def _loop_of(rows: slice, loops: Sequence[Loop]) -> Loop:
    return loops[rows.start % len(loops)]


def _size(rows: slice) -> int:
    return rows.stop - rows.start


@jax.jit
def _keys_for_acting(seeds: jax.Array) -> jax.Array:
    # Folded, since a compiled environment starts from the seed's own key.
    return jax.vmap(lambda seed: jax.random.fold_in(jax.random.PRNGKey(seed), 2**31 - 1))(seeds)
