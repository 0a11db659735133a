"""Progress as a bar on a terminal, and as plain lines everywhere else."""

import datetime
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Self

import rich.console
import rich.progress

from lerl.common import files
from lerl.common.terminal import printable, say, tolerating_no_reader

SECONDS_BETWEEN_PLAIN_LINES = 30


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
        """An earlier process took `done` steps, which say nothing of this one's pace."""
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
        """Such as `40%, 9,120 steps/s, 0:01:05 left`."""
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
