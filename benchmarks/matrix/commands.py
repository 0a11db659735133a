"""Starting, resuming, evaluating, filming and playing one DQN agent, beside Stable-Baselines3."""

import subprocess
import sys
from functools import partial
from pathlib import Path

from benchmarks.matrix import peers
from benchmarks.matrix.agents import agent_bindings, environment_bindings
from benchmarks.matrix.clocks import cost_of, cpu_seconds, steady_rate
from benchmarks.matrix.inputs import ACROBOT, ATARI, WARM_UP, Input
from benchmarks.matrix.peers import EPISODE_STEPS, EPISODES
from benchmarks.matrix.populations import population
from benchmarks.matrix.rows import PEAK, Reading, Row
from benchmarks.speed.comparison import Figures, Side
from benchmarks.speed.gymnasium_rates import beside_baselines
from benchmarks.speed.meters import peak_megabytes

# Runs until its first iteration has ended, which has a few updates.
_RESUME = """
import os, lerl
lerl.run_gin("run", [], ["Runner.num_iterations = 2"], callbacks=[lambda _: os._exit(0)])
"""


def python(module: str, *arguments: str) -> None:
    subprocess.run([sys.executable, "-m", module, *arguments], check=True)


def ours(through: str, given: Input) -> Figures:
    import lerl

    bindings = [*environment_bindings(through, given), *agent_bindings("DQN", given)]
    if given.kind == "vector":
        bindings.append("inputs.acrobot.render_mode = 'rgb_array'")
    bindings += [*population(1), "Runner.num_iterations = 1", "Runner.playoff_episodes = 0"]
    bindings += [f"Runner.max_steps_per_episode = {EPISODE_STEPS}"]
    bindings += [f"Runner.training_steps = {2 * WARM_UP}"]
    figures = {}
    lerl.run_gin("run", [], bindings, callbacks=[lambda _: figures.update(start=cpu_seconds())])
    figures["evaluate"] = cost_of(partial(lerl.evaluate, "run", episodes=EPISODES))
    figures["video"] = cost_of(partial(lerl.evaluate, "run", episodes=1, video="episode.mp4"))
    command = "lerl", "evaluate", "run", f"--episodes={EPISODES}"
    figures["evaluate command"] = cost_of(partial(python, *command))
    policy, observation = lerl.load_policy("run"), given.create().reset(seed=0)[0]
    figures["call"] = 1e6 / steady_rate(lambda: policy(observation) is not None, 0.5)
    resume = partial(subprocess.run, [sys.executable, "-c", _RESUME], check=True)
    figures |= {"resume command": cost_of(resume), PEAK: peak_megabytes()}
    return figures | {"filming": cost_of(partial(_film_random_play, given))}


def _film_random_play(given: Input) -> None:
    from lerl.common.reporting.video import video_writer
    from lerl.envs.video import without_a_screen

    environment = given.create(render_mode="rgb_array")
    environment.reset(seed=0)
    with without_a_screen(), video_writer(Path("random.mp4"), 30) as show:
        for _ in range(EPISODE_STEPS):
            environment.step(environment.action_space.sample())
            show(environment.render())


def _rows(through: str, given: Input) -> list[Row]:
    side, peer = Side(partial(ours, through, given)), beside_baselines(peers.commands, given)

    def row(feature: str, interface: str, figure: str, unit: str = "seconds") -> Row:
        theirs = {"Stable-Baselines3": Reading(peer, figure)}
        return Row(feature, interface, given.name, Reading(side, figure), unit, theirs)

    filming = Reading(side, "video"), "seconds", {}, Reading(side, "filming")
    return [
        row("Starting", "A new process", "start"),
        row("Resuming", "A new process", "resume command"),
        row("Evaluating", "The command", "evaluate command"),
        row("Evaluating", "Python", "evaluate"),
        Row("A video", "Python", given.name, *filming),
        row("A policy's action", "Python", "call", "microseconds"),
    ]


ROWS = [*_rows("Gymnasium", ACROBOT), *_rows("Atari", ATARI)]
