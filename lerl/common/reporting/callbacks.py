"""Hands a run's metrics to the user's own functions, and to Weights & Biases, as they come."""

import contextlib
import copy
import importlib.util
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lerl.common.errors import InputError, RunError, in_one_line

Callback = Callable[[dict[str, Any]], object]


def checked_callbacks(callbacks: Sequence[Callback] | Callback) -> list[Callback]:
    """One function may stand for a list of it."""
    found = list(callbacks) if isinstance(callbacks, list | tuple) else [callbacks]
    if wrong := [each for each in found if not callable(each)]:
        raise InputError(f"callbacks must be functions of one argument, not {wrong[0]!r}.")
    return found  # type: ignore[return-value]


def call_each(callbacks: Sequence[Callback], metrics: dict[str, Any]) -> None:
    """Each gets a copy, so that none can change what the run or another callback goes on with."""
    for callback in callbacks:
        callback(copy.deepcopy(metrics))


def check_wandb(project: str | None, setting: str) -> None:
    if project is not None and importlib.util.find_spec("wandb") is None:
        raise InputError(f"{setting} needs its extra: pip install '.[wandb]'.")


@contextlib.contextmanager
def wandb_callbacks(project: str | None, run: Any, axis: str) -> Iterator[list[Callback]]:
    """None, or one that logs to `project`. A resumed `run` goes on with the same run there.

    `axis` is the metric that the others are drawn against. W&B's own step could not go back, as a
    resumed run does.
    """
    if project is None:
        yield []
        return
    import wandb

    description, folder = run.describe(), Path(run.path).absolute()
    identity = description.get("wandb_id") or uuid.uuid4().hex
    run.update(wandb_id=identity)
    try:
        logger = wandb.init(
            project=project,
            id=identity,
            resume="allow",
            name="/".join(folder.parts[-2:]),
            dir=folder,
            config=description["settings"],
            reinit="create_new",  # The user's own program may have a run open.
            settings=wandb.Settings(console="off"),
        )
    except wandb.Error as error:
        raise RunError(f"Weights & Biases could not start: {in_one_line(error)}") from error
    with logger:
        logger.define_metric("*", step_metric=axis)
        yield [lambda metrics: logger.log(scalars(metrics))]


def scalars(metrics: Mapping[str, Any]) -> dict[str, float]:
    """The finite numbers. One for each member gives the members' mean and their highest."""
    found: dict[str, float] = {}
    for name, value in metrics.items():
        if isinstance(value, np.ndarray):
            if (finite := value[np.isfinite(value)]).size:
                found |= {f"{name}/mean": float(finite.mean()), f"{name}/max": float(finite.max())}
        elif isinstance(value, int | float) and np.isfinite(value):
            found[name] = value
    return found
