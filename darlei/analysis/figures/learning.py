"""How fast bodies learn, and whether later generations learn faster: DERL's Baldwin effect."""

import collections
import math
from collections.abc import Mapping
from typing import NamedTuple

import matplotlib as mpl
import numpy as np
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, PercentFormatter

from darlei.analysis.figures import BLUE, GREY, RED, WIDTH, spread, whole_ticks
from darlei.analysis.history import History
from darlei.analysis.trends import thinned
from darlei.run_files import body_files, naming
from lerl.common.reporting.figures import Plot

FOUNDERS_QUANTILE = 0.75  # DERL's.
_POINTS = 16
_MOST_GENERATIONS, _MOST_OF_A_GENERATION = 12, 50  # Each curve is a file to read.


class ReturnCurve(NamedTuple):
    """An episode's expected return, in equal parts of a lifetime that end at `steps`."""

    steps: np.ndarray
    returns: np.ndarray

    @classmethod
    def of(cls, curve: Mapping[str, np.ndarray], episode_steps: int) -> "ReturnCurve":
        """Estimates the return as the reward per step times the length that terminations imply.

        The episodes that happened to end would mislead, since all the long ones time out together.
        """
        rewards = curve["step_reward"]
        columns = np.stack([rewards, curve["termination_rate"]])
        parts = np.array_split(np.arange(len(rewards)), min(_POINTS, len(rewards)))
        reward, hazard = np.transpose([columns[:, part].mean(axis=1) for part in parts])
        hazard = hazard.clip(1e-9, 1 - 1e-9)
        length = -np.expm1(episode_steps * np.log1p(-hazard)) / hazard
        return cls(curve["steps"][[part[-1] for part in parts]].astype(int), reward * length)

    def steps_to(self, mark: float) -> float:
        """Returns the steps after which the return first reaches `mark`, or infinity."""
        return float(np.min(self.steps[self.returns >= mark].astype(float), initial=math.inf))


def baldwin_effect(history: History) -> Plot:
    """Draws how soon each generation's bodies reach a mark.

    With racing, it shows the first stage, which is an age that all bodies have.
    """
    generations = collections.defaultdict(list)
    for id in history.fitness:
        generations[history.records[id].generation].append(id)
    shown = dict.fromkeys([*thinned(sorted(generations), _MOST_GENERATIONS), max(generations)])
    curves = {
        each: {id: _curve(history, id) for id in thinned(generations[each], _MOST_OF_A_GENERATION)}
        for each in shown
    }
    first = next(iter(curves.values())).values()
    mark = float(np.quantile([curve.returns[-1] for curve in first], FOUNDERS_QUANTILE))

    figure = Figure(figsize=(WIDTH, 3.8))
    learning, needed, reaching = figure.subplots(1, 3, width_ratios=(4, 3, 3))
    shades = ScalarMappable(Normalize(0, max(*curves, 1)), mpl.colormaps["viridis"])
    numbers, medians, shares = [], [], []
    for number, bodies in curves.items():
        longest = max(bodies.values(), key=lambda curve: curve.steps[-1]).steps
        mean = np.mean([np.interp(longest, *curve) for curve in bodies.values()], axis=0)
        learning.plot(longest, mean, color=shades.to_rgba(np.array(number)))
        steps = np.array([curve.steps_to(mark) for curve in bodies.values()])
        needed.scatter(number + spread(bodies), steps, 14, GREY, lw=0)
        medians.append(np.median(steps))
        shares.append(np.isfinite(steps).mean())
        numbers += [
            {"id": id, "generation": number, "mark": mark, "steps_to_mark": each}
            for id, each in zip(bodies, steps, strict=True)
        ]
    learning.axhline(mark, color=RED, lw=1, ls="--")
    learning.set(xlabel="Steps of learning", ylabel="Mean return")
    learning.xaxis.set_major_formatter(EngFormatter(sep=""))
    whole_ticks(figure.colorbar(shades, ax=learning, label="Generation", pad=0.02).ax.yaxis)
    needed.plot(list(curves), medians, "D-", color=BLUE, markersize=4)
    needed.set(ylabel="Steps to the mark", ylim=(0, None))
    needed.yaxis.set_major_formatter(EngFormatter(sep=""))
    reaching.plot(list(curves), shares, "D-", color=BLUE, markersize=4)
    reaching.set(ylabel="Bodies that reach the mark", ylim=(-0.03, 1.03))
    reaching.yaxis.set_major_formatter(PercentFormatter(1))
    for axes in (needed, reaching):
        axes.set(xlabel="Generation", xlim=(-0.5, max(curves) + 0.5))
        whole_ticks(axes.xaxis)
    return Plot(figure, numbers)


def _curve(history: History, id: int) -> ReturnCurve:
    table, episode_steps = history.curve(id), history.experiment.task.episode_steps
    with naming(body_files(history.run.path, id).curve, "a learning curve"):
        is_first_stage = table["steps"] <= history.first_lines[id].steps
        table = {name: column[is_first_stage] for name, column in table.items()}
        return ReturnCurve.of(table, episode_steps)
