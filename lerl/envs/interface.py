"""What a policy must know of its environment, in a form that a run stores as plain data."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from lerl.envs.spec import AtariPreprocessing, Spec
from lerl.envs.translation import our_actions


class Interface(NamedTuple):
    """An environment's `Spec`, with its spaces as it has them itself."""

    spec: Spec
    observations: Any  # None for a gymnax environment whose observations are trees of arrays.
    actions: Any

    @classmethod
    def of(cls, environment: Any, spec: Spec) -> "Interface":
        """Takes them from an open environment, which a run on a data set may lack."""
        if translation := getattr(environment, "translation", None):
            return cls(spec, translation.observations, translation.actions)
        is_tree = getattr(environment, "is_flattened", False)
        frames = spaces.Box(
            0, 1, spec.frame_shape, spec.frame_dtype.type
        )  # No policy reads its bounds.
        return cls(spec, None if is_tree else frames, spec.action_space)

    def to_json(self) -> dict[str, Any] | None:
        """Returns plain data, or None if a space is of a kind that has no such form."""
        spec = self.spec
        try:
            observations = None if self.observations is None else _plain(self.observations, False)
        except NotImplementedError:
            return None
        return {
            **{name: getattr(spec, name) for name in _PLAIN_FIELDS},
            "frame_dtype": spec.frame_dtype.name,
            "preprocessing": dataclasses.asdict(spec.preprocessing),
            "observations": observations,
            "actions": _plain(self.actions, True),
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Interface":
        actions = _space(*stored["actions"])
        fields: dict[str, Any] = {name: stored[name] for name in _PLAIN_FIELDS} | {
            "frame_shape": tuple(stored["frame_shape"]),
            "frame_dtype": np.dtype(stored["frame_dtype"]),
            "preprocessing": AtariPreprocessing(**stored["preprocessing"]),
            "action_space": our_actions(actions),
        }
        observations = stored["observations"] and _space(*stored["observations"])
        return cls(Spec(**fields), observations, actions)


_PLAIN_FIELDS = ("name", "kind", "frame_shape", "is_classic", "has_masks")


def _plain(space: Any, has_bounds: bool) -> list[Any]:
    """Returns the kind of the space, and then what `_space` makes it of."""
    match space:
        case spaces.Box():
            # As text, since JSON has no infinity.
            ends = [end.astype(str).tolist() for end in (space.low, space.high) if has_bounds]
            return ["Box", space.shape, np.dtype(space.dtype).name, *ends]
        case spaces.Discrete():
            return ["Discrete", int(space.n), int(space.start)]
        case spaces.MultiDiscrete():
            return ["MultiDiscrete", space.nvec.tolist(), space.start.tolist()]
        case spaces.MultiBinary():
            return ["MultiBinary", space.shape]
        case spaces.Dict() if all(isinstance(key, str) for key in space):
            return ["Dict", *([key, _plain(part, has_bounds)] for key, part in space.items())]
        case spaces.Tuple():
            return ["Tuple", *(_plain(part, has_bounds) for part in space)]
    raise NotImplementedError


def _space(kind: str, *parts: Any) -> spaces.Space:
    if kind == "Box":
        shape, dtype, *ends = parts
        low, high = np.array(ends, float).astype(dtype) if ends else (0, 1)
        return spaces.Box(np.full(shape, low, dtype), np.full(shape, high, dtype), dtype=dtype)
    if kind == "Dict":
        return spaces.Dict([(key, _space(*part)) for key, part in parts])
    if kind == "Tuple":
        return spaces.Tuple(_space(*part) for part in parts)
    if kind == "MultiBinary":
        return spaces.MultiBinary(parts[0])
    return getattr(spaces, kind)(parts[0], start=parts[1])
