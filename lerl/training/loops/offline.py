"""Learning from a fixed data set: the same updates, with no acting between them."""

from collections.abc import Iterator
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np

from lerl.algorithms.dopamine import Agent
from lerl.common.config.settings import LARGEST_COUNT
from lerl.config.setup import Setup
from lerl.population import MemberState, take
from lerl.replay import BufferState, ReplayState
from lerl.replay.frames import DeviceFrames
from lerl.training.loops.base import Group, Pause
from lerl.training.loops.episodes import EpisodeLoop, EpisodeState
from lerl.training.placement import Placement

HELD_OUT_TRANSITIONS = 4096
PERIODS_PER_SLICE = 32


class OfflineLoop(EpisodeLoop):
    """All members share the frames, and each keeps its own priorities."""

    def __init__(self, setup: Setup, placement: Placement) -> None:
        assert setup.data is not None
        super().__init__(setup, placement, training=True)
        self._first_frame = setup.data.frames[:1]
        self._frames = DeviceFrames(placement.share(setup.data.frames[None]))
        # There is nothing to wait for, whatever min_replay_history says.
        self._buffer_state = setup.data.state._replace(stored=jnp.int32(LARGEST_COUNT))
        self._begin = placement.jit(placement.each(self.begin), donate=(0, 1))
        self._period = placement.jit(self._one_period, donate=(0,))

    def empty_replay(self, size: int) -> ReplayState:
        return ReplayState(
            jax.tree.map(lambda leaf: jnp.stack([leaf] * size), self._buffer_state), None
        )

    def run(self, group: Group, seeds: np.ndarray, num_steps: int) -> Iterator[Pause]:
        seen = self.placement.place(self._first_frame.repeat(len(seeds), axis=0))
        states = self._begin(*self.placed(group, num_steps), seen)
        for period in range(-(-num_steps // self.period)):
            if period % PERIODS_PER_SLICE == 0:
                yield Pause(states.metrics)
            states = self._period(states, frames=self._frames)
        yield self.finished(states, None)

    def _one_period(self, states: EpisodeState, frames: DeviceFrames) -> EpisodeState:
        states = self.learn_on_device(states, frames, jnp.zeros_like(states.num_steps))
        member, metrics = states.member, states.metrics
        return states._replace(
            member=member._replace(steps=member.steps + self.period),
            metrics=metrics._replace(steps=metrics.steps + self.period),
        )


class HeldOutLoss:
    """Each member's TD loss on held-out episodes. All meet the same transitions, every time."""

    def __init__(self, setup: Setup) -> None:
        assert setup.held_out is not None
        buffer, state, frames = setup.held_out
        agent, size = cast(Agent, setup.algorithm), setup.experiment.replay.batch_size
        self._keys = jax.random.split(jax.random.PRNGKey(0), -(-HELD_OUT_TRANSITIONS // size))
        self._data = state, jnp.asarray(frames).reshape(-1, *agent.frame_shape)

        def loss(
            member: MemberState, key: jax.Array, state: BufferState, frames: jax.Array
        ) -> jax.Array:
            draw_key, loss_key = jax.random.split(key)
            sample = buffer.sample(state, draw_key, jnp.int32(0), size)
            batch = sample.with_frames(frames[sample.frame_slots])
            return agent.td_loss(agent.model, member, batch, loss_key)

        self._loss = jax.jit(loss, compiler_options=setup.experiment.runner.compiler_options)

    def __call__(self, members: MemberState) -> np.ndarray:
        each = (take(members, place) for place in range(len(members.steps)))
        losses = [[self._loss(member, key, *self._data) for key in self._keys] for member in each]
        return np.mean(jax.device_get(losses), axis=1, dtype=float)
