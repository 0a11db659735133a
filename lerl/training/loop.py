"""The one loop: act, step, track the episodes, and train when that is due.

It serves training, evaluation and the play-off, in any environment. It is compiled as a whole, and
returns to Python only once in each time slice.
"""

import functools
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from lerl import host
from lerl.algorithms import Rollout
from lerl.algorithms.actions import has_legal_action
from lerl.algorithms.base import cleared
from lerl.branching import any_member, where
from lerl.envs import EnvBatch, TimeStep
from lerl.population import MemberState
from lerl.training.episodes import Episodes, Metrics
from lerl.training.placement import Placement
from lerl.training.setup import Setup

# The loop pauses about this often, for progress, signals and other groups' turns. Results do not
# depend on it.
SECONDS_PER_SLICE = 0.25
_EVALUATION_ROUND = 16  # The steps between two looks at whether to stop.


class Envs(NamedTuple):
    """A member's episodes, and the state of its `EnvBatch`."""

    episodes: Any  # `Episodes`, or None on a data set.
    simulators: Any


class Group(NamedTuple):
    """The members that run together, with what stays in their places from phase to phase.

    Arrays have a member axis. Rows after the last member's may follow, to fill up the devices.
    """

    members: MemberState
    replay: Any = None
    envs: Envs | None = None  # Where episodes span iterations.


class Pause(NamedTuple):
    """A phase's progress, on the host. Its last pause has the result."""

    metrics: Metrics
    result: Group | None = None


class Carry(NamedTuple):
    """One member in the middle of a phase."""

    member: MemberState
    envs: Any
    metrics: Metrics
    quota: jax.Array  # The steps that it must take.
    round_steps: jax.Array  # Those that each environment takes before `train` is next due.
    is_running: jax.Array


class Loop:
    """Runs one kind of phase for a group of members, in rounds of some steps and then `train`.

    With whole episodes, a member stops at the first end of an episode that has its quota behind it,
    as in Dopamine's runner. Otherwise it stops after a round, and its episodes go on next time.
    """

    def __init__(self, setup: Setup, placement: Placement, batch: EnvBatch, trains: bool) -> None:
        self._setup, self._placement, self._batch = setup, placement, batch
        self._algorithm, self._runner = setup.algorithm, setup.experiment.runner
        self._trains = trains
        self._whole_episodes = not trains or setup.experiment.plays_whole_episodes
        self._length = self._algorithm.rollout_steps if trains else _EVALUATION_ROUND
        self._rounds_per_slice = 1
        self._start = placement.jit(self._start_episodes)
        self.run_slice = placement.jit(self._rounds, donate=(0,))

    def run(
        self, group: Group, seeds: np.ndarray, num_steps: int, cancelled: threading.Event
    ) -> Iterator[Pause]:
        """Takes at least `num_steps` for each member, and uses up the `group`.

        Args:
            group: Its members are on the host.
            seeds: One for each member, from which episodes start unless the group has some.
            num_steps: The quota of each member, in all of its environments.
            cancelled: Once it is set, a slice under way ends as soon as it can.
        """
        size, place, fetch = len(seeds), self._placement.place, self._placement.fetch
        simulators = group.envs.simulators if group.envs else self._batch.unstarted(size)
        for _ in self._batch.prepare(simulators):
            yield Pause(Metrics.zeros(size))
        if statistics := group.members.statistics:
            self._batch.exchange_statistics(simulators, statistics, frozen=not self._trains)
        with host.Line(cancelled) as line:
            envs = place(line.lend(group.envs or simulators))
            envs = envs if group.envs else self._start(envs, place(seeds))
            member = place(self._with_memory(group.members))._replace(
                replay=place(line.lend(group.replay))
            )
            carry = Carry(member, envs, *place(self.schedule(group.members, num_steps)))
            while True:
                started, rounds = time.monotonic(), place(np.full(size, self._rounds_per_slice))
                line.deadline = started + SECONDS_PER_SLICE
                carry = self.run_slice(carry, rounds, **self.shared)
                metrics, is_running = fetch((carry.metrics, carry.is_running), size)
                if line.failure is not None:
                    raise line.failure
                if not is_running.any():
                    break
                growth = min(SECONDS_PER_SLICE / max(time.monotonic() - started, 1e-6), 4)
                self._rounds_per_slice = min(max(1, int(self._rounds_per_slice * growth)), 2**20)
                yield Pause(metrics)
        members = fetch(carry.member._replace(replay=None), size)
        if self._trains:
            infos = self._batch.take_infos(simulators) or metrics.mean_infos()
            metrics = metrics._replace(infos=infos)
        if statistics:
            statistics = self._batch.exchange_statistics(simulators, None) or statistics
            members = members._replace(statistics=statistics)
        replay, envs = self._placement.release((carry.member.replay, carry.envs))
        if self._whole_episodes:
            self._batch.put_away(simulators)
            envs = None
        elif isinstance(simulators, host.OnHost):
            envs = envs._replace(simulators=simulators)
        yield Pause(metrics, Group(members, line.take_back(group.replay, replay), envs))

    def _with_memory(self, members: MemberState) -> MemberState:
        """Gives members that are evaluated a memory for their one environment."""
        if self._trains:
            return members
        blank, size = self._algorithm.blank_memory(), len(members.steps)
        return members._replace(memory=jax.tree.map(lambda x: np.stack([x] * size), blank))

    @property
    def shared(self) -> dict[str, Any]:
        """Returns the arrays that all members read, as keyword arguments of `run_slice`."""
        return {}

    def schedule(self, members: MemberState, num_steps: int) -> tuple[Any, ...]:
        """Returns the last four fields of `Carry` as a phase begins."""
        size = len(members.steps)
        first_round = np.full(size, self._length, np.int32)
        if self._trains and self._whole_episodes:
            # The last phase may have ended within a round, or just before its `train`.
            first_round = -np.asarray(members.steps) % first_round
        names = self._batch.info_names() if self._trains else []
        infos = {name: np.zeros(size, np.float32) for name in names}
        return (
            Metrics.zeros(size)._replace(infos=infos or None),
            np.full(size, num_steps, np.int32),
            first_round,
            np.ones(size, bool),
        )

    def blank_envs(self, size: int) -> Envs | None:
        """Returns `Group.envs` in its shapes, for a checkpoint to fill."""
        if self._whole_episodes or self._setup.data:
            return None
        simulators = self._batch.unstarted(size)
        with host.Line(threading.Event()) as line:
            given = line.lend(simulators), np.zeros(size, np.int32)
            envs = jax.eval_shape(jax.vmap(self._start_episodes), *given)
        return envs._replace(simulators=simulators or envs.simulators)

    # The rest is compiled, and is written for one member.

    def _start_episodes(self, simulators: Any, seed: jax.Array) -> Envs:
        simulators, packed = self._batch.reset(simulators, seed)
        frames, masks = self._setup.spec.unpacked(packed)
        is_probed = self._setup.evolution.crossover == "fitted" and not self._whole_episodes
        episodes = Episodes.first(self._algorithm.blank_observation(), frames, is_probed)
        return Envs(episodes._replace(action_masks=masks), simulators)

    def _rounds(self, carry: Carry, most: jax.Array) -> Carry:
        def continues(loop: tuple[jax.Array, Carry]) -> jax.Array:
            count, carry = loop
            pauses = any_member(
                carry.is_running & self._batch.asks_for_pause(carry.envs.simulators)
            )
            return any_member(carry.is_running & (count < most)) & ((count == 0) | ~pauses)

        def round_(loop: tuple[jax.Array, Carry]) -> tuple[jax.Array, Carry]:
            return loop[0] + 1, self._train(*self._collect(loop[1]))

        return jax.lax.while_loop(continues, round_, (jnp.int32(0), carry))[1]

    def _collect(self, carry: Carry) -> tuple[Carry, Rollout | None]:
        """Takes a round's steps."""

        def is_taken(number: jax.Array, carry: Carry) -> jax.Array:
            return carry.is_running & (number < carry.round_steps)

        return self._placement.scan(
            self._step, carry, self._length, is_taken, is_uniform=not self._whole_episodes
        )

    def _step(self, carry: Carry, is_taken: Any) -> tuple[Carry, Rollout | None]:
        def part(function: Callable[..., Any], carry: Carry, *arguments: Any) -> Any:
            """Runs what lies before or after the environment's step."""
            given = functools.partial(function, is_taken=is_taken)
            if self._setup.source is None:
                return given(carry, *arguments)
            return self._placement.fused(given, carry.is_running, carry, *arguments)

        carry, (actions, given, extras, is_last) = part(self._act, carry)
        simulators, *outcome = self._batch.step(carry.envs.simulators, given, is_last, is_taken)
        carry = carry._replace(envs=Envs(carry.envs.episodes, simulators))
        return part(self._observe, carry, actions, extras, is_last, *outcome)

    def _act(self, carry: Carry, is_taken: Any) -> tuple[Carry, tuple[Any, ...]]:
        """Also returns the actions, the same in the environment's form, extras and `is_last`."""
        member, episodes, algorithm = carry.member, carry.envs.episodes, self._algorithm
        if self._trains:  # Dopamine counts the step before it works out ε.
            member = member._replace(steps=member.steps + len(episodes.steps))
        member = member._replace(memory=cleared(member.memory, episodes.ages == 0))
        masks, metrics = algorithm.actions.masks(episodes.action_masks), carry.metrics
        member, actions, extras = algorithm.choose(
            member, episodes.observations, masks, not self._trains
        )
        if masks is not None:
            metrics = metrics.with_masks(has_legal_action(episodes.action_masks, self._setup.spec))
        actions = actions.astype(algorithm.actions.blank.dtype)
        is_last = episodes.steps + 1 >= self._runner.longest_episode
        member, metrics = where(is_taken, (member, metrics), (carry.member, carry.metrics))
        acted = actions, algorithm.actions.for_environment(actions), extras, is_last
        return carry._replace(member=member, metrics=metrics), acted

    def _observe(
        self,
        carry: Carry,
        actions: jax.Array,
        extras: Any,
        is_last: jax.Array,
        timestep: TimeStep,
        frames: jax.Array,
        is_taken: Any,
    ) -> tuple[Carry, Rollout | None]:
        member, (episodes, simulators), kept = carry.member, carry.envs, None
        unpacked, masks_of = self._setup.spec.unpacked, self._algorithm.actions.masks
        (next_frames, next_masks), (frames, masks) = unpacked(timestep.frame), unpacked(frames)
        timestep = timestep._replace(frame=next_frames, truncated=timestep.truncated | is_last)
        if self._trains:
            step = Rollout(
                observations=episodes.observations,
                actions=actions,
                rewards=self._runner.clipped(timestep.reward),
                terminated=timestep.is_terminal,
                truncated=timestep.truncated & ~timestep.is_terminal,
                next_frames=timestep.frame,
                episode_steps=episodes.ages,
                extras=extras,
                action_masks=masks_of(episodes.action_masks),
                next_action_masks=masks_of(next_masks),
            )
            member, kept = self._algorithm.observe(member, step, is_taken)
        after = episodes.after(timestep, frames)._replace(action_masks=masks)
        tracked = after, carry.metrics.with_step(episodes, timestep)
        episodes, metrics = where(is_taken, tracked, (episodes, carry.metrics))
        is_running = carry.is_running
        if self._whole_episodes:
            is_running &= ~(is_taken & timestep.is_last[0] & (metrics.steps >= carry.quota))
        envs = Envs(episodes, simulators)
        return Carry(member, envs, metrics, carry.quota, carry.round_steps, is_running), kept

    def _train(self, carry: Carry, rollout: Any) -> Carry:
        """Ends a round."""
        member, metrics, is_running = carry.member, carry.metrics, carry.is_running
        if self._trains:
            is_due = is_running if self._whole_episodes else True
            member, loss = self._algorithm.train_if(is_due, member, rollout)
            metrics = metrics.with_loss(loss)
        if not self._whole_episodes:
            is_running &= metrics.steps < carry.quota
        return Carry(member, carry.envs, metrics, carry.quota, jnp.int32(self._length), is_running)
