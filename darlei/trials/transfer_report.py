"""The table, the figures and the report of `darlei transfer`."""

import collections
import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from markupsafe import Markup
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from darlei.analysis import stills
from darlei.analysis.figures import WIDTH, legend_above
from darlei.analysis.learning_speed import ReturnCurve
from darlei.analysis.motion import motion_of
from darlei.learning.job import OK, Job, Result
from darlei.trials.batch import columns_of
from darlei.trials.portraits import portraits
from lerl.common import files
from lerl.common.reporting import report as page
from lerl.common.reporting.figures import COLOURS, FigureSpec, Plot, colour, save_figures
from lerl.common.reporting.statistics import FEWEST_FOR_AN_INTERVAL, mean_with_interval
from lerl.common.reporting.tables import write_for_papers

MARK_SHARE = 0.5
PROP_METRES, TRAVEL_METRES = 1.0, 5.0
_COLUMNS = 4


class Trial(NamedTuple):
    body: str
    task: str
    job: Job
    untrained: Result
    trained: Result

    @property
    def has_succeeded(self) -> bool:
        return self.untrained.status == self.trained.status == OK

    @property
    def curve(self) -> ReturnCurve:
        return ReturnCurve.of(columns_of(self.trained), self.job.settings.task.episode_steps)

    @property
    def score(self) -> float:
        return self.trained.measures.episode_return or 0.0


Grid = Mapping[str, Mapping[str, Sequence[Trial]]]  # By task and body, with a trial for each seed.


def success_rate(result: Result) -> float:
    """The share of episodes that moved their prop, or else reached a goal, or else travelled."""
    episodes = result.episodes
    if "approach" in episodes:
        return float(np.mean(episodes["advance"] >= PROP_METRES))
    if "goal" in episodes:
        return float(np.mean(episodes["goal"] > 0))
    return float(np.mean(episodes["advance"] >= TRAVEL_METRES))


def write_transfer(trials: Sequence[Trial], config: str, out: Path) -> Path:
    entrants = {trial.body: trial.job.genotype for trial in trials}
    failures = sum(not trial.has_succeeded for trial in trials)
    trials = [trial for trial in trials if trial.has_succeeded]
    grid: dict[str, Any] = collections.defaultdict(lambda: collections.defaultdict(list))
    for trial in trials:
        grid[trial.task][trial.body].append(trial)
    marks = {task: _mark(bodies) for task, bodies in grid.items()}
    files.write_csv(out / "transfer.csv", [_row(trial, marks[trial.task]) for trial in trials])

    def table(cell: Callable[[Sequence[Trial]], Any]) -> tuple[list[str], list[list[Any]]]:
        rows = [
            [body, *(cell(tried[body]) if body in tried else "failed" for tried in grid.values())]
            for body in entrants
        ]
        return ["Body", *grid], rows

    def steps_to_mark(seeds: Sequence[Trial]) -> str:
        steps = np.median([trial.curve.steps_to(marks[trial.task]) for trial in seeds])
        return f"{steps:,.0f}" if math.isfinite(steps) else "not reached"

    seeds = len({trial.job.seed for trial in trials})
    over = f"{seeds} seeds" if seeds > 1 else "the episodes of one lifetime, and so omit its luck"
    scores = f"The mean return after learning. Student's 95% intervals are over {over}."
    score = partial(_score, seeds=seeds)
    write_for_papers(out / "scores", *table(score), text_columns=1, notes=[scores])
    header, needed = table(steps_to_mark)
    figures = save_figures(_figures(grid, marks), out)
    sections = [
        portraits(entrants),
        page.Section("Scores", scores, _upright_table(*table(score))),
        page.Section(
            "Episodes that do the job",
            f"That is to move the box or the ball {PROP_METRES:g} m toward its goal, or else to "
            f"reach a goal, or in a task that has neither to end {TRAVEL_METRES:g} m farther on.",
            _upright_table(*table(lambda seeds: f"{_mean(success_rate, seeds):.0%}")),
        ),
        figures["learning_curves"],
        page.Section(
            "Steps to the mark",
            "The median over the seeds. The mark is half of the highest return that a body's mean "
            "learning curve ends with.",
            _upright_table(header, [["The mark", *marks.values()], *needed]),
        ),
        page.Section(
            "Before learning",
            "The mean return of a new network. Falling toward a goal earns a little.",
            _upright_table(*table(lambda seeds: np.mean([_untrained(trial) for trial in seeds]))),
        ),
        figures["stills"],
        page.Section(
            "Settings", "Task.name was each of its list in turn.", page.listing("Gin", config)
        ),
    ]
    facts = {"Bodies": len(entrants), "Tasks": len(grid), "Seeds": seeds}
    facts |= {"Steps of a lifetime": trials[0].trained.steps}
    facts |= {"Episodes after each": len(trials[0].trained.episodes["advance"])}
    if failures:
        facts["Failed, and left out"] = failures
    subtitle = "DARLEI: each body learns each task from scratch."
    return page.write_report(out, "Transfer", subtitle, facts, sections)


def _upright_table(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> Markup:
    """A page has more room for rows, so they go to the tasks if those outnumber the bodies."""
    if len(header) - 1 <= len(rows):
        return page.table(header, rows)
    names, *by_task = zip(header, *rows, strict=True)
    return page.table(["Task", *names[1:]], by_task)


def _row(trial: Trial, mark: float) -> dict[str, Any]:
    steps = trial.curve.steps_to(mark)
    return {
        "body": trial.body,
        "task": trial.task,
        "seed": trial.job.seed,
        "steps": trial.trained.steps,
        "score": trial.score,
        "untrained_score": _untrained(trial),
        "success_rate": success_rate(trial.trained),
        "distance": trial.trained.measures.distance,
        "mark": mark,
        "steps_to_mark": int(steps) if math.isfinite(steps) else None,
        "seconds": round(trial.trained.seconds, 1),
    }


def _untrained(trial: Trial) -> float:
    return trial.untrained.measures.episode_return or 0.0


def _mean(measure: Callable[[Result], float], seeds: Sequence[Trial]) -> float:
    return float(np.mean([measure(trial.trained) for trial in seeds]))


def _score(trials: Sequence[Trial], seeds: int) -> str:
    if seeds > 1:
        fewer = f" ({len(trials)} of {seeds} seeds)" * (len(trials) < seeds)
        return f"{mean_with_interval([trial.score for trial in trials])}{fewer}"
    terms = [term for name, term in trials[0].trained.episodes.items() if name != "advance"]
    return str(mean_with_interval(np.sum(terms, axis=0)))


def _mark(bodies: Mapping[str, Sequence[Trial]]) -> float:
    ends = [np.mean([trial.curve.returns[-1] for trial in seeds]) for seeds in bodies.values()]
    return MARK_SHARE * float(max(ends))


def _figures(grid: Grid, marks: Mapping[str, float]) -> list[FigureSpec]:
    return [
        FigureSpec(
            "learning_curves",
            "Learning curves",
            "The return while learning, when actions are noisy: the reward per step, times the "
            "length that the rate of endings implies. A line is the mean over the seeds, and a "
            "band their range. The dashes are the mark.",
            partial(_learning_curves, grid, marks),
        ),
        FigureSpec(
            "stills",
            "The best on each task",
            "From the middle of a typical episode. A green pole is a goal.",
            partial(_stills, grid),
        ),
    ]


def _learning_curves(grid: Grid, marks: Mapping[str, float]) -> Plot:
    rows, columns = math.ceil(len(grid) / _COLUMNS), min(len(grid), _COLUMNS)
    figure, numbers = Figure(figsize=(WIDTH, 0.8 + 2.4 * rows)), []
    names = list(dict.fromkeys(body for bodies in grid.values() for body in bodies))
    for place, (task, bodies) in enumerate(grid.items()):
        axes = figure.add_subplot(rows, columns, place + 1)
        for body, seeds in bodies.items():
            index = names.index(body)
            steps, returns = seeds[0].curve.steps, np.array([one.curve.returns for one in seeds])
            style = ("-", "-.", ":")[index // len(COLOURS) % 3]
            axes.plot(steps, returns.mean(axis=0), style, color=colour(index), label=body)
            if len(seeds) >= FEWEST_FOR_AN_INTERVAL:
                band = returns.min(axis=0), returns.max(axis=0)
                axes.fill_between(steps, *band, color=colour(index), alpha=0.15, lw=0)
            numbers += [
                {"body": body, "task": task, "seed": one.job.seed, "steps": at, "return": value}
                for one, values in zip(seeds, returns, strict=True)
                for at, value in zip(steps, values, strict=True)
            ]
        axes.axhline(marks[task], color="black", lw=0.8, ls="--")
        axes.set_title(task, fontsize=10)
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    figure.supxlabel("Steps of learning", fontsize=10)
    figure.supylabel("Return", fontsize=10)
    shown = "The range over the seeds" if any(axes.collections for axes in figure.axes) else None
    legend_above(figure, max(figure.axes, key=lambda axes: len(axes.lines)), 3, band=shown)
    return Plot(figure, numbers)


def _stills(grid: Grid) -> Plot:
    shown, numbers = [], []
    for task, bodies in grid.items():
        best = max((one for seeds in bodies.values() for one in seeds), key=lambda one: one.score)
        assert best.trained.walk is not None
        motion = motion_of(best.job, best.trained.walk, best.trained.scene)
        shown.append((f"{task}\n{best.body}", motion, len(motion.ends) // 2))
        numbers.append({"task": task, "body": best.body, "seed": best.job.seed})
    return Plot(stills.sheet(shown), numbers)
