"""Which iterations of a learning curve make its one number in a table."""

import dataclasses

import numpy as np

from lerl.common.config.settings import Count, checked_argument
from lerl.common.errors import InputError


@dataclasses.dataclass(frozen=True)
class Window:
    """The `last` iterations, or with `auc` all of them. By default it is the last one."""

    last: int | None = None
    auc: bool = False

    @classmethod
    def checked(cls, last: int | None, auc: bool) -> "Window":
        last, auc = checked_argument("last", last, Count | None), checked_argument("auc", auc, bool)
        if last is not None and auc:
            raise InputError("Give last or auc, not both: the area spans all iterations.")
        return cls(last, auc)

    @property
    def is_chosen(self) -> bool:
        return self.auc or self.last is not None

    @property
    def is_wide(self) -> bool:
        return self.auc or (self.last or 1) > 1

    def __str__(self) -> str:
        if self.auc:
            return "over the whole run, as the area under the curve divided by its steps"
        return f"over the last {self.last} iterations" if self.is_wide else "at the last iteration"

    def mean(self, curves: np.ndarray, steps_so_far: np.ndarray) -> np.ndarray:
        """Of `curves` as [iteration, ...], without the iterations that have no return.

        A curve that ends with none has diverged, and its better days must not stand for it.
        """
        curves = curves if self.auc else curves[-(self.last or 1) :]
        by_steps = self.auc and steps_so_far[-1] > 0
        widths = np.diff(steps_so_far, prepend=0) if by_steps else np.ones(len(curves))
        weights = (np.isfinite(curves).T * widths).T
        with np.errstate(invalid="ignore"):
            means = np.nansum(curves * weights, axis=0) / weights.sum(axis=0)
        return np.where(np.isfinite(curves[-1]), means, np.nan)
