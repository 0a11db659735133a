"""What do the shipped files for designers reach, and how fast does a robot learn?

    python benchmarks/darlei_design.py ant runs/ant

ant     Evolves Gymnasium's Ant, and trains it and the unchanged one again on three seeds.
front   Evolves a front under limits, and plays each body on it on new episodes.
delay   Evolves under changes, and tests the champion beside its body trained without them.
speed   Times lifetimes in CPU-seconds, beside MuJoCo alone on the same states of each robot's file.
        With --before, it also times a UNIMAL's here and in that checkout of an earlier commit.

The first three train in the folder, or go on with the run that is there. Each study writes
`results/darlei_design_<name>.csv`.
"""

import argparse
import dataclasses
import inspect
import os
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

import mujoco.batch
import numpy as np

import darlei
from darlei.analysis.figures.front import front_and_others
from darlei.analysis.history import History
from darlei.learning import fitness, lifetime
from darlei.learning.agent import Agent
from darlei.learning.job import Job
from darlei.morphology.robot_file import robot_path
from darlei.physics.world import substeps, world_spec
from lerl.common import files

RESULTS = Path(__file__).with_name("results")
SEEDS, EPISODES, RETRAINING_STEPS = (0, 1, 2), 32, 800_000
# The steps over which each is timed, in each of the repeats.
TIMED, REPEATS = {"gymnasium:ant.xml": 40_960, "gymnasium:humanoid.xml": 10_240}, 3
UNIMAL, UNIMAL_STEPS = RESULTS.resolve() / "laptop_champion.xml", 204_800
STATE = "qpos", "qvel", "qacc_warmstart", "ctrl"


def evolved(name: str, flags: argparse.Namespace) -> History:
    darlei.run_gin(
        flags.run, [f"gin_configs/darlei/{name}.gin"], [f"Workers.count={flags.workers}"]
    )
    return History.read(flags.run)


def from_scratch(job: Job, seed: int, steps: int, **changes) -> tuple[Job, Agent]:
    longer = dataclasses.replace(job.settings.lifetime, num_steps=steps)
    job = Job(0, seed, job.genotype, dataclasses.replace(job.settings, lifetime=longer, **changes))
    return job, Agent.from_arrays(lifetime.train_lifetime(job).policy, job.settings.ppo)


def played(job: Job, agent: Agent, **changes) -> dict:
    job = dataclasses.replace(job, settings=dataclasses.replace(job.settings, **changes))
    [results] = lifetime.play(job, agent, lifetime.evaluation_key(job, 0), EPISODES)
    measures = vars(fitness.measure(results, np.zeros(0), job))
    names = "episode_return", "speed", "distance", "episode_length", "power", "cost_of_transport"
    return {name: measures[name] for name in names}


def ant(flags: argparse.Namespace):
    history = evolved("ant", flags)
    for name, record in (("unchanged", history.unchanged_robot), ("evolved", history.champion)):
        job = history.job(record.id)
        model = world_spec(job.genotype).compile()
        built = {"total_gear": model.actuator_gear.sum(), "mass": model.body_mass.sum()}
        for seed in SEEDS:
            row = {"body": name, "seed": seed, "steps": RETRAINING_STEPS} | built
            yield row | played(*from_scratch(job, seed, RETRAINING_STEPS))


def front(flags: argparse.Namespace):
    history = evolved("efficient", flags)
    for row in front_and_others(history, history.tournament)[0]:
        job, policy = history.job(row["id"]), history.as_opponent(row["id"]).policy
        recorded = {name: row[name] for name in ("id", "mass", "motors", "steps")}
        yield recorded | played(job, Agent.from_arrays(policy, job.settings.ppo))


def delay(flags: argparse.Namespace):
    history = evolved("robust", flags)
    champion = history.champion
    job, policy = history.job(champion.id), history.as_opponent(champion.id).policy
    policies = {
        "under changes": Agent.from_arrays(policy, job.settings.ppo),
        "without them": from_scratch(job, job.seed, champion.steps, changes=darlei.Changes())[1],
    }
    for name, agent in policies.items():
        for steps in (0, 1):
            row = {"learned": name, "steps": champion.steps, "delay": steps}
            yield row | played(job, agent, changes=darlei.Changes(delays=(steps,)))


def lifetime_rate(body: "darlei.Robot | darlei.Genotype", steps: int) -> float:
    """Returns the steps that are learned from in a CPU-second, once all is compiled."""
    bindings = [f"Lifetime.num_steps={steps + 2048}", "Lifetime.fitness_episodes=1"]
    settings, marks = darlei.from_gin("gin_configs/darlei/demo.gin", bindings).lifetime_config, []
    job = Job(0, 0, body, settings)
    lifetime.train_lifetime(job, report=lambda done: marks.append((done, time.process_time())))
    taken, seconds = np.subtract(marks[-2], marks[0])  # The last update has no rollout before it.
    return taken / seconds


def states_of_a_lifetime(robot: darlei.Robot, steps: int) -> list[dict[str, np.ndarray]]:
    """Returns what MuJoCo is given at each control step of `lifetime_rate`'s learning."""
    states = []

    class Recording(mujoco.batch.Batch):
        def step(self, *arguments, **options):
            states.append({name: np.array(getattr(self, name)) for name in STATE})
            return super().step(*arguments, **options)

    with mock.patch("darlei.physics.mujoco_backend.Batch", Recording):
        lifetime_rate(robot, steps)
    return states[: steps // len(states[0]["qpos"])]


def mujoco_rate(name: str, robot: darlei.Robot, states: list[dict[str, np.ndarray]]) -> float:
    """Returns MuJoCo's control steps in a CPU-second. Their cost depends on the contacts."""
    model, worlds = mujoco.MjModel.from_xml_path(str(robot_path(name))), len(states[0]["qpos"])
    batch, seconds = mujoco.batch.Batch(model, worlds, nthread=1), 0.0
    count = substeps(world_spec(robot).compile())
    mujoco.set_mjcb_time(None)
    for state in states:
        for field, values in state.items():
            setattr(batch, field, values)
        started = time.process_time()
        batch.step(nstep=count)
        seconds += time.process_time() - started
    return worlds * len(states) / seconds


def unimal_rates(*checkouts: Path) -> list[list[float]]:
    """Returns each checkout's `lifetime_rate`s. They run at once, and so meet the same load."""
    program = f"""
import time, numpy as np, darlei
from darlei.learning import lifetime
from darlei.learning.job import Job
{inspect.getsource(lifetime_rate)}
for _ in range({REPEATS}):
    print(lifetime_rate(darlei.read_body({str(UNIMAL)!r}), {UNIMAL_STEPS}))
"""
    children = [
        subprocess.Popen(
            [sys.executable, "-c", program],
            cwd=checkout,
            env=os.environ | {"PYTHONPATH": str(checkout.resolve())},
            stdout=subprocess.PIPE,
        )
        for checkout in checkouts
    ]
    return [list(map(float, child.communicate()[0].split())) for child in children]


def speed(flags: argparse.Namespace):
    def row(body: str, beside: str, repeat: int, ours: float, theirs: float) -> dict:
        rates = {"steps_a_second": ours, "theirs": theirs, "ratio": ours / theirs}
        return {"body": body, "beside": beside, "repeat": repeat} | rates

    for name, steps in TIMED.items():
        robot = darlei.read_robot(name)
        states = states_of_a_lifetime(robot, steps)
        for repeat in range(REPEATS):
            ours, alone = lifetime_rate(robot, steps), mujoco_rate(name, robot, states)
            yield row(name, "MuJoCo alone", repeat, ours, alone)
    if flags.before:
        pairs = zip(*unimal_rates(Path(__file__).parents[1], flags.before), strict=True)
        for repeat, rates in enumerate(pairs):
            yield row(UNIMAL.name, flags.before.name, repeat, *rates)


def main() -> None:
    studies = {study.__name__: study for study in (ant, front, delay, speed)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("study", choices=studies)
    parser.add_argument("run", nargs="?", type=Path, help="(default: runs/design_<study>)")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--before", type=Path, help="for speed, a checkout to compare with")
    flags = parser.parse_args()
    flags.run = flags.run or Path(f"runs/design_{flags.study}")
    rows = []
    for row in studies[flags.study](flags):
        rows.append({k: float(f"{v:.4g}") if isinstance(v, float) else v for k, v in row.items()})
        print(rows[-1], flush=True)
    files.write_csv(RESULTS / f"darlei_design_{flags.study}.csv", rows)


if __name__ == "__main__":
    main()
