"""Writes `report.html` for one run, and draws its figures."""

import dataclasses
import datetime
import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter, MaxNLocator

from lerl.common.errors import in_one_line
from lerl.common.files import read_text
from lerl.common.reporting import report
from lerl.common.reporting.figures import COLOURS, FigureSpec, Plot, colour, save_figures
from lerl.common.reporting.statistics import mean_with_interval
from lerl.common.runs.outputs import output_folder, writing_report
from lerl.common.terminal import say
from lerl.evolution.hyperparameters import is_logarithmic
from lerl.records import PLAYING, Run, read_run

_MOST_INFOS = 12
_ROLE_STYLES = {
    "elite": ("*", COLOURS[1], 130),
    "general": ("o", COLOURS[7], 30),
    "mutant": ("D", COLOURS[0], 40),
    "crossover": ("X", COLOURS[3], 65),
}
_PARENT_STYLES = {
    "mutation": ("-", "mutant"),
    "perception": ("--", "crossover"),
    "thinking": ("-", "crossover"),
    "share of the mean": ("-", "crossover"),
}


def write_report(path: str | Path, *, out: str | Path | None = None) -> Path:
    """Writes `report.html` and `figures/` for the run at `path`, and returns the report's path.

    They go into the run, or else to the folder `out`. If the run was stopped, its champion is first
    chosen and scored by play. A run that is still going is only read.
    """
    run = read_run(path)
    folder = output_folder(run.directory.path, out)
    run = dataclasses.replace(run, out=folder)
    if _lacks_its_score(run) and not run.directory.is_being_trained():
        from lerl.analysis.scoring import score_stopped_run  # Dopamine takes seconds to load.

        try:
            score_stopped_run(run)
        except Exception as error:  # The run's parts are anyone's code, and may be absent.
            say(f"The report has no score. {in_one_line(error)}")
    return refresh_report(path, out)


def refresh_report(path: str | Path, out: str | Path | None = None) -> Path:
    """Writes the report from what is stored, and plays no episode."""
    run = read_run(path)
    folder = output_folder(run.directory.path, out)
    with writing_report(run.directory.path, folder) as draft:
        return folder / _write(dataclasses.replace(run, out=folder), draft).name


def _lacks_its_score(run: Run) -> bool:
    """Says whether an unfinished run has weights and an environment, but no champion's score."""
    description = run.description
    if description["status"] == "finished" or not description.get("is_playable", True):
        return False
    if description["champion"] is None or not run.num_iterations:
        return False
    return run.evaluation is None or (run.awaits_playoff and run.standing is None)


def _write(run: Run, out: Path) -> Path:
    description, folder = run.description, run.directory.path
    sections = [report.Section("No results", "No iteration has finished.")]
    if run.num_iterations:
        sections = [*save_figures(_figures(run), out).values(), _members(run)]
    if run.evaluation is not None and (playing := run.find(PLAYING)):
        caption = "The start of its first evaluation episode."
        video = report.video(playing.read_bytes())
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
    agents = "agents" if run.num_members > 1 else "agent"
    subtitle = (
        f"LERL: {run.num_members} {description['agent']} {agents} on "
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
    if chance := run.random_returns:
        facts[f"Random play, on {len(chance)} episodes"] = str(mean_with_interval(chance))
    for name in description.get("hyperparameters") or ():
        if name in metrics and run.num_iterations and run.champion is not None:
            facts[f"The champion's {name}"] = f"{metrics[name][-1, run.champion]:.3g}"
    return facts | {
        "Evolutions": len(run.evolutions),
        "Training steps, all members": int(metrics["steps"].sum()),
        "Time": str(datetime.timedelta(seconds=round(metrics["seconds"][:, 0].sum()))),
        "Seed": str(description["seed"]),
        "Device": description["device"],
    }


def _figures(run: Run) -> Iterator[FigureSpec]:
    def curves(column: str, title: str, caption: str, label: str) -> FigureSpec:
        draw = functools.partial(member_curves, run, column, label)
        return FigureSpec(column, title, caption, draw)

    for column, phase in (("train_return", "training"), ("eval_return", "evaluation")):
        if np.isfinite(run.metrics[column]).any():
            caption = (
                f"Each member's mean return over the {phase} episodes that ended in an iteration."
            )
            if run.evolutions:
                caption += " A child takes over the curve of the member that it replaces."
            yield curves(column, f"{phase.title()} return", caption, f"{phase.title()} return")
    if infos := run.infos:
        caption = "Each member's mean over the last info of the training episodes that ended."
        if len(infos) > _MOST_INFOS:
            caption += f" infos.csv has {len(infos) - _MOST_INFOS} more."
        draw = functools.partial(info_curves, run, dict(list(infos.items())[:_MOST_INFOS]))
        yield FigureSpec("infos", "What the episodes ended with", caption, draw)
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
        draw = functools.partial(hyperparameters, run)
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
        draw = functools.partial(descent, run)
        yield FigureSpec("descent", "Who descends from whom", caption, draw)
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


def member_curves(run: Run, column: str, label: str) -> Plot:
    """Draws one of the metrics for every member, with a line wherever an evolution came."""
    figure = Figure()
    axes = figure.subplots()
    values = run.metrics[column]
    _draw_members(
        axes, values, "steps-mid" if column in ("lineage", "learning_rate") else "default"
    )
    if len(run.evolutions) <= 40:
        for number, evolution in enumerate(run.evolutions):
            name = None if number else "evolution"
            axes.axvline(
                evolution["iteration"] + 0.5, color="0.6", linestyle=":", linewidth=1, label=name
            )
    axes.set_ylabel(label)
    if column == "learning_rate":
        _use_log_scale(axes)
    axes.grid(axis="x", visible=False)
    _label_iterations(axes, run)
    if run.num_members <= len(COLOURS):
        figure.legend(loc="outside right upper")
    numbers = [
        {"iteration": iteration, "member": member, column: value}
        for (iteration, member), value in np.ndenumerate(values)
    ]
    return Plot(figure, numbers)


def _draw_members(axes: Axes, values: np.ndarray, style: str = "default") -> None:
    is_crowded = values.shape[1] > len(COLOURS)
    for member, curve in enumerate(values.T):
        (known,) = np.nonzero(np.isfinite(curve))
        axes.plot(
            known,
            curve[known],
            color=colour(0 if is_crowded else member),
            alpha=0.3 if is_crowded else 0.9,
            linewidth=1.3,
            marker="." if len(known) < 15 else "",
            drawstyle=style,
            label=f"member {member}",
        )


def info_curves(run: Run, infos: dict[str, np.ndarray]) -> Plot:
    """Draws a panel for each of the numbers that episodes ended with."""
    columns = min(len(infos), 2)
    rows = -(-len(infos) // columns)
    figure = Figure(figsize=(8, 1 + 2 * rows))
    for place, (name, values) in enumerate(infos.items(), start=1):
        axes = figure.add_subplot(rows, columns, place)
        _draw_members(axes, values)
        axes.set_title(name if len(name) < 40 else f"{name[:36]}...")
        axes.grid(axis="x", visible=False)
        _label_iterations(axes, run)
    if run.num_members <= len(COLOURS):
        figure.legend(*axes.get_legend_handles_labels(), loc="outside right upper")
    numbers = [
        {"iteration": at, "member": member} | {name: infos[name][at, member] for name in infos}
        for at, member in np.ndindex(run.num_iterations, run.num_members)
    ]
    return Plot(figure, numbers)


def hyperparameters(run: Run) -> Plot:
    """Draws each evolving hyperparameter, for every member and for the champion's ancestors."""
    ranges, iterations = run.description["hyperparameters"], np.arange(run.num_iterations)
    figure, ancestors = Figure(figsize=(8, 1 + 1.8 * len(ranges))), run.champions_ancestors
    panels = figure.subplots(len(ranges), sharex=True, squeeze=False)[:, 0]
    inherited = {name: run.metrics[name][iterations, ancestors] for name in ranges}
    is_dropped = run.is_search & (run.metrics["steps"] == 0)
    for axes, (name, ends) in zip(panels, ranges.items(), strict=True):
        values = np.where(is_dropped, np.nan, run.metrics[name])
        others = axes.plot(values, color="0.75", linewidth=1, drawstyle="steps-mid")
        own = axes.plot(
            inherited[name], color=colour(0), linewidth=2.2, drawstyle="steps-mid", marker="."
        )
        if is_logarithmic(*ends):
            _use_log_scale(axes)
        for end in ends:
            limit = axes.axhline(end, color="0.5", linestyle=":", linewidth=1)
        axes.set_ylabel(name)
        axes.grid(visible=False)
    _label_iterations(panels[-1], run)
    labels = ["champion's ancestry", "members", "range"]
    figure.legend([own[0], others[0], limit], labels, loc="outside right upper")
    numbers = [
        {"iteration": at, "ancestor": ancestors[at]}
        | {name: inherited[name][at] for name in ranges}
        for at in iterations
    ]
    return Plot(figure, numbers)


def _use_log_scale(axes: Axes) -> None:
    axes.set_yscale("log")
    # Matplotlib's own labels are mathematics, which our figures show as text.
    axes.yaxis.set_major_formatter(LogFormatter())
    axes.yaxis.set_minor_formatter(LogFormatter(minor_thresholds=(2, 0.5)))


def descent(run: Run) -> Plot:
    """Draws a row for each member. A line that ends was replaced, and a slanted one is a birth."""
    size, last = run.num_members, run.num_iterations - 1
    figure = Figure(figsize=(8, min(2.2 + 0.3 * size, 12)))
    axes = figure.subplots()
    born = np.full(size, -0.5)
    lives, numbers = [], []
    births: dict[str, list[Any]] = {share: [] for share in _PARENT_STYLES}
    marks: dict[str, list[tuple[float, int]]] = {role: [] for role in _ROLE_STYLES}
    for evolution in run.evolutions:
        moment = evolution["iteration"] + 0.5
        gap = 0.35 * min(run.description["cycle"], max(last - evolution["iteration"], 1))
        for member, role in enumerate(evolution["roles"]):
            parents = evolution["parents"][member]
            for share, parent in zip(_shares(run, role), parents, strict=False):
                births[share].append([(moment, parent), (moment + gap, member)])
            if parents:
                lives.append([(born[member], member), (moment, member)])
                born[member] = moment + gap
            marks[role].append((born[member] if parents else moment, member))
            row = {"iteration": evolution["iteration"], "member": member, "role": role}
            numbers.append(row | {"parents": " ".join(map(str, parents))})
    lives += [[(start, row), (max(start, last + 0.5), row)] for row, start in enumerate(born)]

    scale = min(1, 12 / max(len(run.evolutions), size))
    axes.add_collection(LineCollection(lives, colors="0.75", linewidths=1 + 2 * scale))
    for share, (style, role) in _PARENT_STYLES.items():
        if births[share]:
            lines = LineCollection(births[share], linestyles=style, linewidths=scale, label=share)
            lines.set_color(_ROLE_STYLES[role][1])
            axes.add_collection(lines)
    for role, (marker, shade, area) in _ROLE_STYLES.items():
        if marks[role]:
            x, y = zip(*marks[role], strict=True)
            axes.scatter(x, y, s=area * scale, marker=marker, color=shade, label=role, zorder=3)
    axes.set(ylabel="Member", ylim=(size - 0.5, -0.5))
    axes.yaxis.set_major_locator(MaxNLocator(nbins=20, integer=True))
    axes.grid(visible=False)
    _label_iterations(axes, run)
    axes.set_xlim(right=max(last + 0.5, born.max()) + 0.03 * run.num_iterations)
    # The key keeps its full size, however many evolutions have made the marks shrink.
    for line in figure.legend(loc="outside right upper", markerscale=scale**-0.5).get_lines():
        line.set_linewidth(1)
    return Plot(figure, numbers)


def _shares(run: Run, role: str) -> list[str]:
    """Names what each of a child's parents gave it."""
    if role == "mutant":
        return ["mutation"]
    return ["share of the mean"] * run.num_members if run.averages else ["perception", "thinking"]


def _label_iterations(axes: Axes, run: Run) -> None:
    axes.set(xlabel="Iteration", xlim=(-0.5, run.num_iterations - 0.5))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
