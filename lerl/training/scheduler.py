"""Shares the cores between groups, so that all finish together however many there are of each."""

import concurrent.futures
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from lerl.common.machine import available_cores

Item = TypeVar("Item")


def round_robin(
    tasks: Sequence[Iterator[Item]],
    note: Callable[[int, Item], None],
    cancelled: threading.Event,
    per_core: int = 1,
) -> list[Item]:
    """The last item of each task. Each item is one time slice, and is passed to `note`.

    An error, in a task or in `note`, sets `cancelled`, and ends all tasks once the slices under
    way are over. `per_core` tasks run at once on each core.
    """
    latest: dict[int, Item] = {}

    def advance(number: int) -> bool:
        for item in tasks[number]:
            latest[number] = item
            note(number, item)
            return True
        return False

    pool = concurrent.futures.ThreadPoolExecutor(per_core * available_cores())
    try:
        waiting = {pool.submit(advance, number): number for number in range(len(tasks))}
        while waiting:
            for future in concurrent.futures.wait(waiting, return_when="FIRST_COMPLETED").done:
                number = waiting.pop(future)
                if future.result():
                    waiting[pool.submit(advance, number)] = number
    finally:
        cancelled.set()
        pool.shutdown(cancel_futures=True)
    return [latest[number] for number in range(len(tasks))]
