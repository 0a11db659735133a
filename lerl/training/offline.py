"""Learning from a fixed data set: the same loop, with steps that are only counted."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from lerl.common.settings import LARGEST_COUNT
from lerl.envs import EnvBatch
from lerl.population import MemberState, take
from lerl.replay import BufferState, ReplayState
from lerl.replay.frames import DeviceFrames
from lerl.training.loop import Carry, Envs, Loop
from lerl.training.placement import Placement
from lerl.training.setup import Setup

HELD_OUT_TRANSITIONS = 4096


class OfflineLoop(Loop):
    """All members share the frames, and each keeps its own priorities."""

    def __init__(self, setup: Setup, placement: Placement) -> None:
        assert setup.data is not None
        super().__init__(setup, placement, EnvBatch(), trains=True)
        self._whole_episodes, self._frames = False, placement.share(setup.data.frames)

    @property
    def shared(self) -> dict[str, Any]:
        return {"frames": self._frames}

    def _start_episodes(self, simulators: None, seed: jax.Array) -> Envs:
        return Envs(None, None)

    def _rounds(self, carry: Carry, most: jax.Array, frames: Any = None) -> Carry:
        def with_store(carry: Carry, store: Any) -> Carry:
            replay = carry.member.replay._replace(store=store)
            return carry._replace(member=carry.member._replace(replay=replay))

        return with_store(super()._rounds(with_store(carry, DeviceFrames(frames)), most), None)

    def _collect(self, carry: Carry) -> tuple[Carry, None]:
        member = carry.member._replace(steps=carry.member.steps + self._length)
        metrics = carry.metrics._replace(steps=carry.metrics.steps + self._length)
        return carry._replace(member=member, metrics=metrics), None


def data_set_replays(setup: Setup, size: int) -> ReplayState:
    """Returns the data set as `size` members' replays, which are warm at once."""
    assert setup.data is not None
    state = setup.data.state._replace(stored=jnp.int32(LARGEST_COUNT))
    return ReplayState(jax.tree.map(lambda leaf: jnp.stack([leaf] * size), state), None)


class HeldOutLoss:
    """Each member's TD loss on held-out episodes. All meet the same transitions, every time."""

    def __init__(self, setup: Setup) -> None:
        assert setup.held_out is not None
        buffer, state, frames = setup.held_out
        algorithm, size = setup.algorithm, setup.experiment.replay.batch_size
        self._keys = jax.random.split(jax.random.PRNGKey(0), -(-HELD_OUT_TRANSITIONS // size))
        self._data = state, jnp.asarray(frames).reshape(-1, *algorithm.frame_shape)

        def loss(
            member: MemberState, key: jax.Array, state: BufferState, frames: jax.Array
        ) -> jax.Array:
            draw_key, loss_key = jax.random.split(key)
            sample = buffer.sample(state, draw_key, size)
            return algorithm.td_loss(
                member, sample.with_frames(frames[sample.frame_slots]), loss_key
            )

        self._loss = jax.jit(loss, compiler_options=setup.experiment.runner.compiler_options)

    def __call__(self, members: MemberState) -> np.ndarray:
        each = (take(members, place) for place in range(len(members.steps)))
        losses = [[self._loss(member, key, *self._data) for key in self._keys] for member in each]
        return np.mean(jax.device_get(losses), axis=1, dtype=float)
