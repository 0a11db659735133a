"""What one member does in a tick: learn, act, then observe. Callers add `vmap`.

This is one Dopamine agent's loop, written once for every driver. A member is active in the ticks
that agree with its step count, modulo `update_period`. So after idling for a few ticks at the start
of a phase, all members update on the same tick, and no other tick pays for an update.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from lerl.envs import Outcome
from lerl.play.setup import Setup
from lerl.population import Member, where
from lerl.replay import Draw, IndexState


class Tally(NamedTuple):
    """Sums over a phase: JAX arrays during it, and NumPy arrays by member afterwards."""

    steps: Any
    episodes: Any
    returns: Any
    updates: Any
    losses: Any


class Player(NamedTuple):
    """A member in the middle of a phase."""

    member: Member
    replay: IndexState | None  # None in evaluation, which stores nothing.
    stack: jax.Array
    episode_steps: jax.Array
    episode_return: jax.Array
    tally: Tally
    quota: jax.Array  # Below 0 in a row that only fills up a device, and never plays.
    done: jax.Array


class Move(NamedTuple):
    action: jax.Array
    active: jax.Array
    is_last: jax.Array  # The episode reaches `max_steps_per_episode` with this action.
    slot: jax.Array  # Where the frame that was acted on is stored.


def ends_episode(move: Move, outcome: Outcome) -> jax.Array:
    return move.active & (outcome.terminal | outcome.cut | move.is_last)


@dataclasses.dataclass(frozen=True, eq=False)
class Rules:
    setup: Setup
    training: bool

    @property
    def period(self) -> int:
        """The ticks from one update to the next."""
        return self.setup.learner.agent.update_period if self.training else 1

    def begin(
        self, member: Member, index: IndexState | None, quota: jax.Array, frame: jax.Array
    ) -> Player:
        count, total = jnp.zeros((), jnp.int32), jnp.zeros((), jnp.float32)
        stack = self._pushed(self.setup.learner.blank_state(), frame)
        tally = Tally(count, count, total, count, total)
        return Player(member, index, stack, count, total, tally, quota, quota < 0)

    def is_due(self, player: Player) -> jax.Array:
        """Whether the member updates at the start of this period."""
        assert player.replay is not None
        is_warm = player.replay.stored > self.setup.learner.agent.min_replay_history
        return self._is_active(player, 0) & is_warm & ~player.replay.sampler.is_empty()

    def draw(self, player: Player, place: jax.Array) -> Draw:
        """A batch from the member's own replay. `place` is its row in the frame store."""
        assert player.replay is not None
        size = self.setup.experiment.replay.batch_size * self.setup.learner.agent.batches_per_update
        return self.setup.index.draw(player.replay, _update_keys(player)[1], place, size)

    def learn(self, player: Player, draw: Draw, frames: jax.Array, is_due: jax.Array) -> Player:
        """One update, if it `is_due`."""
        assert player.replay is not None
        learner = self.setup.learner
        frames = frames.reshape(*draw.frame_slots.shape, *learner.state_shape[:-1])
        next_key, _, update_key = _update_keys(player)
        update = learner.update(player.member, draw.with_frames(frames), update_key)
        member, sampler, tally = player.member, player.replay.sampler, player.tally
        online, optimizer_state, key, losses = where(
            is_due,
            (update.online, update.optimizer_state, next_key, tally.losses + update.loss),
            (member.online, member.optimizer_state, member.key, tally.losses),
        )
        if update.losses is not None:
            sampler = sampler.reprioritise(draw.slots, update.losses, is_due)
        return player._replace(
            member=member._replace(online=online, optimizer_state=optimizer_state, key=key),
            replay=player.replay._replace(sampler=sampler),
            tally=tally._replace(updates=tally.updates + is_due, losses=losses),
        )

    def is_sync_due(self, player: Player) -> jax.Array:
        """Whether a step of this period copies the online network to the target.

        Between two updates nothing reads the one or changes the other, so the copy can come now.
        """
        steps_to_go = -player.member.steps % self.setup.learner.agent.target_update_period
        return self.is_due(player) & (steps_to_go < self.period)

    def sync_target(self, player: Player, is_due: jax.Array) -> Player:
        member = player.member
        target = where(is_due, member.online, member.target)
        return player._replace(member=member._replace(target=target))

    def act(self, player: Player, tick: jax.Array) -> tuple[Player, Move]:
        active = self._is_active(player, tick)
        # Dopamine counts the step before it works out ε.
        member = player.member._replace(steps=player.member.steps + (active & self.training))
        key, action = self.setup.learner.select_action(member, player.stack, not self.training)
        member = member._replace(key=jnp.where(active, key, member.key))
        is_last = player.episode_steps + 1 >= self.setup.experiment.runner.max_steps_per_episode
        index = player.replay
        slot = jnp.int32(0) if index is None else self.setup.index.next_slot(index, active)
        return player._replace(member=member), Move(action, active, is_last, slot)

    def observe(self, player: Player, move: Move, outcome: Outcome) -> Player:
        """Takes in a step. If it ended the episode, `outcome.frame` is the first of the next.

        The member is done at the first end of an episode that has its quota of steps behind it.
        """
        index, ended = player.replay, ends_episode(move, outcome)
        if index is not None:
            clips = self.setup.experiment.runner.clip_rewards
            reward = jnp.clip(outcome.reward, -1, 1) if clips else outcome.reward
            index = self.setup.index.add(
                index, move.action, reward, outcome.terminal, player.episode_steps, move.active
            )
        episode_return = player.episode_return + jnp.where(move.active, outcome.reward, 0)
        tally = player.tally._replace(
            steps=player.tally.steps + move.active,
            episodes=player.tally.episodes + ended,
            returns=player.tally.returns + jnp.where(ended, episode_return, 0),
        )
        stack = self._pushed(jnp.where(ended, 0, player.stack), outcome.frame)
        return player._replace(
            replay=index,
            stack=jnp.where(move.active, stack, player.stack),
            episode_steps=jnp.where(ended, 0, player.episode_steps + move.active),
            episode_return=jnp.where(ended, 0, episode_return),
            tally=tally,
            done=player.done | (ended & (tally.steps >= player.quota)),
        )

    def _is_active(self, player: Player, tick: jax.Array | int) -> jax.Array:
        return ~player.done & (player.member.steps % self.period == tick)

    @staticmethod
    def _pushed(stack: jax.Array, frame: jax.Array) -> jax.Array:
        return jnp.concatenate([stack[..., 1:], frame.reshape(*stack.shape[:-1], 1)], axis=-1)


def _update_keys(player: Player) -> jax.Array:
    """The member's next key, one for drawing a batch, and one for the update."""
    return jax.random.split(player.member.key, 3)
