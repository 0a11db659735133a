"""Kills real commands at seeded random moments. `KILLS=20 pytest -k killed` does so more often."""

import os
import random
import re
import subprocess
import sys
import time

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
    """Returns whether it was still alive. Its workers must end by themselves."""
    if process.poll() is not None:
        assert process.returncode == 0
        return False
    workers = family(process)
    process.kill()
    process.wait()
    wait_until(lambda: all(map(has_ended, workers)))
    return True


def kill_at_random(words, progress, total):
    """Each kill comes a random time after a random point of the run, of which -1 is its start."""
    chance, hits = random.Random(KILLS), 0
    for count in sorted(chance.randint(-1, total) for _ in range(KILLS)):
        with started(words) as process:
            read_to(process, progress, count)
            time.sleep(chance.uniform(0, 0.3))
            hits += kill(process)
    print(f"{hits} of {KILLS} kills found the command alive.")


def kill_when(words, has_come):
    with started(words) as process:
        while process.poll() is None and not has_come():
            time.sleep(0.002)
        kill(process)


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
