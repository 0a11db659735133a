"""Ends a command well: a signal waits for a safe moment, and an error becomes one message."""

import contextlib
import signal
from collections.abc import Callable, Iterator
from types import FrameType

from lerl.common import files
from lerl.common.errors import InputError, RunError, in_one_line, is_out_of_memory, out_of_memory
from lerl.common.terminal import printable, say

STOP_SIGNALS = tuple(
    getattr(signal, name)
    for name in ("SIGINT", "SIGTERM", "SIGUSR1", "SIGHUP")
    if hasattr(signal, name)
)

_received: list[int] = []


class Stopped(KeyboardInterrupt):
    """A signal asked the run to stop."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(signal_number)
        self.signal_number = signal_number


@contextlib.contextmanager
def deferring_signals() -> Iterator[None]:
    """Holds a stop signal back until `raise_if_stopped`. A second one stops at once."""

    def remember(signal_number: int, _: FrameType | None) -> None:
        if _received:
            raise Stopped(signal_number)
        _received.append(signal_number)

    previous = {
        number: signal.signal(number, remember)
        for number in STOP_SIGNALS
        # `nohup` asks for the run to outlive its terminal.
        if number.name != "SIGHUP" or signal.getsignal(number) != signal.SIG_IGN
    }
    try:
        yield
    finally:
        _received.clear()
        for number, handler in previous.items():
            signal.signal(number, handler)


def raise_if_stopped() -> None:
    """Raises `Stopped` if a signal has come. Call it often, wherever the records are whole."""
    if _received:
        raise Stopped(_received[0])


def exit_status(work: Callable[[], None]) -> int:
    """Does `work`. An error that the user can act on becomes one line."""
    try:
        with files.explaining_disk_errors(), _explaining_memory_errors():
            work()
    except (InputError, RunError) as error:
        say(f"error: {printable(' '.join([str(error), *getattr(error, '__notes__', ())]))}")
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt as stop:
        number = stop.signal_number if isinstance(stop, Stopped) else signal.SIGINT
        notes = getattr(stop, "__notes__", ())
        say("\n".join([f"Stopped by {signal.Signals(number).name}.", *notes]))
        return 128 + number
    return 0


@contextlib.contextmanager
def _explaining_memory_errors() -> Iterator[None]:
    try:
        yield
    except (InputError, RunError):
        raise
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        raise out_of_memory(in_one_line(error)) from error
