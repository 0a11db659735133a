"""Sets `lerl.fit` beside one agent with its steps, and beside Stable-Baselines3 in its CPU time.

    python -m benchmarks.own_environment            # six tasks and five seeds: three core-hours
    python -m benchmarks.own_environment --tuning   # the methods of search, on four other tasks

Each run has a fresh process on one core, and its time counts from the first import. `fit` gets the
steps that a short trial shows to fit in the time, and where it takes longer, so does the peer. In
tuning all get the same few steps. Every policy is then scored by one loop, on Gymnasium's own
environment. The table's rows are not run again.
"""

import argparse
import contextlib
import tempfile
import time
from functools import cache, partial
from pathlib import Path

import gymnasium
import numpy as np

from benchmarks.speed.comparison import Side
from benchmarks.speed.process import measured

RESULTS = Path(__file__).parent / "results"
TASKS = ["CartPole-v1", "Pendulum-v1", "LunarLander-v3", "Taxi-v4", "Reacher-v5", "Hopper-v5"]
TUNING_TASKS = ["Acrobot-v1", "MountainCarContinuous-v0", "FrozenLake-v1", "InvertedPendulum-v5"]
EPISODES, TRIAL_STEPS, TUNING_STEPS = 50, 2_000_000, 50_000
PEER = "/tmp/sb3/bin/python"  # With stable-baselines3, box2d and gymnasium[mujoco].
BINDINGS = {
    "fit": [],
    "fit_half": [],  # In half of the time.
    "single": ["Evolution.single_agent = True", "Evolution.hyperparameters = {}"],
    "fixed_discount": ["PPOAgent.gamma = 0.99"],  # The search without the discount, on request.
}
CONDITIONS = ["fit", "fit_half", "single", "sb3"]
# The methods of search among which `fit`'s own was chosen.
METHODS = {
    "copying": ["Evolution.cycle = 2"],
    "averaging": [
        *("Evolution.common_founder = True", "Evolution.average_all = True"),
        *("Evolution.cycle = 1", "Evolution.score = 'rewards'"),
    ],
    "halving": [],
}


def score(task, act):
    """Returns the mean return of `act`, which maps an observation and its `info` to an action."""
    total = 0.0
    with gymnasium.make(task) as environment:
        for seed in range(EPISODES):
            (observation, info), is_over = environment.reset(seed=10_000 + seed), False
            while not is_over:
                observation, reward, *ends, info = environment.step(act(observation, info))
                total, is_over = total + float(reward), any(ends)
    return total / EPISODES


class _Timed(Exception):
    pass


def trial(task):
    """Returns the CPU-seconds of a step of `fit`, and those that it needs to start and to end."""
    import lerl

    marks = []

    def note(columns):
        marks.append((time.process_time(), columns["steps"].sum()))
        if len(marks) == 4:
            raise _Timed

    with tempfile.TemporaryDirectory() as folder, contextlib.suppress(_Timed):
        lerl.fit(task, TRIAL_STEPS, folder, seed=1_000, callbacks=[note])
    each = (marks[-1][0] - marks[1][0]) / (marks[2][1] + marks[3][1])
    # The end compiles about as much as the start.
    return {"each": each, "fixed": 2 * (marks[0][0] - each * marks[0][1])}


@cache
def _cost(task, core):
    return measured(Side(partial(trial, task)), [core])


def steps_within(seconds, task, core):
    cost = _cost(task, core)
    return int(max(seconds - cost["fixed"], seconds / 4) / cost["each"])


def ours(task, bindings, seed, steps):
    import lerl
    from lerl.records import Run

    with tempfile.TemporaryDirectory() as folder:
        policy = lerl.fit(task, steps, folder, seed=seed, gin_bindings=bindings)
        cost = {"steps": Run.read(folder).total_steps, "cpu_seconds": time.process_time()}
    return cost | {"score": score(task, lambda seen, info: policy(seen, info.get("action_mask")))}


def peer(task, seed, seconds):
    import torch
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecNormalize

    torch.set_num_threads(1)
    environments = make_vec_env(task, seed=seed)
    is_box = isinstance(environments.observation_space, gymnasium.spaces.Box)
    environments = VecNormalize(environments, norm_obs=is_box)  # It takes no other kind.
    agent = PPO("MlpPolicy", environments, seed=seed)
    agent.learn(10**9, callback=lambda *_: time.process_time() < seconds)
    cost = {"steps": agent.num_timesteps, "cpu_seconds": time.process_time()}

    def act(observation, _):
        action = agent.predict(environments.normalize_obs(observation), deterministic=True)[0]
        return action if action.ndim else action.item()

    return cost | {"score": score(task, act)}


def scale(task):
    """Returns the score of random play, and the registered threshold."""
    with gymnasium.make(task) as environment:
        actions = environment.action_space
    actions.seed(0)
    threshold = -150 if task == "Pendulum-v1" else gymnasium.spec(task).reward_threshold
    return score(task, lambda *_: actions.sample()), threshold


def summarise(rows):
    from lerl.common.reporting.statistics import aggregates, iqm_gain, mean_with_interval

    scales = {task: scale(task) for task in dict.fromkeys(row["task"] for row in rows)}
    print(*(f"{task}: from {zero:.1f} to {one}" for task, (zero, one) in scales.items()), sep="\n")
    scaled = {row["condition"]: [] for row in rows}
    for condition, by_task in scaled.items():
        for task, (zero, one) in scales.items():
            own = [r for r in rows if (r["task"], r["condition"]) == (task, condition)]
            if scores := [float(row["score"]) for row in own]:
                by_task.append((np.array(scores) - zero) / (one - zero))
                print(f"{condition:16}{task:28}{mean_with_interval(scores)}")
        figures = ", ".join(f"{name} {value}" for name, value in aggregates(by_task).items())
        print(f"{condition:16}scaled: {figures}\n")
    for ours, other in (("fit", "single"), ("fit", "sb3"), ("fit_half", "sb3")):
        if ours in scaled and other in scaled:
            print(f"{ours} over {other}, in the IQM: {iqm_gain(scaled[ours], scaled[other])}%")


def main():
    from benchmarks.studies.study import read_rows
    from lerl.common import files, machine

    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--tuning", action="store_true", help="the methods of search, on four other tasks")
    add("--tasks", nargs="+")
    add("--conditions", nargs="+", choices=[*BINDINGS, *METHODS, "sb3"])
    add("--seeds", nargs="+", type=int)
    add("--seconds", type=float, default=100)
    add("--table", type=Path)
    flags = parser.parse_args()
    table = flags.table or RESULTS / f"lerl_own_environment{'_tuning' * flags.tuning}.csv"
    conditions = flags.conditions or ([*METHODS, "single"] if flags.tuning else CONDITIONS)
    core, rows = machine.allowed_cores()[:1], read_rows(table)
    for seed in flags.seeds or (range(100, 103) if flags.tuning else range(5)):
        for task in flags.tasks or (TUNING_TASKS if flags.tuning else TASKS):
            for condition in conditions:
                name = {"task": task, "condition": condition, "seed": str(seed)}
                if any(name.items() <= row.items() for row in rows):
                    continue
                seconds = flags.seconds / 2 if condition == "fit_half" else flags.seconds
                fits = [row for row in rows if (name | {"condition": "fit"}).items() <= row.items()]
                if condition == "sb3":
                    seconds = max([seconds, *(float(row["cpu_seconds"]) for row in fits)])
                    side = Side(partial(peer, task, seed, seconds), python=PEER)
                else:
                    if flags.tuning:
                        steps = TUNING_STEPS
                    elif fits and condition != "fit_half":
                        steps = int(fits[0]["steps"])
                    else:
                        steps = steps_within(seconds, task, core[0])
                    side = Side(partial(ours, task, (BINDINGS | METHODS)[condition], seed, steps))
                figures = {key: round(value, 2) for key, value in measured(side, core).items()}
                if flags.tuning:  # Such short runs mostly compile.
                    del figures["cpu_seconds"]
                rows.append(name | figures)
                files.write_csv(table, rows)
    summarise(rows)


if __name__ == "__main__":
    from benchmarks import own_environment  # By this name, the other processes can import it.

    own_environment.main()
