"""Makes `darlei_learner.csv`: the steps that each body needs to run at 1 m/s, with each learner.

    python benchmarks/darlei_learner.py metamorph

A body runs once its fitness episodes average 1 m/s and last for half of the time limit, which a
dive does not. The same command continues the table.
"""

import argparse
import csv
import dataclasses
import math
import statistics
import time
from pathlib import Path

import darlei
from darlei.learning.job import Job
from darlei.learning.lifetime import train_lifetime
from darlei.settings import Stage
from lerl.common import files

LEARNERS = {"plain": ["common/small"], "quick_learner": ["common/small", "quick_learner"]}
STAGE_STEPS, STAGES = 40_960, 16


def stages_of(job, ages):
    """The result at each of the `ages`, in learning steps, until one fails."""
    paused, episodes = None, job.settings.lifetime.fitness_episodes
    for number, (start, end) in enumerate(zip([0, *ages], ages, strict=False)):
        stage = Stage(job.id, number, start, end, episodes)
        result = train_lifetime(dataclasses.replace(job, stage=stage, paused=paused))
        if not (paused := result.paused):
            return
        yield result


def settings_of(learner):
    gin_files = [f"gin_configs/darlei/{name}.gin" for name in LEARNERS[learner]]
    return darlei.from_gin(gin_files).lifetime_config


def row(path, learner, seed):
    job, started = Job(0, seed, darlei.read_body(path), settings_of(learner)), time.process_time()
    half = job.settings.task.episode_steps / 2
    for result in stages_of(job, range(STAGE_STEPS, STAGES * STAGE_STEPS + 1, STAGE_STEPS)):
        if runs := result.measures.speed >= 1 and result.measures.episode_length >= half:
            break
    return {
        "body": path.stem,
        "learner": learner,
        "seed": seed,
        "steps": result.steps,
        "runs": runs,
        "speed": round(result.measures.speed, 2),
        "cpu_seconds": round(time.process_time() - started, 1),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bodies", type=Path, help="a folder of MJCF files")
    default = Path(__file__).with_name("results") / "darlei_learner.csv"
    parser.add_argument("--table", type=Path, default=default)
    flags = parser.parse_args()
    rows = (
        list(csv.DictReader(flags.table.read_text().splitlines())) if flags.table.exists() else []
    )
    for learner in reversed(LEARNERS):
        for seed, path in enumerate(sorted(flags.bodies.glob("*.xml"))):
            if not any((one["body"], one["learner"]) == (path.stem, learner) for one in rows):
                rows.append(row(path, learner, seed))
                files.write_csv(flags.table, rows)
        own = [one for one in rows if one["learner"] == learner]
        steps = [int(one["steps"]) if str(one["runs"]) == "True" else math.inf for one in own]
        running = sum(map(math.isfinite, steps))
        print(
            f"{learner}: {running} of {len(own)} run, after a median {statistics.median(steps):,}"
        )


if __name__ == "__main__":
    main()
