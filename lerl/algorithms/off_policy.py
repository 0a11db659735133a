"""Learning from a replay: the one schedule of storing, sampling, updating and syncing."""

import abc
import dataclasses
import functools
import math
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp

from lerl.algorithms.base import Algorithm, Context, Rollout
from lerl.branching import repeat_if, where
from lerl.common.errors import InputError
from lerl.common.settings import Count, Fraction, Natural
from lerl.population import MemberState
from lerl.replay import Batch, ReplayBuffer, ReplayState, Segment
from lerl.replay.frames import DeviceFrames


@dataclasses.dataclass(frozen=True, kw_only=True)
class OffPolicy(Algorithm):
    """An algorithm that learns from a replay, in the order of Dopamine's agents.

    Implement `init`, `act` and `update`. LERL keeps the replay that `ReplayBuffer.*` describes,
    with n-step returns, compressed frames, sharing between members and data sets.

    Attributes:
        gamma: The discount.
        update_horizon: The n of n-step returns.
        min_replay_history: The steps that are stored before the first update.
        update_period: The steps between updates.
        target_update_period: The steps between copies of the weights to the target network.
    """

    gamma: Fraction = 0.99
    update_horizon: Count = 1
    min_replay_history: Natural = 20_000
    update_period: Count = 4
    target_update_period: Count = 8_000

    run_settings: ClassVar[tuple[str, ...]] = ("replay",)

    @abc.abstractmethod
    def update(
        self, state: MemberState, batch: Batch, key: jax.Array
    ) -> tuple[MemberState, jax.Array]:
        """Learns from one batch of the replay.

        Args:
            state: The member, without its replay.
            batch: Has `states`, `actions`, `rewards`, `next_states`, `terminals` and `weights`. A
                next state's value counts `self.cumulative_gamma * (1 - batch.terminals)` times.
                `next_action_masks` says which actions are legal there, or is None.
            key: For any randomness in the update.

        Returns:
            The new state, and the loss. If `is_prioritised`, there must be a loss for each
            transition, whose square root becomes its priority.
        """

    def sync_target(self, state: MemberState) -> MemberState:
        """Copies the online weights to the target network, every `target_update_period` steps."""
        return state if state.target is None else state._replace(target=state.online)

    @staticmethod
    def inherit(replaced: MemberState, child: MemberState) -> MemberState:
        child = Algorithm.inherit(replaced, child)
        return child if child.target is None else child._replace(target=child.online)

    def td_loss(self, state: MemberState, batch: Batch, key: jax.Array) -> jax.Array:
        return self.update(state, batch, key)[1].mean()  # XLA drops the rest of the update.

    @property
    def cumulative_gamma(self) -> float:
        """Returns the discount of the value that follows an n-step return."""
        return self.gamma**self.update_horizon

    @property
    def updates_per_period(self) -> int:
        return 1

    @property
    def batches_per_update(self) -> int:
        return 1

    # The schedule.

    def is_warm(self, state: MemberState) -> jax.Array:
        """Tells whether the replay of a member that is training has enough steps to learn from."""
        return state.replay.buffer.stored > self.min_replay_history

    def observe(self, state: MemberState, step: Rollout, is_taken: Any) -> tuple[MemberState, None]:
        """Stores the step in the replay, which leaves nothing for a rollout to hold."""
        row = Segment(
            step.actions,
            step.rewards,
            step.terminated,
            step.episode_steps,
            step.truncated,
            step.next_action_masks,
        )
        buffer_state, slots = self.buffer.add_step(state.replay.buffer, row, jnp.asarray(is_taken))
        store = state.replay.store.write(slots, step.observations[..., -1], step.next_frames)
        return state._replace(replay=ReplayState(buffer_state, store)), None

    def train(self, state: MemberState, rollout: Rollout) -> tuple[MemberState, jax.Array]:
        return self.train_if(True, state, rollout)

    def train_if(
        self, is_due: Any, state: MemberState, rollout: Rollout
    ) -> tuple[MemberState, jax.Array]:
        """Makes the updates of each update period that the last rollout has completed."""
        periods = self.rollout_size // self.update_period
        is_warm = self.is_warm(state) & ~state.replay.buffer.sampler.is_empty()

        def period(number: jax.Array, so_far: tuple[MemberState, Any], is_due: jax.Array) -> Any:
            state, total = so_far
            for _ in range(self.updates_per_period):
                state, loss = self._learn(state, is_due)
                total += loss
            steps = state.steps - (periods - 1 - number) * self.update_period
            # Dopamine syncs at a step of the period to come. Until then nothing reads the target.
            syncs = is_due & (-steps % self.target_update_period < self.update_period)
            synced = repeat_if(
                syncs, 1, lambda _, s, __: where(syncs, self.sync_target(s), s), state
            )
            return synced, total

        state, total = repeat_if(is_due & is_warm, periods, period, (state, jnp.float32(0)))
        mean = total / (periods * self.updates_per_period)
        return state, jnp.where(is_due & is_warm, mean, jnp.nan)

    def _learn(self, state: MemberState, is_due: jax.Array) -> tuple[MemberState, jax.Array]:
        """Samples a batch, makes one update, and sets the priorities."""
        (buffer_state, store), settings = state.replay, self.context.replay
        key, sample_key, update_key = jax.random.split(state.key, 3)
        size, gamma = (
            settings.batch_size * self.batches_per_update,
            (state.hyperparameters or {}).get("gamma"),
        )
        sample = self.buffer.sample(buffer_state, sample_key, size, gamma)
        frames = store.read(sample.frame_slots).reshape(
            *sample.frame_slots.shape, *self.frame_shape
        )
        member = state._replace(replay=None)
        updated, loss = self.update(
            member._replace(key=key), sample.with_frames(frames), update_key
        )
        if self.is_prioritised:
            if loss.shape != sample.slots.shape:
                raise ValueError("with priorities, update must give a loss for each transition.")
            sampler = buffer_state.sampler.reprioritise(
                sample.slots, loss, is_due, settings.priority_exponent
            )
            buffer_state = buffer_state._replace(sampler=sampler)
        state = where(is_due, updated, member)._replace(replay=ReplayState(buffer_state, store))
        return state, jnp.mean(sample.weights * loss) if loss.shape == (size,) else loss.mean()

    # Fitting the algorithm to its run.

    @property
    def rollout_steps(self) -> int:
        """Returns the fewest steps that make a whole number of update periods."""
        return self.update_period // math.gcd(self.update_period, self.num_envs)

    @property
    def steps_per_update(self) -> float:
        return self.update_period / self.updates_per_period

    @property
    def steps_before_learning(self) -> int:
        return self.min_replay_history

    def without_warm_up(self) -> Self:
        least = min(self.min_replay_history, self.context.replay.batch_size)
        return dataclasses.replace(self, min_replay_history=least).bind(self.context)

    def init_replay(self) -> ReplayState:
        spec = self.context.spec
        frames = jnp.zeros((self.buffer.num_frames, math.prod(spec.frame_shape)), spec.frame_dtype)
        return ReplayState(self.buffer.empty(), DeviceFrames(frames))

    def bind(self, context: Context) -> Self:
        bound = super().bind(context)
        needed = (bound.buffer.stack_size + bound.buffer.horizon) * context.num_envs
        if context.replay.max_capacity < needed:
            many = ", times Runner.num_envs" if context.num_envs > 1 else ""
            raise InputError(
                f"ReplayBuffer.max_capacity is {context.replay.max_capacity}, but one transition "
                f"needs {needed} slots: stack_size plus update_horizon{many}."
            )
        return bound

    @functools.cached_property
    def buffer(self) -> ReplayBuffer:
        assert self.stack_size is not None
        action, mask = self.actions.blank, self.actions.blank_mask
        return ReplayBuffer(
            self.context.replay.max_capacity // self.num_envs * self.num_envs,
            self.stack_size,
            self.update_horizon,
            self.gamma,
            self.is_prioritised,
            self.num_envs,
            self.context.max_truncations,
            in_rows=not self.context.whole_episodes,
            action_shape=action.shape,
            action_dtype=action.dtype,
            mask_size=0 if mask is None else len(mask),
        )
