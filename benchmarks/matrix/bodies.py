"""Lifetimes on each task, beside MuJoCo alone and Brax's PPO."""

import contextlib
import time
from functools import partial
from unittest import mock

from benchmarks.matrix import clocks
from benchmarks.matrix.populations import Timed
from benchmarks.matrix.rows import FLOOR, PEAK, RATE, Reading, Row
from benchmarks.speed import darlei_rates
from benchmarks.speed.comparison import Figures, Side
from benchmarks.speed.meters import peak_megabytes

TASKS = [
    *("flat", "variable_terrain", "push_box", "patrol", "point_navigation", "obstacles"),
    *("exploration", "escape", "incline", "push_box_incline", "manipulate_ball", "race", "sumo"),
]
_SEED = 36  # No study has used its founders.


def body(robot: str | None):
    import darlei

    if robot:
        return darlei.read_robot(f"gymnasium:{robot.lower()}.xml")
    return darlei.Search(darlei.Tournament(population_size=10, size=2), _SEED).ask().genotype


def lifetime(robot: str | None, *bindings: str) -> Figures:
    """Times `demo.gin`'s learning. The floor counts only the time within MuJoCo's own steps."""
    import mujoco.batch

    from darlei.learning.job import Job
    from darlei.learning.lifetime import train_lifetime

    in_mujoco, marks = [0.0], []

    class TimedBatch(mujoco.batch.Batch):
        def step(self, *arguments, **options):
            started = time.process_time()
            super().step(*arguments, **options)
            in_mujoco[0] += time.process_time() - started

    def note(steps: int) -> None:
        marks.append((steps, time.process_time(), in_mujoco[0]))
        if len(marks) > 2 and marks[-1][1] - marks[1][1] > clocks.SECONDS:
            raise Timed

    job = Job(0, 0, body(robot), darlei_rates.lifetime_config(["demo"], *bindings))
    with mock.patch("darlei.physics.mujoco_backend.Batch", TimedBatch), contextlib.suppress(Timed):
        train_lifetime(job, report=note)
    steps, seconds, physics = (
        last - first for first, last in zip(marks[1], marks[-1], strict=True)
    )
    figures = {RATE: steps / seconds, PEAK: peak_megabytes()}
    return figures | ({FLOOR: steps / physics} if physics else {})


def brax(robot: str | None) -> Figures:
    return darlei_rates.brax_ppo(body(robot), steps=10_240)


def _on_mujoco(name: str, robot: str | None, *bindings: str) -> Row:
    side = Side(partial(lifetime, robot, *bindings))
    return Row("A lifetime", "mujoco", name, Reading(side), floor=Reading(side, FLOOR))


def _on_mjx(name: str, robot: str | None) -> Row:
    side = Side(partial(lifetime, robot, "Physics.backend = 'mjx'"))
    peer = Side(partial(brax, robot), environment=darlei_rates.OUR_COMPILER_OPTION)
    return Row("A lifetime", "mjx", name, Reading(side), peers={"Brax": Reading(peer)})


ROWS = [
    *(_on_mujoco(task, None, f"Task.name = {task!r}") for task in TASKS),
    _on_mujoco(
        "An arena", None, "Arena.radius = 2", "Lifetime.num_envs = 36", "PPO.minibatch_size = 288"
    ),
    *(_on_mujoco(robot, robot) for robot in ("Ant", "Humanoid")),
    _on_mjx("flat", None),
    _on_mjx("Ant", "Ant"),
]
