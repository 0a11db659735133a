"""Writes a run's `report.html` and `figures/`."""

import collections
import statistics
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from darlei.analysis import comparison_figures, figures, interactive, paper_figures, trends
from darlei.analysis.body_map import body_map
from darlei.analysis.history import History
from darlei.analysis.plates import Plate, publish
from darlei.lives import Life
from lerl.experiment import files
from lerl.experiment import report as page
from lerl.experiment.statistics import mean_with_interval


def write_report(run: str | Path) -> Path:
    """Reports on the lifetimes that have finished so far, and returns the page's path."""
    history = History.read(run)
    folder, facts = history.run.path, _facts(history)
    files.refuse_unwritable(folder, "the report")
    if history.lives:
        sections = _results(history)
    else:
        sections = [page.Section("No results yet", "No lifetime has finished.")]
    config = page.listing("config.gin", "\n".join(files.whole_lines(folder / "config.gin")))
    sections.append(page.Section("Settings", "Give these back as a Gin file to run again.", config))
    subtitle = "DARLEI: bodies evolve, and each learns to move within its lifetime."
    return page.write_report(folder, history.run.name, subtitle, facts, sections)


def _facts(history: History) -> dict[str, Any]:
    description, lives = history.run.describe(), history.lives.values()
    facts = {
        "Status": description.get("status"),
        "Lifetimes": f"{len(lives)} of {description.get('num_lifetimes')}",
        "Steps": sum(life.steps for life in lives),
        "Failed": len(lives) - len(history.ranked),
        "Blow-ups": sum(life.all_blow_ups for life in lives),
        "Physics": f"{description.get('backend')} on {description.get('device')}",
        "Task": history.written("Task.name"),
        "Seed": str(description.get("seed")),
    }
    if (arena := history.experiment.arena).creatures_per_world > 1:
        facts["Arena"] = f"{arena.copies} copies, radius {arena.radius:g} m"
    if best := history.champion:
        facts["Champion"] = f"Body {best.id}"
        facts[f"Fitness ({history.written('Lifetime.fitness')})"] = best.fitness
    if selection := history.written("Tournament.selection"):
        facts["Selection"] = selection
    if best and best.terrain:
        facts["Champion's terrain, which may be easy"] = f"Roughness {best.terrain[1]:g}"
    lifetime = history.experiment.lifetime
    if lifetime.inherited_steps:
        facts["An heir's steps"] = lifetime.of_heir().steps_taken
    if lifetime.early_stop:
        whole = lifetime.steps_taken, lifetime.of_heir().steps_taken
        facts["Stopped early"] = sum(life.steps not in whole for life in history.ranked)
    if "error" in description:
        facts["Why the run failed"] = description["error"]
    return facts


def _results(history: History) -> list[page.Section]:
    tree = page.Section(
        "Family tree",
        "Founders are in the top row, and each step down is one mutation. A hollow dot is a failed "
        "lifetime. Choose a dot to see its body, its mutation, its learning and its reward terms.",
        interactive.family_tree(history),
    )
    caption = "By generation, fittest first. Left limbs are dark, and right ones light."
    closing = [
        _failures(history),
        page.Section("Every body", caption, interactive.gallery(history)),
    ]
    if history.champion is None:
        return [tree, *closing]
    opening = [
        _walk(history, history.champion),
        _fresh_episodes(history),
        *_retrained(history),
        tree,
    ]
    # Last, so that a damaged file is found before anything is written.
    plates = publish(list(_plates(history)), history.run.path)
    if len(history.lives) <= figures.MOST_AT_A_GLANCE:
        del plates["family_tree"]  # The one that can be clicked shows as much.
    operators = [_operators(history)] if history.has_bred else []
    return [*opening, *plates.values(), *operators, *closing]


def _plates(history: History) -> Iterator[Plate]:
    alone = {history.run.name: [history]}
    yield Plate(
        "family_tree",
        "The whole tree",
        "The tree above scrolls sideways, and this is all of it. Red marks the champion's line, "
        "and a cross a failed lifetime.",
        partial(figures.family_tree, history),
    )
    yield Plate(
        "best_bodies",
        "The fittest bodies",
        "At rest and to one scale, facing right.",
        partial(figures.best_bodies, history),
    )
    yield Plate(
        "learning_curves",
        "How the fittest learned",
        "During learning, when actions are noisy. Fitness episodes use the policy's mean action.",
        partial(figures.learning_curves, history),
    )
    yield Plate(
        "fitness_by_generation",
        "Fitness by generation",
        "Generation 0 holds the founders. Each body learns once, so its fitness includes the luck "
        "of that one lifetime.",
        partial(figures.fitness_by_generation, history),
    )
    if history.experiment.tournament.selection == "archive":
        caption = "The archive: the fittest body of each kind, with its id and its fitness."
        yield Plate("body_map", "The map of bodies", caption, partial(body_map, history))
    if not history.has_bred:
        return
    yield Plate(
        "figure5",
        "Figure 5: lineages",
        "A line joins each parent to its child. The largest lineages have colours.",
        partial(paper_figures.figure_5, history),
    )
    yield Plate(
        "figure6",
        "Figure 6: the champion's ancestors",
        "Its body at each mutation since its founder. Densities, gears and joints do not show.",
        partial(paper_figures.figure_6, history),
    )
    caption = paper_figures.FIGURE_7_CAPTION
    yield Plate("figure7", "Figure 7: mutations", caption, partial(paper_figures.figure_7, alone))
    yield from comparison_figures.diversity_plates(alone)
    yield Plate(
        "operators",
        "What each mutation did",
        f"A dot for each child, and a line at the mean. {_what_else_counts(history)}",
        partial(figures.operators, history),
    )


def _what_else_counts(history: History) -> str:
    lifetime = history.experiment.lifetime
    if lifetime.inherited_steps:
        return "A child goes on from its parent's policy, so a gain may be that of more learning."
    if lifetime.early_stop:
        return "A child that stopped early counts against its mutation, and so does a lucky parent."
    return (
        "A parent won its tournament partly by luck, so even a mutation that changed nothing would "
        "tend to fall below zero. `darlei retrain` on some parents adds a column for that."
    )


def _walk(history: History, champion: Life) -> page.Section:
    title, walk = "The champion's walk", history.walk(champion.id)
    if walk is None:
        return page.Section(title, "This run has no recording. `darlei evaluate` makes one.")
    caption = (
        f"A typical episode of body {champion.id}, with the median return. "
        "Squares are 1 m wide. Drag to orbit; click, then scroll, to zoom."
    )
    if history.experiment.arena.creatures_per_world > 1:
        caption += " Its neighbours in the arena are not drawn."
    return page.Section(title, caption, interactive.viewer(history.motion(champion.id, walk)))


def _fresh_episodes(history: History) -> page.Section:
    def row(role: str, life: Life) -> list[Any]:
        if (played := history.evaluation(life)) is None:
            command = f"darlei evaluate RUN --individual {life.id}"
            return [role, str(life.id), life.fitness, command, None, None, None]
        measures = (played.measures.get(name) for name in ("speed", "episode_length"))
        estimate, episodes = str(played.estimate), len(played.returns)
        return [role, str(life.id), life.fitness, estimate, episodes, *measures]

    roles = {"Champion": history.champion, "Best founder": history.best_founder}
    if history.champion is history.best_founder:
        roles = {"Champion, a founder": history.champion}
    header = ("", "Body", "Fitness", "Fresh return", "Episodes", "Speed, m/s", "Steps per episode")
    return page.Section(
        "On fresh episodes",
        "The highest fitness of many is high partly by luck. The mean return of fresh episodes, "
        "shown with its 95% interval, had no part in that choice.",
        page.table(header, [row(role, life) for role, life in roles.items() if life]),
    )


def _retrained(history: History) -> Iterator[page.Section]:
    rows = []
    for id, again in history.retrained.items():
        values = [fitness for fitness in again if fitness is not None]
        mean = str(mean_with_interval(values)) if values else "all failed"
        noise = statistics.stdev(values) if len(values) > 1 else None
        rows.append((str(id), history.fitness[id], len(again), mean, noise))
    if rows:
        header = ("Body", "Fitness", "Further lifetimes", "Their mean", "Their standard deviation")
        caption = "The same body, from scratch with other seeds. Means have their 95% intervals."
        yield page.Section("Trained again", caption, page.table(header, rows))


def _operators(history: History) -> page.Section:
    rows: list[tuple[Any, ...]] = []
    for name, children in trends.fitness_changes(history).items():
        changes = [change for change in children.values() if change is not None]
        failed = sum(id not in history.fitness for id in children)
        mean = str(mean_with_interval(changes)) if changes else None
        rows.append((name, len(children), sum(change > 0 for change in changes), failed, mean))
    if noise := [change for _, change in trends.noise(history)]:
        fitter, mean = sum(change > 0 for change in noise), str(mean_with_interval(noise))
        rows.append((trends.NO_MUTATION, len(noise), fitter, None, mean))
    header = ("Mutation", "Children", "Fitter than the parent", "Failed", "Mean change")
    caption = "The 95% intervals take children as independent, though siblings share a parent."
    return page.Section("Mutations in numbers", caption, page.table(header, rows))


def _failures(history: History) -> page.Section:
    lives = history.lives.values()
    troubled = collections.defaultdict(list)
    for life in lives:
        if life.fitness is None:
            troubled[f"Failed: {life.status}"].append(life.id)
        if life.blow_ups:
            troubled["Blew up while learning"].append(life.id)
        if life.fitness_blow_ups:
            troubled["Blew up in a fitness episode"].append(life.id)
    title = "Failures and blow-ups"
    if not troubled:
        return page.Section(title, "No lifetime failed, and no episode blew up.")
    caption = (
        f"Of {len(lives):,} lifetimes, {len(lives) - len(history.ranked):,} failed and "
        f"{sum(life.all_blow_ups > 0 for life in lives):,} met a blow-up: a state that no body "
        "could reach by itself. An episode that blows up earns no fitness."
    )
    rows = [
        (trouble, len(ids), ", ".join(map(str, ids[:10])) + ", …" * (len(ids) > 10))
        for trouble, ids in troubled.items()
    ]
    return page.Section(title, caption, page.table(("What happened", "Lifetimes", "Bodies"), rows))
