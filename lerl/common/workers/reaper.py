"""Kills the processes that its arguments name, once its standard input closes.

That happens when the process that started it lets go of the pipe, or dies in any way.
"""

import contextlib
import sys

import psutil

if __name__ == "__main__":
    processes = []  # Looked up now, so that a number that is used again later is not mistaken.
    for pid in sys.argv[1:]:
        with contextlib.suppress(psutil.NoSuchProcess):
            processes.append(psutil.Process(int(pid)))
    sys.stdin.read()
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
