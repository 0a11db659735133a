"""DERL's test of a body: how well, and how soon, it learns tasks that it did not evolve for."""

import collections
import dataclasses
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, get_args

import numpy as np
from markupsafe import Markup
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from darlei.analysis.figures import WIDTH, legend_above, stills
from darlei.analysis.figures.learning import ReturnCurve
from darlei.analysis.render.motion import motion_of
from darlei.config import from_gin_with_tasks, in_force, to_gin
from darlei.learning.job import OK, Job, Result
from darlei.settings import TRIAL_SEEDS, DerlTaskName, Experiment, GameName, Stage, TaskName
from darlei.training.checks import resolve_defaults
from darlei.trials.batch import (
    check_succeeded,
    checked_seeds,
    columns_of,
    for_trials,
    open_batch,
    with_task,
)
from darlei.trials.entrants import Given, gallery, read_entrants
from lerl.common import files
from lerl.common.errors import InputError, suggestion
from lerl.common.files import user_path
from lerl.common.reporting import report as page
from lerl.common.reporting.figures import COLOURS, FigureSpec, Plot, colour, save_figures
from lerl.common.reporting.statistics import FEWEST_FOR_AN_INTERVAL, mean_with_interval
from lerl.common.reporting.tables import write_for_papers
from lerl.common.runs.outputs import Outputs
from lerl.common.settings import as_list, name_of
from lerl.common.workers.processes import exit_if_unguarded

_OUTPUTS = Outputs(
    "darlei transfer", "DARLEI: each body learns", ("transfer.csv", "scores.tex", "scores.md")
)
MARK_SHARE = 0.5
PROP_METRES, TRAVEL_METRES = 1.0, 5.0
_COLUMNS = 4


def transfer(
    bodies: Sequence[Given],
    out: str | Path,
    *,
    tasks: Sequence[str | Callable[[], Any]] = get_args(DerlTaskName),
    gin_files: Sequence[str | Path] = (),
    gin_bindings: Sequence[str] = (),
    seeds: Sequence[int] = TRIAL_SEEDS,
    founders: bool = False,
) -> Path:
    """Trains each body from scratch on each task. Writes `transfer.csv`, and returns its report.

    If some lifetimes fail, it writes those of the others, and then raises a `RunError`.
    Workers are spawned, so a script must call this under `if __name__ == "__main__":`.

    Args:
        bodies: Genotypes, MJCF files, folders of those, or runs, which stand for their champions.
        out: The folder for the results. A lifetime that it holds already is not done again.
        tasks: Values of `Task.name`, such as `'patrol'`, `'@my.Task'` or a subclass of `Rules`. By
            default DERL's eight.
        gin_files: The settings of the lifetimes and the workers. By default `transfer.gin`.
        gin_bindings: Strings such as `'Name.parameter=1'`, which win over the files.
        seeds: Each gives each body one lifetime on each task.
        founders: Whether each run also enters the founder that its champion descends from.
    """
    exit_if_unguarded()
    out, seeds = user_path(out), checked_seeds(seeds)
    _OUTPUTS.check(out)
    base, by_task = _read_settings(as_list(tasks), gin_files, gin_bindings)
    entrants = read_entrants(bodies, founders)
    if not (entrants and by_task):
        raise InputError("Give at least one body and one task.")

    # By task, so that a worker compiles each of them once.
    cells, jobs = list(itertools.product(by_task, entrants, seeds)), []
    for task, body, seed in cells:
        job = Job(0, seed, entrants[body], by_task[task].lifetime_config)
        no_learning = Stage(0, 0, 0, 0, base.lifetime.fitness_episodes)
        title = f"{body} on {task}, seed {seed}"
        jobs += [(f"{title}, untrained", dataclasses.replace(job, stage=no_learning)), (title, job)]
    chosen = [experiment.task for experiment in by_task.values()]
    with in_force(base):
        steps = len(cells) * base.lifetime.steps_taken
        with open_batch(base, out, len(cells), steps, chosen) as batch:
            results = batch.run(jobs)
        parts = zip(cells, jobs[1::2], results[::2], results[1::2], strict=True)
        trials = [Trial(body, task, job, *pair) for (task, body, _), (_, job), *pair in parts]
        titles = [title for title, _ in jobs]
        if not any(trial.has_succeeded for trial in trials):
            check_succeeded(titles, results, "so there is nothing to report")
        config = to_gin(base, [task.name for task in chosen])
        with _OUTPUTS.writing(out) as draft:
            report = out / write_transfer(trials, config, draft).name
    check_succeeded(titles, results, f"and {report} has the others")
    return report


def _read_settings(
    tasks: Sequence[Any], gin_files: Sequence[str | Path], gin_bindings: Sequence[str]
) -> tuple[Experiment, dict[str, Experiment]]:
    """Returns the settings that all tasks share, and each task's under its name."""
    references = [task for task in tasks if isinstance(task, str) and task.startswith("@")]
    files = as_list(gin_files) or ["gin_configs/darlei/transfer.gin"]
    given, found = from_gin_with_tasks(files, gin_bindings, references)
    base, own, by_task = for_trials(given), dict(zip(references, found, strict=True)), {}
    for task in tasks:
        name = task.removeprefix("@") if isinstance(task, str) else name_of(task)
        if name in by_task:
            raise InputError(f"--tasks has {name} twice. Give each task a name of its own.")
        experiment = with_task(base, task if callable(task) else own.get(task) or _checked(task))
        with in_force(experiment):
            by_task[name], _ = resolve_defaults(experiment)
    return base, by_task


def _checked(task: str) -> str:
    known = [name for name in get_args(TaskName) if name not in get_args(GameName)]
    if task in get_args(GameName):
        raise InputError(f"{task} is a game, which `darlei contest --game {task}` plays.")
    if task not in known:
        raise InputError(
            f"--tasks has {task!r}, which is none of {', '.join(known)}.{suggestion(task, known)}"
        )
    return task


class Trial(NamedTuple):
    """One body on one task with one seed, before and after learning."""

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
    """Returns the share of episodes that moved their prop, or else reached a goal or travelled."""
    episodes = result.episodes
    if "approach" in episodes:
        return float(np.mean(episodes["advance"] >= PROP_METRES))
    if "goal" in episodes:
        return float(np.mean(episodes["goal"] > 0))
    return float(np.mean(episodes["advance"] >= TRAVEL_METRES))


def write_transfer(trials: Sequence[Trial], config: str, out: Path) -> Path:
    """Writes the tables, the figures and the report, and returns the report's path."""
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
        gallery(entrants),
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
    """Makes a table of bodies by tasks.

    A page has more room for rows, so they go to the tasks if those outnumber the bodies.
    """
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
        fewer = f" ({len(trials)} of {seeds} seeds)" if len(trials) < seeds else ""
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
