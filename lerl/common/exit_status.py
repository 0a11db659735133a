"""Turns errors and stop signals into one message and an exit status."""

import contextlib
import signal
from collections.abc import Callable, Iterator

from lerl.common import files, stopping
from lerl.common.errors import InputError, RunError, in_one_line, is_out_of_memory, out_of_memory
from lerl.common.terminal import printable, say


def exit_status(work: Callable[[], None]) -> int:
    """Does `work`. An error that the user can act on becomes one line."""
    try:
        with files.explaining_disk_errors(), _explaining_memory_errors():
            work()
    except (InputError, RunError) as error:
        say(f"error: {printable(' '.join([str(error), *getattr(error, '__notes__', ())]))}")
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt as stop:
        number = stop.signal_number if isinstance(stop, stopping.Stopped) else signal.SIGINT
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
