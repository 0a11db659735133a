"""Learning from a fixed data set: the same updates, with no acting between them."""

import dataclasses
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np

from lerl.experiment.settings import LARGEST_COUNT
from lerl.play.driver import Driver, Standing, stacked
from lerl.play.layout import Layout
from lerl.play.rules import Player, Rules
from lerl.play.setup import Setup
from lerl.population import Member, take
from lerl.replay import IndexState
from lerl.replay.frames import DeviceFrames

HELD_OUT_TRANSITIONS = 4096
PERIODS_PER_TURN = 32


class OfflineDriver(Driver):
    """All members share the frames, and each keeps its own priorities."""

    def __init__(self, setup: Setup, layout: Layout) -> None:
        assert setup.data is not None
        rules = Rules(dataclasses.replace(setup, index=setup.data.layout), training=True)
        super().__init__(rules, layout)
        self._first_frame = setup.data.frames[:1]
        self._frames = DeviceFrames(layout.share(setup.data.frames[None]))
        # There is nothing to wait for, whatever min_replay_history says.
        self._index = setup.data.state._replace(stored=jnp.int32(LARGEST_COUNT))
        self._begin = layout.jit(layout.each(rules.begin), donate=(0, 1))
        self._period = layout.jit(self._one_period, donate=(0,))

    def empty_replay(self, size: int) -> tuple[IndexState, DeviceFrames]:
        return stacked(self._index, size), self._frames

    def play(
        self,
        members: Member,
        index: IndexState | None,
        frames: DeviceFrames,
        seeds: np.ndarray,
        quota: int,
    ) -> Iterator[Standing]:
        seen = self.layout.place(self._first_frame.repeat(len(seeds), axis=0))
        players = self._begin(*self.placed(members, index, quota), seen)
        for period in range(-(-quota // self.rules.period)):
            if period % PERIODS_PER_TURN == 0:
                yield Standing(players, frames)
            players = self._period(players, frames=frames)
        yield Standing(players, frames)

    def _one_period(self, players: Player, frames: DeviceFrames) -> Player:
        players = self.learn_on_device(players, frames, jnp.zeros_like(players.quota))
        member, tally, steps = players.member, players.tally, self.rules.period
        return players._replace(
            member=member._replace(steps=member.steps + steps),
            tally=tally._replace(steps=tally.steps + steps),
        )


class HeldOutLoss:
    """Each member's TD loss on held-out episodes. All meet the same transitions, every time."""

    def __init__(self, setup: Setup) -> None:
        assert setup.held_out is not None
        index, state, frames = setup.held_out
        size = setup.experiment.replay.batch_size
        self._keys = jax.random.split(jax.random.PRNGKey(0), -(-HELD_OUT_TRANSITIONS // size))
        self._data = state, jnp.asarray(frames).reshape(-1, *setup.learner.state_shape[:-1])

        def loss(member: Member, key: jax.Array, state: IndexState, frames: jax.Array) -> jax.Array:
            draw_key, loss_key = jax.random.split(key)
            draw = index.draw(state, draw_key, jnp.int32(0), size)
            return setup.learner.td_loss(
                member, draw.with_frames(frames[draw.frame_slots]), loss_key
            )

        self._loss = jax.jit(loss)

    def __call__(self, members: Member) -> np.ndarray:
        each = (take(members, place) for place in range(len(members.steps)))
        losses = [[self._loss(member, key, *self._data) for key in self._keys] for member in each]
        return np.mean(jax.device_get(losses), axis=1, dtype=float)
