"""Fits a parent's policy, joint by joint, to its child's body.

Where a joint is in both, the child observes the same angle as the parent did, and applies the same
torque. A new joint or foot starts out ignored, and a new motor idle but for its noise.
"""

from collections.abc import Mapping

import numpy as np

from darlei.morphology.homology import Drive
from darlei.morphology.spaces import AnyGenotype, space_of
from darlei.settings import PPO
from darlei.tasks.rules import (
    ACTIONS,
    ANGLES,
    OBSERVATION_SIZE,
    SEEN_PARTS,
    SPEEDS,
    WRENCHES,
)

_NEW = -1


def inherit(
    policy: Mapping[str, np.ndarray], parent: AnyGenotype, child: AnyGenotype, settings: PPO
) -> dict[str, np.ndarray]:
    """Returns the child's first policy, given its parent's. Both are as in `Agent.to_arrays`."""
    size = len(policy["observations/mean"])
    # The child's input i is gain[i] × the parent's input source[i] + offset[i].
    source, gain, offset = np.arange(size), np.ones(size), np.zeros(size)
    source[ANGLES:OBSERVATION_SIZE] = _NEW
    joints, feet = space_of(parent).matches(parent, child)
    for was, now, old, new in joints:
        for start in (ANGLES, SPEEDS, ACTIONS):
            source[start + now] = start + was
        gain[ANGLES + now], offset[ANGLES + now] = _rescaling(old, new)
        gain[ACTIONS + now] = old.gear / new.gear
    for was, now in feet:
        source[WRENCHES + 6 * now + np.arange(6)] = WRENCHES + 6 * was + np.arange(6)
    is_kept = source != _NEW
    motors, strength = source[ACTIONS:OBSERVATION_SIZE], gain[ACTIONS:OBSERVATION_SIZE]

    def of_inputs(name: str, new: float, scale: np.ndarray) -> np.ndarray:
        return np.where(is_kept, policy[f"observations/{name}"][source] * scale, new)

    def of_motors(name: str) -> np.ndarray:
        return policy[f"params/params/{name}"][..., np.maximum(motors - ACTIONS, 0)]

    steps_seen = policy["observations/count/hi"] * 2.0**32 + policy["observations/count/lo"]
    has_motor = motors != _NEW
    changed = {
        "observations/mean": of_inputs("mean", 0, gain) + offset,
        "observations/std": of_inputs("std", 1, gain),
        "observations/summed_variance": of_inputs("summed_variance", steps_seen, gain**2),
        "params/params/mean/kernel": of_motors("mean/kernel") * strength * has_motor,
        "params/params/mean/bias": of_motors("mean/bias") * strength * has_motor,
        "params/params/log_std": np.where(
            has_motor, of_motors("log_std") + np.log(strength), settings.initial_log_std
        ),
    }
    seen = np.concatenate([np.arange(size)[part] for part in SEEN_PARTS[settings.observation]])
    for layer in ("hidden0",) if settings.hidden_sizes else ("mean", "value"):
        name = f"params/params/{layer}/kernel"
        kernel = changed.get(name, policy[name])
        changed[name] = kernel[np.searchsorted(seen, source[seen])] * is_kept[seen, None]
    return dict(policy) | {name: array.astype(np.float32) for name, array in changed.items()}


def _rescaling(old: Drive, new: Drive) -> tuple[float, float]:
    """Returns the gain and offset that rescale an angle from `old`'s range to `new`'s."""
    span = new.range[1] - new.range[0]
    return (old.range[1] - old.range[0]) / span, (sum(old.range) - sum(new.range)) / span
