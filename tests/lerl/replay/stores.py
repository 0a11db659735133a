import jax
import jax.numpy as jnp
import numpy as np

from lerl.replay.frames import DeviceFrames


def device_frames(members, capacity, shape, dtype):
    """An empty store, from the arguments that `CompressedFrames` takes."""
    return DeviceFrames(jnp.zeros((members, capacity, np.prod(shape)), dtype))


def written(store, slots, frames, last_frames):
    """The store after each member's `write`. Slots are [member, 2, ...]."""
    slots = np.reshape(slots, (len(slots), 2, -1))
    both = [np.reshape(each, (*slots[:, 0].shape, -1)) for each in (frames, last_frames)]
    if isinstance(store, DeviceFrames):
        return jax.jit(jax.vmap(DeviceFrames.write))(store, slots, *both)
    for row, *own in zip(store.rows(), slots, *both, strict=True):
        row.write(*own)
    return store
