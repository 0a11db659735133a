"""Kills real commands at seeded random moments. `KILLS=20 pytest -k killed` does so more often."""

import json
import os
import random
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.processes import REPOSITORY, family, has_ended, running, wait_until

KILLS = int(os.environ.get("KILLS", "1"))


def command(system, folder, gin_file, bindings):
    flags = [f"--base_dir={folder}", f"--gin_files={gin_file}"]
    flags += [f"--gin_bindings={binding}" for binding in bindings]
    return [sys.executable, "-m", f"{system}.train", *flags]


def started(words):
    return running(words, cwd=REPOSITORY, stderr=subprocess.PIPE)


def read_to(process, progress, count):
    """Reads lines until one says, as the pattern `progress` finds, that `count` are done."""
    for line in process.stderr:
        done = re.match(progress, line)
        if count < 0 or (done and int(done[1]) >= count):
            return


def kill(process):
    """Returns whether the kill is what ended it. Its workers must end by themselves."""
    workers = family(process) if process.poll() is None else []
    process.kill()
    assert process.wait() in (0, -signal.SIGKILL)
    wait_until(lambda: all(map(has_ended, workers)))
    return process.returncode == -signal.SIGKILL


def is_unfinished(words):
    """Says whether the run that the command `words` trains has begun, and has training left."""
    (folder,) = (word.partition("=")[2] for word in words if word.startswith("--base_dir="))
    description = Path(folder, "run.json")
    return description.exists() and json.loads(description.read_text())["status"] == "running"


def kill_at_random(words, progress, total):
    """Kills the command `KILLS` times, and fails unless a kill broke off its training.

    Each kill comes a random time after a random point of the run, of which -1 is its start.
    """
    chance, hits = random.Random(KILLS), 0
    # One comes early and soon, so that even a quick machine has training left.
    moments = [(chance.randint(0, total // 2), chance.uniform(0, 0.03))]
    moments += [(chance.randint(-1, total), chance.uniform(0, 0.3)) for _ in range(KILLS - 1)]
    for count, seconds in sorted(moments):
        with started(words) as process:
            read_to(process, progress, count)
            time.sleep(seconds)
            hits += kill(process) and is_unfinished(words)
    assert hits, f"None of {KILLS} kills broke off the training."


def kill_when(words, has_come):
    """Kills the command as soon as `has_come()`, and fails if it has ended by itself."""
    with started(words) as process:
        while process.poll() is None and not has_come():
            time.sleep(0.002)
        assert kill(process), "The command ended before the kill."


def events_of(folder):
    """What TensorBoard reads, but for speeds. A step that is there twice is listed twice."""
    events = EventAccumulator(str(folder), purge_orphaned_data=False).Reload()
    return {
        tag: [(one.step, "Second" in tag or one.value) for one in events.Scalars(tag)]
        for tag in events.Tags()["scalars"]
    }


def file_names(folder):
    names = (path.relative_to(folder) for path in folder.rglob("*"))
    return {str(name) for name in names if not re.match(r"checkpoints/\d|events", str(name))}
