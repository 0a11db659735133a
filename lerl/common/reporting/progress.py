"""Tells how a run is going: to the terminal, the log, callbacks, W&B and TensorBoard."""

import contextlib
import copy
import datetime
import importlib.util
import sys
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import rich.console
import rich.progress

from lerl.common import files
from lerl.common.errors import InputError, RunError, in_one_line
from lerl.common.terminal import printable, say, tolerating_no_reader

Callback = Callable[[dict[str, Any]], object]

SECONDS_BETWEEN_PLAIN_LINES = 30
_EVENTS = "events.out.tfevents.{}.lineage-rl"


class Progress:
    """Counts steps toward `total`. Every line also goes to `log_file`, with its time.

    `seconds_left` may estimate the time from the steps done, or give None while it cannot.
    """

    def __init__(
        self,
        total: int,
        log_file: Path | None = None,
        unit: str = "steps",
        seconds_left: Callable[[int], float | None] | None = None,
    ) -> None:
        self._seconds_left = seconds_left
        self._total, self._log_file, self._unit = max(total, 1), log_file, unit
        self._done = self._inherited = 0
        self._last_steps, self._slowness = 0, 1.0
        self._first: tuple[float, int] | None = None  # When the first steps came, and how many.
        self._started = self._last_line = time.monotonic()
        self._bar = rich.progress.Progress(
            rich.progress.BarColumn(),
            rich.progress.TextColumn("{task.description}", markup=False),
            console=rich.console.Console(stderr=True),
            transient=True,
            refresh_per_second=2,
        )
        self._task = self._bar.add_task("starting", total=self._total)
        self._on_terminal = sys.stderr.isatty()

    def __enter__(self) -> Self:
        if self._log_file is not None:
            files.drop_truncated_line(self._log_file)
        if self._on_terminal:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._on_terminal:
            with tolerating_no_reader(sys.stderr):
                self._bar.stop()

    def resume_at(self, done: int) -> None:
        """Starts from the `done` steps of an earlier process, which do not count in the pace."""
        self._done = self._inherited = done

    def expect_slower_end(self, steps: int, slowness: float) -> None:
        """Says that each of the last `steps` will take `slowness` times as long as the others."""
        self._last_steps, self._slowness = steps, slowness

    def update(self, done: int) -> None:
        """Sets the number of steps done so far."""
        self._done = done
        if done > self._inherited and self._first is None:
            self._first = time.monotonic(), done
        self._bar.update(self._task, completed=done, description=self.pace())
        is_due = time.monotonic() - self._last_line > SECONDS_BETWEEN_PLAIN_LINES
        if is_due and not self._on_terminal:
            self.say(self.pace())

    def pace(self) -> str:
        """Returns a line such as `40%, 9,120 steps/s, 0:01:05 left`."""
        if self._first is None:
            return "starting"
        now, (since, before) = time.monotonic(), self._first
        # The first steps waited for compilation. Leave them out once enough has followed.
        if self._done <= before or now - since < (since - self._started) / 10:
            since, before = self._started, self._inherited
        rate = max(self._done - before, 1) / max(now - since, 1e-9)
        done, whole = (self._weighed(steps) for steps in (self._done, self._total))
        seconds = max(whole - done, 0) * (now - since) / max(done - self._weighed(before), 1)
        own = self._seconds_left(self._done) if self._seconds_left else seconds
        left = "" if own is None else f", {datetime.timedelta(seconds=round(own))} left"
        speed = f"{rate:,.0f}" if rate >= 10 else f"{rate:.2g}"
        return f"{min(self._done / self._total, 1):.0%}, {speed} {self._unit}/s{left}"

    def _weighed(self, steps: int) -> float:
        slow = max(steps - (self._total - self._last_steps), 0)
        return steps + slow * (self._slowness - 1)

    def say(self, line: str) -> None:
        line = printable(line)
        self._last_line = time.monotonic()
        if self._on_terminal:
            with tolerating_no_reader(sys.stderr):
                self._bar.console.print(line, markup=False, highlight=False, emoji=False)
        else:
            say(line)
        if self._log_file is not None:
            files.append_text(self._log_file, f"{time.strftime('%Y-%m-%d %H:%M:%S')} {line}\n")


def checked_callbacks(callbacks: Sequence[Callback] | Callback) -> list[Callback]:
    """Returns the user's callbacks as a list. One function may stand for a list of it."""
    found = list(callbacks) if isinstance(callbacks, list | tuple) else [callbacks]
    if wrong := [each for each in found if not callable(each)]:
        raise InputError(f"callbacks must be functions of one argument, not {wrong[0]!r}.")
    return found  # type: ignore[return-value]


def call_each(callbacks: Sequence[Callback], metrics: dict[str, Any]) -> None:
    """Calls each callback with its own copy of `metrics`, so that none can change the run's."""
    for callback in callbacks:
        callback(copy.deepcopy(metrics))


def check_wandb(project: str | None, setting: str) -> None:
    if project is not None and importlib.util.find_spec("wandb") is None:
        raise InputError(f"{setting} needs its extra: pip install '.[wandb]'.")


@contextlib.contextmanager
def wandb_callbacks(project: str | None, run: Any, axis: str) -> Iterator[list[Callback]]:
    """Gives a callback that logs to W&B, if there is a `project`.

    A resumed `run` goes on with the same run there.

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
    """Returns the finite metrics as numbers. An array by member gives its mean and its highest."""
    found: dict[str, float] = {}
    for name, value in metrics.items():
        if isinstance(value, np.ndarray):
            if (finite := value[np.isfinite(value)]).size:
                found |= {f"{name}/mean": float(finite.mean()), f"{name}/max": float(finite.max())}
        elif isinstance(value, int | float) and np.isfinite(value):
            found[name] = value
    return found


class Scalar(NamedTuple):
    tag: str
    value: float
    step: int
    wall_time: float


class EventWriter:
    """Writes a run's TensorBoard events. Its file starts with `earlier`, and replaces all others.

    It has a new name, since a TensorBoard that is watching never reads a file's start again.

    tensorboardX's `SummaryWriter` writes from a thread, which loses its queue in a kill and hangs
    on a full disk, so this uses the layer below. That is imported late, since it is slow to load.
    """

    def __init__(self, folder: Path, earlier: Iterable[Scalar] = ()) -> None:
        from tensorboardX.proto.event_pb2 import Event
        from tensorboardX.record_writer import RecordWriter

        files.check_pinned()
        for path in folder.glob(_EVENTS.format("*")):
            path.unlink()
        # Absolute, since tensorboardX takes a name such as `s3:run` for a bucket.
        self._writer = RecordWriter(str(folder.absolute() / _EVENTS.format(int(time.time()))))
        self._writer.write(
            Event(wall_time=time.time(), file_version="brain.Event:2").SerializeToString()
        )
        self.add(earlier)

    def add(self, scalars: Iterable[Scalar]) -> None:
        from tensorboardX.proto.event_pb2 import Event
        from tensorboardX.summary import scalar

        for tag, value, step, wall_time in scalars:
            event = Event(wall_time=wall_time, step=step, summary=scalar(tag, value))
            self._writer.write(event.SerializeToString())
        self._writer.flush()

    def close(self) -> None:
        self._writer.close()
