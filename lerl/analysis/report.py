"""`report.html` for one run."""

import dataclasses
import datetime
import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from lerl.analysis import run_figures
from lerl.analysis.validation import read_run
from lerl.common.reporting import report
from lerl.common.reporting.figures import FigureSpec, save_figures
from lerl.common.runs.outputs import output_folder, writing_report
from lerl.common.user_files import read_text
from lerl.records import PLAYING, Run


def write_report(path: str | Path, *, out: str | Path | None = None) -> Path:
    """Writes `report.html` and `figures/` for the run at `path`, and returns the report's path.

    They go into the run, or else to the folder `out`.
    """
    run = read_run(path)
    out = output_folder(run.directory.path, out)
    with writing_report(run.directory.path, out) as draft:
        return out / _write(dataclasses.replace(run, out=out), draft).name


def _write(run: Run, out: Path) -> Path:
    description, folder = run.description, run.directory.path
    sections = [report.Section("No results", "No iteration has finished.")]
    if run.num_iterations:
        sections = [*save_figures(_figures(run), out).values(), _members(run)]
    if run.evaluation is not None and (folder / PLAYING).exists():
        caption = "The start of its first evaluation episode."
        video = report.video((folder / PLAYING).read_bytes())
        sections.insert(0, report.Section("The champion playing", caption, video))
    if run.lack_of_updates:
        sections.insert(0, report.Section("Nothing was learned", run.lack_of_updates))
    if "error" in description:
        sections.insert(0, report.Section("The run failed", description["error"]))
    sections.append(
        report.Section(
            "Settings",
            "Every value in force. Given back as --gin_files, they repeat the run.",
            report.listing("config.gin", read_text(folder / "config.gin")),
        )
    )
    cycle = description["cycle"]
    every = "iteration" if cycle == 1 else f"{cycle} iterations"
    apart = "halved until one is left" if run.is_search else "without evolution"
    subtitle = (
        f"LERL: {run.num_members} {description['agent']} agent{'s' * (run.num_members > 1)} on "
        f"{description['environment']}, {f'evolving every {every}' if cycle else apart}."
    )
    return report.write_report(out, run.directory.name, subtitle, _facts(run), sections)


def _facts(run: Run) -> dict[str, Any]:
    description, metrics = run.description, run.metrics
    facts = {"Status": description["status"], "Iterations": run.num_iterations}
    playoff = run.playoff or run.standing
    if run.num_iterations and run.champion is not None:
        is_open = run.awaits_playoff and not playoff and run.num_members > 1
        facts["Best training return" if is_open else "Champion"] = f"member {run.champion}"
        if np.isfinite(last := run.latest_returns[-1, run.champion]):
            facts["Its last training return"] = last
    if playoff:
        facts["Chosen by"] = f"a play-off of {playoff['episodes']} episodes each"
        facts["Play-off steps, all members"] = playoff["steps"]
    if run.evaluation is not None:
        episodes = len(run.evaluation.returns)
        facts[f"On {episodes} evaluation episodes, with a 95% interval"] = str(
            run.evaluation.estimate
        )
    return facts | {
        "Evolutions": len(run.evolutions),
        "Training steps, all members": int(metrics["steps"].sum()),
        "Time": str(datetime.timedelta(seconds=round(metrics["seconds"][:, 0].sum()))),
        "Seed": str(description["seed"]),
        "Device": description["device"],
    }


def _figures(run: Run) -> Iterator[FigureSpec]:
    def curves(column: str, title: str, caption: str, label: str) -> FigureSpec:
        draw = functools.partial(run_figures.member_curves, run, column, label)
        return FigureSpec(column, title, caption, draw)

    for column, phase in (("train_return", "training"), ("eval_return", "evaluation")):
        if np.isfinite(run.metrics[column]).any():
            caption = (
                f"Each member's mean return over the {phase} episodes that ended in an iteration."
            )
            if run.evolutions:
                caption += " A child takes over the curve of the member that it replaces."
            yield curves(column, f"{phase.title()} return", caption, f"{phase.title()} return")
    if "held_out_loss" in run.metrics:
        caption = "Each member's TD loss on the episodes that none learns from. Lower is better."
        yield curves("held_out_loss", "Held-out loss", caption, "Held-out TD loss")
    evolved = run.description.get("hyperparameters") or {}
    if evolved and evolved.keys() <= run.metrics.keys():
        caption = (
            "A child inherits these from its parent, or from its thinking parent, and then changes "
            "them a little. The bold line follows the champion's ancestors back to a founder."
            if run.evolutions
            else "Each member keeps those that it was founded with. The champion's are in bold."
        )
        draw = functools.partial(run_figures.hyperparameters, run)
        yield FigureSpec("hyperparameters", "Hyperparameters", caption, draw)
    if "learning_rate" in run.metrics and "learning_rate" not in evolved:
        caption = "A child inherits its learning rate with its weights. Any annealing comes on top."
        yield curves("learning_rate", "Learning rates", caption, "Learning rate")
    if run.evolutions:
        crossover = (
            "the mean of all the elite"
            if run.averages
            else "a crossover of one's perception and another's thinking"
        )
        first = run.evolutions[0]
        survivors = (
            "the elite become their own mean, and the general stay"
            if first["parents"][first["roles"].index("elite")]
            else "the elite and the general stay"
        )
        caption = (
            f"At each evolution {survivors}. The others are replaced by a mutant of one elite, "
            f"or by {crossover}."
        )
        if run.description.get("settings", {}).get("Evolution.average_all") == "True":
            caption += " Before that, all members' weights become their mean, which is not drawn."
        descent = functools.partial(run_figures.descent, run)
        yield FigureSpec("descent", "Who descends from whom", caption, descent)
        caption = (
            "The lineage value φ remembers a member's past ranks, and its parents'. Selection "
            "blends it with the present score."
        )
        yield curves("lineage", "Lineage", caption, "Lineage value φ")


def _members(run: Run) -> report.Section:
    origins = ["founder"] * run.num_members
    for evolution in run.evolutions:
        # The last evolution of an unfinished run may have no trained children yet.
        if evolution["iteration"] + 1 == run.num_iterations:
            continue
        for member, parents in enumerate(evolution["parents"]):
            if parents:
                role = evolution["roles"][member]
                origins[member] = (
                    f"{'mean' if role == 'elite' else role} of {' and '.join(map(str, parents))}, "
                    f"after iteration {evolution['iteration']}"
                )
    for member, iterations in enumerate((run.metrics["steps"] > 0).sum(axis=0)):
        if iterations < run.num_iterations:
            origins[member] += f", dropped after iteration {iterations - 1}"
    columns = {
        "Training return": "train_return",
        "Evaluation return": "eval_return",
        "Loss": "loss",
        "ε": "epsilon",
        "Learning rate": "learning_rate",
        "Lineage": "lineage",
    }
    shown = {
        title: run.metrics[column][-1]
        for title, column in columns.items()
        if column in run.metrics and np.isfinite(run.metrics[column][-1]).any()
    }
    if run.playoff:
        shown["Play-off return"] = np.array(run.playoff["returns"], float)
    return report.Section(
        "Members",
        "In the last finished iteration. The best of several returns is high partly by chance.",
        report.table(
            ["Member", "Origin", *shown],
            zip(range(run.num_members), origins, *shown.values(), strict=True),
        ),
    )
