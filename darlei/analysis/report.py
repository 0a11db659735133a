"""Writes a run's `report.html` and `figures/`."""

import collections
import dataclasses
import statistics
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from darlei.analysis import design, interactive, robustness, trends
from darlei.analysis.figures import BLUE, TITLES, archive, front, overview, paper, stills
from darlei.analysis.figures.conditions import diversity_figures
from darlei.analysis.figures.learning import baldwin_effect
from darlei.analysis.history import History
from darlei.analysis.render.motion import Motion
from darlei.analysis.scoring import score
from darlei.records import LifetimeRecord
from darlei.settings import Tournament
from lerl.common import files
from lerl.common.errors import InputError
from lerl.common.reporting import report as page
from lerl.common.reporting.figures import FigureSpec, save_figures
from lerl.common.reporting.statistics import mean_with_interval
from lerl.common.reporting.tables import shown_table
from lerl.common.runs.outputs import output_folder, writing_report
from lerl.common.settings import name_of
from lerl.common.terminal import say

_BALDWIN_CAPTION = (
    "That would be the Baldwin effect. The dashed mark is the return that the best quarter of the "
    "founders end with. A dot is a body that reached it, and the line is the median, where at "
    "least half did. Returns are estimated during learning, when actions are noisy."
)
_OPERATOR_COLUMNS = {
    "name": "Mutation",
    "count": "Children",
    "fitter": "Fitter than the parent",
    "stopped": "Stopped early",
    "stillborn": "Stillborn",
    "failed": "Failed",
    "mean": "Mean change",
}
_INHERITED = " These children inherit a policy, so what they gain is not their bodies' alone."
_OTHER_OPPONENTS = (
    " Each generation meets other opponents, so fitness cannot show progress. "
    "`darlei contest --hall_of_fame` does."
)


def write_report(run: str | Path, *, out: str | Path | None = None) -> Path:
    """Writes `report.html` and `figures/` for a `run`, and returns the report's path.

    They go into the run, or else to the folder `out`. If the champion has yet to be chosen or
    scored, as in a run that has not finished, that is done first.
    """
    folder = History.read(run).run.path
    elsewhere = output_folder(folder, out)
    try:
        score(folder, None if out is None else elsewhere)
    except InputError as error:  # The rest of a report needs neither policies nor a user's code.
        say(f"The report has no score. {error}")
    return refresh_report(folder, out)


def refresh_report(run: str | Path, out: str | Path | None = None) -> Path:
    """Writes the report from what is stored, and plays no episode."""
    history = History.read(run)
    out = output_folder(history.run.path, out)
    with writing_report(history.run.path, out) as draft:
        return out / _write(dataclasses.replace(history, out=out), draft).name


def _write(history: History, out: Path) -> Path:
    folder = history.run.path
    sections = [page.Section("No results yet", "No lifetime has finished.")]
    with history.selection_in_force():
        facts = _facts(history)
        if history.records:
            sections = _results(history, out)
    config = page.listing("config.gin", "\n".join(files.whole_lines(folder / "config.gin")))
    sections.append(page.Section("Settings", "Give these back as a Gin file to run again.", config))
    subtitle = "DARLEI: bodies evolve, and each learns to move within its lifetime."
    return page.write_report(out, history.run.name, subtitle, facts, sections)


def _facts(history: History) -> dict[str, Any]:
    description, records = history.run.describe(), history.records.values()
    facts = {
        "Status": description.get("status"),
        "Lifetimes": f"{len(records)} of {description.get('num_lifetimes')}",
        "Steps": history.total_steps,
        "Failed": len(history.failed),
        "Blow-ups": sum(record.all_blow_ups for record in history.last_lines),
        "Physics": f"{description.get('backend')} on {description.get('device')}",
        "Task": history.written("Task.name"),
        "Seed": str(description.get("seed")),
    }
    if budget := history.experiment.tournament.total_steps:
        facts["Lifetimes"] = f"{len(records)}, in {len(history.lines)} stages"
        facts["Steps"] = f"{history.total_steps:,} of {budget:,}"
    if history.stillborn:
        facts["Stillborn"] = len(history.stillborn)
    if (arena := history.experiment.arena).creatures_per_world > 1:
        facts["Arena"] = f"{arena.copies} copies, radius {arena.radius:g} m"
    if best := history.champion:
        facts["Champion"] = f"Body {best.id}"
        if history.awaits_playoff:
            facts["Champion"] = f"Body {best.id}, until `darlei report` holds the play-off"
        if played := history.evaluation(best):
            facts[f"Its score, on {len(played.returns)} new episodes"] = str(played.estimate)
        measure = f"Fitness ({history.written('Lifetime.fitness')})"
        facts[measure + history.after(best.steps)] = best.fitness
    if selection := history.written("Tournament.selection"):
        facts["Selection"] = selection
    if best and best.terrain:
        facts["Champion's terrain"] = f"Roughness {best.terrain[1]:g}"
    if best and (settings := _archive_settings(history)):
        now = archive.archive_growth(history, settings)[-1]
        facts["Coverage"] = f"{now['cells']:,} cells, or {now['coverage']:.1%}"
        facts["QD-score"] = now["qd_score"]
    lifetime = history.experiment.lifetime
    if lifetime.inherited_steps:
        facts["Steps of a child that inherits"] = lifetime.with_inheritance().steps_taken
    if lifetime.early_stop:
        facts["Stopped early"] = len(history.stopped_early)
    if "error" in description:
        facts["Why the run failed"] = description["error"]
    return facts


def _archive_settings(history: History) -> Tournament | None:
    """Returns the settings of the archive, if the report should show one.

    Descriptors that a user has chosen are shown under any strategy.
    """
    settings = history.tournament
    is_chosen = settings and settings.descriptors != Tournament.descriptors
    return settings if settings and (is_chosen or settings.selection == "archive") else None


def _front_settings(history: History) -> Tournament | None:
    """Returns the objectives' settings, if they select or a user has chosen them."""
    settings = history.tournament
    is_chosen = settings and settings.objectives != Tournament.objectives
    return settings if settings and (is_chosen or settings.selection == "pareto") else None


def _results(history: History, out: Path) -> list[page.Section]:
    most = interactive.MOST_CURVES
    is_limited = len(history.records) > most
    limit = f" Only the {most:,} fittest have their learning drawn." if is_limited else ""
    tree = page.Section(
        "Family tree",
        "Founders are in the top row, and each step down is one mutation. A hollow dot is "
        "stillborn or failed. Choose a dot to see its body, mutation, learning and reward terms."
        + limit,
        interactive.family_tree(history),
    )
    caption = "By generation, fittest first. Left limbs are dark, and right ones light."
    closing = [
        _failures(history),
        page.Section("Every body", caption, interactive.gallery(history)),
    ]
    if history.champion is None:
        return [tree, *closing]
    walk = history.walk(history.champion.id)
    motion = None if walk is None else history.motion(history.champion.id, walk)
    opening = [
        _walk(history, history.champion, motion),
        _evaluations(history),
        design.data_sheet(history, _roles(history)),
        *design.robot_sections(history, history.champion),
        *robustness.sections(history),
        *_playoff(history),
        *_retrained(history),
    ]
    # Last, so that a damaged file is found before anything is written.
    figures = save_figures(_figures(history, motion), out)
    if len(history.records) <= overview.MAX_LABELLED_BODIES:
        figures.pop("family_tree", None)  # The one that can be clicked shows as much.
    operators = [_operators(history)] if history.has_bred else []
    if settings := _front_settings(history):
        opening += filter(None, [figures.pop("pareto_front", None), _front(history, settings)])
    return [*opening, tree, *figures.values(), *operators, *closing]


def _figures(history: History, motion: Motion | None) -> Iterator[FigureSpec]:
    alone, colours = {history.run.name: [history]}, {history.run.name: BLUE}
    if motion:
        caption = "About one stride, from the middle of that episode. The camera follows it."
        yield FigureSpec("gait", "The champion's gait", caption, partial(stills.gait, motion))
    if settings := _front_settings(history):
        aims = (
            f"{'more' if to == 'max' else 'less'} {name_of(x)}" for x, to in settings.objectives
        )
        caption = (
            f"No other body is as good as these in each of: {', '.join(aims)}. The champion is "
            "chosen by fitness, and need not be among them. Portraits are to one scale."
        )
        yield FigureSpec(
            "pareto_front", "The front", caption, partial(front.pareto_front, history, settings)
        )
    yield FigureSpec(
        "family_tree",
        "The whole tree",
        "The tree above scrolls sideways, and this is all of it. Red marks the champion's line, "
        "and a cross a body that is stillborn or failed.",
        partial(overview.family_tree, history),
    )
    yield FigureSpec(
        "best_bodies",
        "The fittest bodies",
        "At rest and to one scale, facing right.",
        partial(overview.best_bodies, history),
    )
    if history.has_stages:
        caption = (
            "The best at each age go on to the next. Fitness grows with age, so the other figures "
            "compare bodies at the greatest age that they share, and name it."
        )
        yield FigureSpec("race", "The race", caption, partial(overview.race, history))
    yield FigureSpec(
        "learning_curves",
        "How the fittest learned",
        "During learning, when actions are noisy. Fitness episodes use the policy's mean action.",
        partial(overview.learning_curves, history),
    )
    yield FigureSpec(
        "fitness_by_generation",
        "Fitness by generation",
        "Generation 0 holds the founders. Each body learns once, so its fitness includes the luck "
        "of that one lifetime." + (_OTHER_OPPONENTS if history.is_game else ""),
        partial(overview.fitness_by_generation, history),
    )
    if settings := _archive_settings(history):
        yield FigureSpec(
            "body_map",
            "The map of bodies",
            "The archive: the fittest body in each cell of the first two descriptors, with its id "
            "and its fitness.",
            partial(archive.body_map, history, settings),
        )
        yield FigureSpec(
            "quality_diversity",
            "Coverage and QD-score",
            "The QD-score is the sum over the cells of the best fitness in each, or of 0 where "
            "that is negative. With racing it takes each body's first stage, an age that all have.",
            partial(archive.quality_diversity, history, settings),
        )
    if not history.has_bred:
        return
    if not history.is_game and history.experiment.tournament.selection != "coevolution":
        yield FigureSpec(
            "baldwin_effect",
            "Do later generations learn faster?",
            _BALDWIN_CAPTION + (_INHERITED if history.experiment.lifetime.inherited_steps else ""),
            partial(baldwin_effect, history),
        )
    yield FigureSpec(
        "figure5",
        "Figure 5: lineages",
        "A line joins each parent to its child. The largest lineages have colours.",
        partial(paper.figure_5, history),
    )
    yield FigureSpec(
        "figure6",
        "Figure 6: the champion's ancestors",
        f"Its body at each mutation since its founder, or at {paper.MOST_ANCESTORS} "
        "of them if there are more. Densities, gears and joints do not show.",
        partial(paper.figure_6, history),
    )
    caption = paper.FIGURE_7_CAPTION
    yield FigureSpec(
        "figure7", "Figure 7: mutations", caption, partial(paper.figure_7, alone, colours)
    )
    yield from diversity_figures(alone, colours)
    yield FigureSpec(
        "operators",
        "What each mutation did",
        f"A dot for each child, and a line at the mean. {_what_else_counts(history)}",
        partial(overview.operators, history),
    )


def _what_else_counts(history: History) -> str:
    """Returns the caption's words on what moves a child's fitness beside its mutation."""
    if history.is_game:
        return "A child meets other opponents than its parent did, so these say little."
    lifetime = history.experiment.lifetime
    if lifetime.inherited_steps:
        return "A child goes on from its parent's policy, so a gain may be that of more learning."
    luck = (
        "A parent won its tournament partly by luck, so even a mutation that changed nothing would "
        "tend to fall below zero."
    )
    if history.has_stages:
        return f"Each is compared at the greatest age that it shares with its parent. {luck}"
    if lifetime.early_stop:
        return f"Where one of the two stopped early, both count as they were at that age. {luck}"
    return f"{luck} `darlei retrain` on some parents adds a column for that."


def _walk(history: History, champion: LifetimeRecord, motion: Motion | None) -> page.Section:
    title = "The champion's walk"
    if motion is None:
        return page.Section(title, "This run has no recording. `darlei evaluate` makes one.")
    caption = (
        f"A typical episode of body {champion.id}, with the median return. "
        "Squares are 1 m wide. Drag to orbit; click, then scroll, to zoom."
    )
    if motion.has_others:
        caption += " It is blue, and any other creature is pink."
    elif history.experiment.arena.creatures_per_world > 1:
        caption += " Its neighbours were not recorded. `darlei evaluate --video` shows them."
    return page.Section(title, caption, interactive.viewer(motion))


def _front(history: History, settings: Tournament) -> page.Section:
    rows, _ = front.front_and_others(history, settings)
    titles = TITLES | {
        "id": "Body",
        "episode_length": "Steps per episode",
        "steps": "Steps learned",
    }
    header = [titles.get(name, name) for name in next(iter(rows), {"id": None})]
    cells = [[str(id), *values] for id, *values in map(dict.values, rows)]
    caption = (
        "From each body's fitness episodes, so with some luck in it. `darlei evaluate` and `darlei "
        "export` take any of them as --individual."
    )
    if not rows:
        caption = "No body is on the front."
    if least := settings.travel_for_a_front:
        caption += (
            f" Only bodies that cover Tournament.min_travel, {least:g} m, count, since toppling "
            "forward costs almost nothing."
        )
    table = [page.table(header, cells)] if rows else []
    return page.Section("The front in numbers", caption, *table)


def _roles(history: History) -> dict[str, LifetimeRecord]:
    """Names the champion, and the founders beside which it shows what evolution gained."""
    champion, founder, unchanged = history.champion, history.best_founder, history.unchanged_robot
    roles = {"Champion": champion, "Best founder": founder}
    if champion is founder:
        roles = {"Champion, a founder": champion}
    roles["Unchanged robot"] = unchanged
    return {
        f"{role},{history.after(one.steps)}" if history.has_stages else role: one
        for role, one in roles.items()
        if one
    }


def _evaluations(history: History) -> page.Section:
    def row(role: str, record: LifetimeRecord) -> list[Any]:
        if (evaluation := history.evaluation(record)) is None:
            command = "darlei report RUN"
            return [role, str(record.id), record.fitness, command, None, None, None]
        measures = (evaluation.measures.get(name) for name in ("speed", "episode_length"))
        estimate, episodes = str(evaluation.estimate), len(evaluation.returns)
        return [role, str(record.id), record.fitness, estimate, episodes, *measures]

    header = (
        "",
        "Body",
        "Fitness",
        "Evaluation return",
        "Episodes",
        "Speed, m/s",
        "Steps per episode",
    )
    return page.Section(
        "On evaluation episodes",
        "The highest fitness of many is high partly by luck. The mean evaluation return, "
        "shown with its 95% interval, had no part in that choice.",
        page.table(header, [row(role, record) for role, record in _roles(history).items()]),
    )


def _playoff(history: History) -> Iterator[page.Section]:
    finalists = [record for record in history.ranked if record.id in history.playoff]
    if rows := [(str(one.id), one.fitness, history.playoff[one.id]) for one in finalists]:
        caption = (
            "The fittest bodies and the fittest founder each played "
            f"{history.experiment.tournament.episodes_of_a_finalist} new episodes, and the best of "
            "them is the champion. Its score comes from yet other episodes."
        )
        if (finer := history.experiment.tournament.refinement_of_a_playoff) > 1:
            caption += f" Half had a timestep {finer} times as fine, and the worse half counts."
        table = page.table(("Body", "Fitness", "In the play-off"), rows)
        yield page.Section("The play-off", caption, table)


def _retrained(history: History) -> Iterator[page.Section]:
    rows = []
    for id, again in history.retrained.items():
        values = [fitness for fitness in again if fitness is not None]
        mean = str(mean_with_interval(values)) if values else "all failed"
        noise = statistics.stdev(values) if len(values) > 1 else None
        own = history.records[id]
        rows.append((f"{id}{history.after(own.steps)}", own.fitness, len(again), mean, noise))
    if rows:
        header = ("Body", "Fitness", "Further lifetimes", "Their mean", "Their standard deviation")
        steps = history.experiment.lifetime.steps_taken
        caption = (
            f"The same body, from scratch with other seeds, for {steps:,} steps each. Means of "
            "three or more have their 95% intervals."
        )
        yield page.Section("Trained again", caption, page.table(header, rows))


def _operators(history: History) -> page.Section:
    def row(name: str, count: int, changes: Sequence[float]) -> dict[str, Any]:
        mean = mean_with_interval(changes) if changes else None
        fitter = sum(change > 0 for change in changes)
        return dict.fromkeys(_OPERATOR_COLUMNS) | {
            "name": name,
            "count": count,
            "fitter": fitter,
            "mean": mean,
        }

    rows = []
    for name, children in trends.fitness_changes(history).items():
        rows.append(row(name, len(children), [pair.lead for pair in children.values() if pair]))
        rows[-1]["failed"] = len(children.keys() - history.fitness.keys() - history.stillborn)
        if history.stopped_early:
            rows[-1]["stopped"] = len(children.keys() & history.stopped_early)
        if history.stillborn:
            rows[-1]["stillborn"] = len(children.keys() & history.stillborn)
    if noise := [change for _, change in trends.noise(history)]:
        rows.append(row(trends.NO_MUTATION, len(noise), noise))
    caption = "The 95% intervals take children as independent, though siblings share a parent."
    if history.has_stages:
        caption = f"A child meets its parent at the greatest age that they share. {caption}"
    table = page.table(*shown_table(rows, _OPERATOR_COLUMNS))
    return page.Section("Mutations in numbers", caption, table)


def _failures(history: History) -> page.Section:
    records = history.last_lines
    troubled = collections.defaultdict(list)
    for line in history.lines:
        if line.id in history.failed and line.fitness is None:
            troubled[line.outcome].append(line.id)
    for record in records:
        if record.blow_ups:
            troubled["Blew up while learning"].append(record.id)
        if record.fitness_blow_ups:
            troubled["Blew up in a fitness episode"].append(record.id)
    title = "Failures and blow-ups"
    if not troubled:
        return page.Section(title, "No lifetime failed, and no episode blew up.")
    caption = (
        f"Of {len(records):,} lifetimes, {len(history.failed):,} failed and "
        f"{sum(record.all_blow_ups > 0 for record in records):,} met a blow-up: a state that no "
        "body could reach by itself. An episode that blows up earns no fitness."
    )
    rows = [
        (trouble, len(ids), ", ".join(map(str, ids[:10])) + (", …" if len(ids) > 10 else ""))
        for trouble, ids in troubled.items()
    ]
    return page.Section(title, caption, page.table(("What happened", "Lifetimes", "Bodies"), rows))
