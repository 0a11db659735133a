"""What makes whole runs quick: one set of shapes, no worker processes and no painted figures."""

import contextlib

import pytest

from darlei.analysis import report
from darlei.training import driver

DEMO = "gin_configs/darlei/demo.gin"
# A program that calls MuJoCo is never cached, so every run that can shares these shapes.
SHAPES = ("Lifetime.num_envs=8", "Task.episode_steps=60")


@contextlib.contextmanager
def in_process():
    """Runs lifetimes here, and plays a score's episodes with the program that trained them."""

    def open_workers(settings, count, shared):
        return contextlib.nullcontext(driver.InProcess(count))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(driver, "open_workers", open_workers)
        patch.setattr("darlei.analysis.scoring.EPISODES_AT_ONCE", 8)
        yield


@contextlib.contextmanager
def only_figures(*names):
    """Leaves all other figures out of a run's report."""
    every_figure = report._figures
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            report, "_figures", lambda *given: [f for f in every_figure(*given) if f.name in names]
        )
        yield


@contextlib.contextmanager
def blank_figures():
    """Makes each figure and its numbers, but paints none, which would be most of the time."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: None)
        patch.setattr("lerl.common.reporting.figures._make_legible", lambda _: None)
        yield
