"""Plays a policy in worlds that differ from the one that it learned in."""

import csv
import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from darlei.analysis.history import History
from darlei.analysis.scoring import choose, play
from darlei.run_files import ROBUSTNESS, body_files, naming
from darlei.settings import EVALUATION_EPISODES, Changes
from darlei.settings.experiment import FINER
from darlei.settings.lifetime import EpisodeCount
from lerl.common import files
from lerl.common.reporting import report as page
from lerl.common.reporting.statistics import Estimate, mean_with_interval
from lerl.common.reporting.tables import text_table
from lerl.common.runs.outputs import output_folder
from lerl.common.settings import Natural, checked_argument

CHANGES = {
    "none": Changes(),
    f"timestep / {FINER}": Changes(refinements=(FINER,)),
    **{f"delay {steps}": Changes(delays=(steps,)) for steps in (1, 2)},
    **{f"mass x {factor}": Changes(masses=(factor,)) for factor in (0.8, 1.2)},
    **{f"friction x {factor}": Changes(frictions=(factor,)) for factor in (0.5, 1.5)},
}
_HEADER = ("Change", "Return", "Speed, m/s", "Distance, m", "Of the distance with none", "Steps")

Row = dict[str, Any]


def robustness(
    run: str | Path,
    *,
    individual: int | None = None,
    episodes: int = EVALUATION_EPISODES,
    seed: int = 0,
    out: str | Path | None = None,
) -> list[Row]:
    """Plays a policy at a finer timestep, with delay, and with other masses and frictions.

    It takes the arguments of `evaluate`, and writes `robustness.csv`. Each change is made alone, in
    place of the run's own `Changes`, and is played from the same starts.

    Returns:
        The rows of that file. Each has a `change`, the mean return as `score`, its 95% interval as
        `low` and `high`, and the `speed`, `distance` and `episode_length` of a mean episode.
    """
    episodes = checked_argument("episodes", episodes, EpisodeCount)
    seed = checked_argument("seed", seed, Natural)
    history = History.read(run)
    history.chosen(individual)
    folder = output_folder(history.run.path, out)
    history, id = choose(dataclasses.replace(history, out=folder), individual)
    policy, rows = body_files(history.run.path, id).policy, []
    played = {"episodes": episodes, "individual": id, "steps": history.records[id].steps}
    with history.gin_in_force(), files.pinning(history.run.path):
        job = history.job(id)
        for name, changes in CHANGES.items():
            settings = dataclasses.replace(job.settings, changes=changes)
            [results] = play(dataclasses.replace(job, settings=settings), policy, episodes, seed)
            score, low, high = mean_with_interval(results.total_reward.tolist())
            means = {
                "speed": float(results.speed.mean()),
                "distance": float(results.distance.mean()),
                "episode_length": float(results.length.mean()),
            }
            rows.append({"change": name, "score": score, "low": low, "high": high} | means | played)
        files.write_csv(folder / ROBUSTNESS, rows)
    return rows


def describe(rows: list[Row]) -> str:
    """Returns the table that `darlei evaluate --robustness` prints."""
    return text_table(_HEADER, _cells(rows))


def sections(history: History) -> Iterator[page.Section]:
    """Yields the report's section, if a policy that the run still has was tested."""
    for path in (folder / ROBUSTNESS for folder in (history.out, history.run.path) if folder):
        if not path.exists():
            continue
        with naming(path, "a test of robustness, so delete it"):
            rows = [
                {
                    key: text if key == "change" else float(text) if text else None
                    for key, text in row.items()
                }
                for row in csv.DictReader(files.read_text(path).splitlines())
            ]
            yield from _section(history, rows)
        return


def _section(history: History, rows: list[Row]) -> Iterator[page.Section]:
    id, steps, episodes = (int(rows[0][key]) for key in ("individual", "steps", "episodes"))
    if id in history.records and history.records[id].steps == steps:
        caption = (
            f"Body {id} played {episodes} episodes with each change alone. A delay is in control "
            "steps. A gait that loses much at the finer timestep is the simulator's own."
        )
        yield page.Section("Robustness", caption, page.table(_HEADER, _cells(rows)))


def _cells(rows: list[Row]) -> list[list[Any]]:
    whole = rows[0]["distance"]
    return [
        [
            row["change"],
            str(Estimate(row["score"], row["low"], row["high"])),
            row["speed"],
            row["distance"],
            f"{row['distance'] / whole:.0%}" if whole > 0 else None,
            row["episode_length"],
        ]
        for row in rows
    ]
