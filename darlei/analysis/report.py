"""Writes a run's `report.html` and `figures/`."""

import importlib.resources
import itertools
from pathlib import Path
from typing import Any

from markupsafe import Markup

from darlei.analysis import figures, portraits
from darlei.analysis.history import History
from darlei.evolution.lineage import ancestry
from lerl.experiment import files
from lerl.experiment import report as page
from lerl.experiment.figures import figure_style, save_figure

_MOST_UNFOLDED = 60
_FIGURES = (
    (figures.best_bodies, "The fittest bodies", "At rest and to one scale, facing right."),
    (
        figures.fitness_by_generation,
        "Fitness by generation",
        "Generation 0 holds the founders. Each body learns once, from scratch, so its fitness "
        "includes the luck of that one lifetime.",
    ),
    (
        figures.family_tree,
        "Family tree",
        "Founders are in the top row, and each step down is one mutation. Red marks the champion "
        "and its line. A cross is a failed lifetime.",
    ),
    (
        figures.learning_curves,
        "How the fittest learned",
        "During learning, when actions are noisy. Fitness episodes use the policy's mean action.",
    ),
)


def write_report(run: str | Path) -> Path:
    """Reports on the lifetimes that have finished so far, and returns the page's path."""
    history = History.read(run)
    folder = history.run.path
    sections = _champion(history) if history.ranked else []
    if history.lives:
        caption = "By generation, fittest first. Left limbs are dark, and right ones light."
        sections.append(page.Section("Every body", caption, _gallery(history)))
    else:
        sections.append(page.Section("No results yet", "No lifetime has finished."))
    if history.ranked:  # Last, so that a damaged file is found before anything is written.
        sections = _figures(history) + sections
    config = page.listing("config.gin", "\n".join(files.whole_lines(folder / "config.gin")))
    sections.append(page.Section("Settings", "Give these back as a Gin file to run again.", config))
    subtitle = "DARLEI: bodies evolve, and each learns to move within its lifetime."
    return page.write_report(folder, history.run.name, subtitle, _facts(history), sections)


def _facts(history: History) -> dict[str, Any]:
    description, lives = history.run.describe(), history.lives.values()
    facts = {
        "Status": description.get("status"),
        "Lifetimes": f"{len(lives)} of {description.get('num_lifetimes')}",
        "Steps": sum(life.steps for life in lives),
        "Failed": len(lives) - len(history.ranked),
        "Blow-ups": sum(life.blow_ups + (life.fitness_blow_ups or 0) for life in lives),
        "Physics": f"{description.get('backend')} on {description.get('device')}",
        "Seed": str(description.get("seed")),
    }
    if history.ranked:
        best = history.ranked[0]
        facts["Champion"] = f"Body {best.id}"
        facts[f"Its fitness ({description.get('fitness')})"] = best.fitness
    return facts


def _figures(history: History) -> list[page.Section]:
    sections = []
    with figure_style():
        drawn = [draw(history) for draw, _, _ in _FIGURES]
        for (draw, title, caption), (figure, numbers) in zip(_FIGURES, drawn, strict=True):
            png = save_figure(figure, history.run.path, draw.__name__, numbers)
            sections.append(page.Section(title, caption, page.picture(png, title)))
    return sections


def _champion(history: History) -> list[page.Section]:
    best = history.ranked[0]
    line = [history.lives[id] for id in ancestry(best.id, history.parents)]
    ancestors = page.table(
        ("Body", "Generation", "Mutation", "Fitness", "Speed, m/s", "Steps per episode"),
        [(a.id, a.generation, a.mutation, a.fitness, a.speed, a.episode_length) for a in line],
    )
    terms = history.reward_terms(best.id)
    return [
        page.Section("The champion's ancestors", "From its founder down to itself.", ancestors),
        page.Section(
            "The champion's reward",
            "Each term's sum over a fitness episode. The forfeit is what blow-ups took back.",
            page.table(list(terms), [list(terms.values())]),
        ),
    ]


def _gallery(history: History) -> Markup:
    failed = [life for life in history.lives.values() if life.fitness is None]
    lives = sorted(history.ranked + failed, key=lambda life: life.generation)
    generations = itertools.groupby(lives, key=lambda life: life.generation)
    return page.render(
        importlib.resources.files(__package__).joinpath("gallery.html").read_text("utf-8"),
        generations=[(generation, list(group)) for generation, group in generations],
        champion=next(iter(history.ranked), None),
        unfolded=len(lives) <= _MOST_UNFOLDED,
        genotype=history.genotype,
        portrait=portraits.svg,
        readable=page.readable,
    )
