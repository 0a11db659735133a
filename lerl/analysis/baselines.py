"""Dopamine's published Atari curves, and which of them a run may be set beside.

They are by the Dopamine authors, under Apache-2.0, in `baselines/atari/data` of their repository.
"""

import collections
import json
import logging
import re
import unicodedata
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pooch

from lerl.analysis.curves import Condition, Curves
from lerl.common.errors import InputError
from lerl.common.user_files import line_at, read_text, similar_file

COMMIT = "5873f5494ee0c2d7c016d0ab2ad530354fec59d0"
SOURCE = f"https://raw.githubusercontent.com/google/dopamine/{COMMIT}/baselines/atari/data"
STEPS_PER_ITERATION = 250_000
FRAMES_PER_STEP = 4
_LARGEST = 1e100  # Sums and squares of such values stay finite.

BaselineSet = Literal["jax", "tf"]
# The TensorFlow file also holds two early JAX agents.
_ADAM_DQN = "DQN (Adam + MSE in JAX)"
_EARLY_JAX = {_ADAM_DQN: "DQN", "Quantile (JAX)": "QR-DQN"}
PUBLISHED_AGENTS = ("DQN", "C51", "Rainbow", "IQN", "QR-DQN")
_DOPAMINES_AGENTS = (*PUBLISHED_AGENTS, "Full Rainbow", "Atari 100k Rainbow", "GAPLS")


def read_baselines(game: str, baseline_set: BaselineSet, folder: Path | None) -> list[Condition]:
    """Every agent of one set, from `folder` or else from a download that is kept."""
    name = f"{game.lower()}{'_CNN' if baseline_set == 'jax' else ''}.json"
    path = _download(name) if folder is None else folder / name
    if not path.is_file():
        hint = similar_file(path)
        raise InputError(f"There is no {path}, for the {baseline_set} baselines of {game}.{hint}")
    by_agent: dict[str, dict[int, list[float]]] = collections.defaultdict(dict)
    rows = _read_rows(path)
    # A row whose agent was retyped still belongs to that agent, under its commonest spelling.
    counts = collections.Counter(row["Agent"] for row in rows)
    spellings = {_letters(agent): agent for agent, _ in reversed(counts.most_common())}
    for row in rows:
        curve = by_agent[spellings[_letters(row["Agent"])]]
        curve.setdefault(int(row["Iteration"]), []).append(float(row["Value"]))
    return [
        _condition(game, baseline_set, agent, values, path) for agent, values in by_agent.items()
    ]


def matching_baseline(
    description: dict[str, Any], baseline_set: BaselineSet | None
) -> tuple[BaselineSet, str] | str:
    """The set and the name of the curve that matches a run, or else why none does.

    DQN's score depends on its optimiser more than on most methods, so that must match too.
    """
    agent, optimizer = description["agent"], description["optimizer"]
    if not description["sticky_actions"]:
        return "Dopamine's curves were made with sticky actions, and it was not"
    if changed := description.get("preprocessing"):
        return f"Dopamine's curves were made with another {' and '.join(changed)}"
    if agent == "DQN" and optimizer == "rmsprop":
        if baseline_set == "jax":
            return "it uses RMSProp, and the JAX set's DQN used Adam. Use --baseline-set tf"
        return "tf", _name("tf", "DQN")
    if agent not in _DOPAMINES_AGENTS:  # Any other algorithm is set beside the usual reference.
        agent, optimizer = "DQN", "adam"
    if optimizer != "adam" or agent not in PUBLISHED_AGENTS:
        return f"Dopamine publishes no curve of {agent} with {optimizer}"
    return curve_of(agent, baseline_set)


def curve_of(agent: str, baseline_set: BaselineSet | None) -> tuple[BaselineSet, str] | str:
    """Returns the set and the name of the curve that has the settings of `agent`'s file, with Adam.

    Dopamine has raised C51's learning rate to 2.5e-4. Early on its JAX curves differ twofold from
    its TensorFlow ones, which have that rate, so we take them to be from before the change.
    """
    if agent == "C51" and baseline_set == "jax":
        return "the JAX set's C51 appears to have a lower learning rate. Use --baseline-set tf"
    if baseline_set == "tf" or agent == "C51":
        early = {label: name for name, label in _EARLY_JAX.items()}
        return "tf", _name("tf", early.get(agent, agent))
    return "jax", _name("jax", agent)


def _name(baseline_set: BaselineSet, agent: str) -> str:
    if agent in _EARLY_JAX:
        return f"Dopamine {_EARLY_JAX[agent]} (early JAX{', Adam' * (agent == _ADAM_DQN)})"
    if baseline_set == "jax":
        return f"Dopamine {agent} (JAX)"
    return f"Dopamine {agent} (TensorFlow{', RMSProp' * (agent == 'DQN')})"


def _read_rows(path: Path) -> list[dict[str, Any]]:
    text = read_text(path)
    try:
        rows = json.loads(text)
    except json.JSONDecodeError as error:
        raise InputError(f"{path}:{error.lineno}: this is not valid JSON: {error.msg}.") from None
    except (RecursionError, ValueError):  # Deep nesting, or a number of thousands of digits.
        rows = None
    if not isinstance(rows, list) or not rows:
        raise InputError(f"{path}:1: a baseline file must be a list of flat rows, as Dopamine's.")
    for number, row in enumerate(rows):
        if not _is_row(row):
            raise InputError(
                f"{path}:{_line_of_row(text, number)}: row {number + 1} must have the name of an "
                "Agent, a whole Iteration from 0, and a finite Value."
            )
    return rows


def _is_row(row: Any) -> bool:
    return (
        isinstance(row, dict)
        and isinstance(row.get("Agent"), str)
        and _letters(row["Agent"]) != ""
        and all(type(row.get(key)) in (int, float) for key in ("Iteration", "Value"))
        and 0 <= row["Iteration"] < _LARGEST
        and row["Iteration"] % 1 == 0
        and abs(row["Value"]) < _LARGEST
    )


def _letters(agent: str) -> str:
    return re.sub(r"\W", "", unicodedata.normalize("NFKC", agent)).casefold()


def _line_of_row(text: str, number: int) -> int:
    decoder, separator, start, end = json.JSONDecoder(), re.compile(r"\s*[\[,]\s*"), 0, 0
    for _ in range(number + 1):
        gap = separator.match(text, end)
        assert gap is not None
        start = gap.end()
        end = decoder.raw_decode(text, start)[1]
    return line_at(text, start)


def _condition(
    game: str, baseline_set: BaselineSet, agent: str, values: dict[int, list[float]], path: Path
) -> Condition:
    """The k-th value of an iteration is the k-th run's, where runs are consecutive blocks."""
    num_runs = len(values.get(0, ()))
    table: list[list[float]] = []
    while len(values.get(len(table), ())) == num_runs > 0:
        table.append(values[len(table)])
    if not table:
        raise InputError(f"{path} has no iteration 0 for {agent}.")
    caveat = (
        f"{path} does not have all {num_runs} runs of {agent} at iteration {len(table)}, so its "
        "curve ends before that."
    )
    steps = np.full((len(table), 1), STEPS_PER_ITERATION)
    return Condition(
        task=game,
        name=_name(baseline_set, agent),
        source="published",
        runs=tuple(Curves(run[:, None], steps * np.nan, steps) for run in np.transpose(table)),
        frames_per_step=FRAMES_PER_STEP,
        agent=_EARLY_JAX.get(agent, agent),
        is_unlinked=baseline_set == "jax",
        caveat=caveat if len(table) < len(values) else None,
        is_atari=True,
    )


def _download(name: str) -> Path:
    pooch.get_logger().setLevel(logging.WARNING)
    cache = Path(pooch.os_cache("lineage-rl")) / f"dopamine-{COMMIT}"
    try:
        # The commit pins the content, so there is no hash to keep for each of sixty games.
        path = Path(pooch.retrieve(f"{SOURCE}/{name}", None, fname=name, path=cache))
    except OSError as error:
        raise InputError(
            f"Cannot download {SOURCE}/{name} ({type(error).__name__}). Put Dopamine's baseline "
            "files in a folder, and pass it as --baselines."
        ) from None
    try:
        _read_rows(path)
    except InputError:
        path.unlink()  # Such as a proxy's login page, which must not stay in the cache.
        raise
    return path
