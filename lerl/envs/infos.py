"""Reads what an environment says beside its observations: legal actions, and numbers to record."""

import collections
import numbers
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from lerl.common.errors import InputError
from lerl.envs.spec import Spec

MASK = "action_mask"
WITHOUT_MASKS = "To leave the masks unread, set Runner.action_masks = False."


def mask_in(observation: Any, info: Any) -> Any:
    """Returns the mask that either of them has, or None."""
    for place in (observation, info):
        if isinstance(place, Mapping) and place.get(MASK) is not None:
            return place[MASK]
    return None


def checked_mask(given: Any, spec: Spec, may_be_empty: bool = False) -> np.ndarray:
    """Returns a mask as flat booleans. That of an action with parts may come part by part."""
    if given is None:
        raise InputError(f"{spec.name} needs an {MASK} for each step, and one has none.")
    parts = given if isinstance(given, tuple | list) else [given]
    mask = np.concatenate([np.ravel(part) for part in parts]) != 0
    if len(mask) != sum(spec.choices):
        raise InputError(wrong_size(spec, len(mask)))
    starts = np.cumsum([0, *spec.choices[:-1]])
    if not (may_be_empty or np.logical_or.reduceat(mask, starts).all()):
        raise InputError(no_legal_action(spec))
    return mask


def wrong_size(spec: Spec, size: int) -> str:
    return (
        f"{spec.name}'s {MASK} has {size} entries, and must have {sum(spec.choices)}: one for each "
        f"choice of each part of an action. {WITHOUT_MASKS}"
    )


def no_legal_action(spec: Spec) -> str:
    return (
        f"{spec.name}'s {MASK} leaves no legal action in a state that does not end the episode. "
        "End the episode there, or offer an action that passes."
    )


def numbers_in(info: Any) -> dict[str, float]:
    """Returns the finite numbers in an `info`, or in that which a function gives.

    Those of an inner dictionary have names such as `episode/r`.
    """
    return dict(_numbers(info() if callable(info) else info, ""))


def _numbers(info: Any, path: str) -> Iterator[tuple[str, float]]:
    for key, value in info.items() if isinstance(info, Mapping) else ():
        if isinstance(value, Mapping):
            yield from _numbers(value, f"{path}{key}/")
        elif isinstance(value, numbers.Real) or getattr(value, "size", 0) == 1:
            number = np.asarray(value)
            if number.dtype.kind in "biuf" and np.isfinite(number):
                yield f"{path}{key}", float(number.item())


class InfoMeans:
    """Averages each number over the infos that have it."""

    def __init__(self) -> None:
        self._sums, self._counts = collections.Counter[str](), collections.Counter[str]()

    def add(self, info: Any) -> None:
        found = numbers_in(info)
        self._sums.update(found)
        self._counts.update(found.keys())

    def take(self) -> dict[str, float]:
        """Returns the means, and starts afresh."""
        means = {name: self._sums[name] / count for name, count in self._counts.items()}
        self._sums.clear()
        self._counts.clear()
        return means
