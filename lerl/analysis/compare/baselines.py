"""Holds published results: Dopamine's curves, and the scores of random and human play on Atari.

The curves are by the Dopamine authors, under Apache-2.0, in `baselines/atari/data` and
`baselines/mujoco/data` of their repository.
"""

import collections
import dataclasses
import json
import logging
import re
import unicodedata
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pooch

from lerl.analysis.compare.curves import Condition, Curves
from lerl.common.errors import InputError
from lerl.common.files import line_at, read_text, similar_file

COMMIT = "5873f5494ee0c2d7c016d0ab2ad530354fec59d0"
SOURCE = f"https://raw.githubusercontent.com/google/dopamine/{COMMIT}/baselines"
FRAMES_PER_STEP = 4  # On Atari.
_LARGEST = 1e100  # Sums and squares of such values stay finite.

BaselineSet = Literal["jax", "tf"]
# The TensorFlow file also holds two early JAX agents.
_ADAM_DQN = "DQN (Adam + MSE in JAX)"
_EARLY_JAX = {_ADAM_DQN: "DQN", "Quantile (JAX)": "QR-DQN"}
PUBLISHED_AGENTS = ("DQN", "C51", "Rainbow", "IQN", "QR-DQN")
_DOPAMINES_AGENTS = (*PUBLISHED_AGENTS, "Full Rainbow", "Atari 100k Rainbow", "GAPLS")

SAC = "Dopamine SAC (Gym v2)"
# The MuJoCo tasks that have a curve, with the SHA-256 of each one's file.
MUJOCO_TASKS = {
    "Ant": "e96e096b45c8878346c191eb398675423e833bb9cfe71ae151c5af5cc57c9b73",
    "HalfCheetah": "c3a9d4df874af1aa00299d46c7371c69015073023a153fa25a2e325380925d94",
    "Hopper": "0d716727394765a9eb3fd090a9f62c5190db8e2c00aa6f3354bea2df5dc0d402",
    "Humanoid": "15f1a91e97f27a3c35eae1ab2416db697ff2e8d50cdd61ab6f5edb0510d645f1",
    "Walker2d": "43c4714cd6acac89d823f43c7712c952a12ddb9d6bffd5bcd5deb4a32cee81b4",
}
_MUJOCO_VERSION = "v2"
_NO_TENSORFLOW = "Dopamine publishes only JAX curves on MuJoCo. Use --baseline-set jax"


@dataclasses.dataclass(frozen=True)
class _Suite:
    """Says where a group of tasks has its curves, and how they were recorded."""

    folder: str
    iteration_steps: int
    frames_per_step: int
    stride: int  # Only the iterations that it divides are published.


_ATARI = _Suite("atari", 250_000, FRAMES_PER_STEP, stride=1)
_MUJOCO = _Suite("mujoco", 1_000, 1, stride=10)


def mujoco_task(environment: str) -> str | None:
    """Returns `Ant` for an id such as `Ant-v5`, if that task has a curve.

    A user's own class that is named `Ant` has no version, and is another task.
    """
    match = re.fullmatch(r"(\w+)-v\d+", environment)
    return match[1] if match and match[1] in MUJOCO_TASKS else None


def mujoco_id(typed: str) -> str | None:
    """Returns the id that a name such as `half_cheetah` spells. The default version is `v2`."""
    name, version = re.sub(r"[-_ ]", "", typed).lower(), _MUJOCO_VERSION
    if match := re.fullmatch(r"(.*)(v\d+)", name):
        name, version = match.groups()
    return next((f"{task}-{version}" for task in MUJOCO_TASKS if task.lower() == name), None)


def mujoco_notes(environments: Collection[str]) -> Iterator[str]:
    """Yields what a reader must know of Dopamine's curves beside runs on these `environments`."""
    if newer := [name for name in environments if not name.endswith(f"-{_MUJOCO_VERSION}")]:
        yield (
            f"The tasks' versions differ: Dopamine's curves are of Gym's {_MUJOCO_VERSION}, and "
            f"these runs are of {', '.join(newer)}. The versions have other releases of MuJoCo, "
            "and some have other observations and rewards."
        )
    if environments:
        yield (
            "Dopamine publishes the training return of every tenth iteration of 1,000 steps. The "
            "tables fill in the others linearly, and set each iteration of a run beside the mean "
            "over the same steps."
        )
    if falling := [name for name in environments if mujoco_task(name) != "HalfCheetah"]:
        yield (
            f"On {', '.join(falling)} an episode can end early, and an iteration of Dopamine's "
            "plays its last one to the end. Its steps are not published, and count here as 1,000, "
            "so its curve may have taken up to twice the steps that are shown."
        )


def read_baselines(game: str, baseline_set: BaselineSet, folder: Path | None) -> list[Condition]:
    """Reads every agent's curves in one set, from `folder` or from a download that is kept.

    `game` is an Atari game, or the id of a MuJoCo task, which has only the JAX set.
    """
    if task := mujoco_task(game):
        if baseline_set == "tf":
            raise InputError(f"{game} has no baseline: {_NO_TENSORFLOW}.")
        suite, name, known_hash = _MUJOCO, f"{task.lower()}.json", MUJOCO_TASKS[task]
    else:
        # The commit pins the content, so there is no hash to keep for each of sixty games.
        suite, known_hash = _ATARI, None
        name = f"{game.lower()}{'_CNN' if baseline_set == 'jax' else ''}.json"
    path = _download(suite, name, known_hash) if folder is None else folder / name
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
        _condition(game, suite, baseline_set, agent, values, path)
        for agent, values in by_agent.items()
    ]


def matching_baseline(
    description: dict[str, Any], baseline_set: BaselineSet | None
) -> tuple[BaselineSet, str] | str:
    """Returns the set and the name of the curve that matches a run, or else why none does.

    The run is on Atari or on one of the `MUJOCO_TASKS`. DQN's score depends on its optimiser more
    than on most methods, so that must match too.
    """
    agent, optimizer = description["agent"], description["optimizer"]
    if description["sticky_actions"] is None:  # On MuJoCo, SAC is every agent's usual reference.
        return _NO_TENSORFLOW if baseline_set == "tf" else ("jax", SAC)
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
    if agent == "SAC":
        return SAC
    if agent in _EARLY_JAX:
        made_with = "early JAX, Adam" if agent == _ADAM_DQN else "early JAX"
        return f"Dopamine {_EARLY_JAX[agent]} ({made_with})"
    if baseline_set == "jax":
        return f"Dopamine {agent} (JAX)"
    made_with = "TensorFlow, RMSProp" if agent == "DQN" else "TensorFlow"
    return f"Dopamine {agent} ({made_with})"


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
    game: str,
    suite: _Suite,
    baseline_set: BaselineSet,
    agent: str,
    values: dict[int, list[float]],
    path: Path,
) -> Condition:
    """Returns an agent's published runs, from the `values` of each iteration.

    The k-th value of an iteration is the k-th run's, if the file has its runs in consecutive
    blocks.
    """
    num_runs = len(values.get(0, ()))
    table: list[list[float]] = []
    while len(values.get(iteration := len(table) * suite.stride, ())) == num_runs > 0:
        table.append(values[iteration])
    if not table:
        raise InputError(f"{path} has no iteration 0 for {agent}.")
    caveat = (
        f"{path} does not have all {num_runs} runs of {agent} at iteration {iteration}, so its "
        "curve ends before that."
    )
    # Dopamine counts iterations from 0, and logs each at its end.
    ends = (np.arange(len(table)) * suite.stride + 1) * suite.iteration_steps
    steps = np.diff(ends, prepend=0)[:, None]
    return Condition(
        task=game,
        name=_name(baseline_set, agent),
        source="published",
        runs=tuple(Curves(run[:, None], steps * np.nan, steps) for run in np.transpose(table)),
        frames_per_step=suite.frames_per_step,
        agent=_EARLY_JAX.get(agent, agent),
        is_unlinked=suite is _ATARI and baseline_set == "jax",
        is_sparse=suite.stride > 1,
        caveat=caveat if len(table) < len(values) else None,
        is_atari=suite is _ATARI,
    )


def _download(suite: _Suite, name: str, known_hash: str | None) -> Path:
    pooch.get_logger().setLevel(logging.WARNING)
    cache = Path(pooch.os_cache("lineage-rl")) / f"dopamine-{COMMIT}"
    address = f"{SOURCE}/{suite.folder}/data/{name}"
    try:
        path = Path(pooch.retrieve(address, known_hash, fname=name, path=cache))
    except (OSError, ValueError) as error:
        cause = type(error).__name__ if isinstance(error, OSError) else "another file came"
        raise InputError(
            f"Cannot download {address} ({cause}). Put Dopamine's baseline files in a folder, and "
            "pass it as --baselines."
        ) from None
    try:
        _read_rows(path)
    except InputError:
        path.unlink()  # Such as a proxy's login page, which must not stay in the cache.
        raise
    return path


# The mean returns of a random agent and of a human tester, from Wang and others (2016), as Dopamine
# and rliable list them. Episodes began with up to 30 no-ops, and lasted at most 108,000 frames.
# Like those two, we take 0 for random play in Video Pinball, where the paper's 16,256.9 is so near
# the human's that the game would swamp every mean.
RANDOM_AND_HUMAN = {
    "Alien": (227.8, 7127.7),
    "Amidar": (5.8, 1719.5),
    "Assault": (222.4, 742.0),
    "Asterix": (210.0, 8503.3),
    "Asteroids": (719.1, 47388.7),
    "Atlantis": (12850.0, 29028.1),
    "BankHeist": (14.2, 753.1),
    "BattleZone": (2360.0, 37187.5),
    "BeamRider": (363.9, 16926.5),
    "Berzerk": (123.7, 2630.4),
    "Bowling": (23.1, 160.7),
    "Boxing": (0.1, 12.1),
    "Breakout": (1.7, 30.5),
    "Centipede": (2090.9, 12017.0),
    "ChopperCommand": (811.0, 7387.8),
    "CrazyClimber": (10780.5, 35829.4),
    "Defender": (2874.5, 18688.9),
    "DemonAttack": (152.1, 1971.0),
    "DoubleDunk": (-18.6, -16.4),
    "Enduro": (0.0, 860.5),
    "FishingDerby": (-91.7, -38.7),
    "Freeway": (0.0, 29.6),
    "Frostbite": (65.2, 4334.7),
    "Gopher": (257.6, 2412.5),
    "Gravitar": (173.0, 3351.4),
    "Hero": (1027.0, 30826.4),
    "IceHockey": (-11.2, 0.9),
    "Jamesbond": (29.0, 302.8),
    "Kangaroo": (52.0, 3035.0),
    "Krull": (1598.0, 2665.5),
    "KungFuMaster": (258.5, 22736.3),
    "MontezumaRevenge": (0.0, 4753.3),
    "MsPacman": (307.3, 6951.6),
    "NameThisGame": (2292.3, 8049.0),
    "Phoenix": (761.4, 7242.6),
    "Pitfall": (-229.4, 6463.7),
    "Pong": (-20.7, 14.6),
    "PrivateEye": (24.9, 69571.3),
    "Qbert": (163.9, 13455.0),
    "Riverraid": (1338.5, 17118.0),
    "RoadRunner": (11.5, 7845.0),
    "Robotank": (2.2, 11.9),
    "Seaquest": (68.4, 42054.7),
    "Skiing": (-17098.1, -4336.9),
    "Solaris": (1236.3, 12326.7),
    "SpaceInvaders": (148.0, 1668.7),
    "StarGunner": (664.0, 10250.0),
    "Surround": (-10.0, 6.5),
    "Tennis": (-23.8, -8.3),
    "TimePilot": (3568.0, 5229.2),
    "Tutankham": (11.4, 167.6),
    "UpNDown": (533.4, 11693.2),
    "Venture": (0.0, 1187.5),
    "VideoPinball": (0.0, 17667.9),
    "WizardOfWor": (563.5, 4756.5),
    "YarsRevenge": (3092.9, 54576.9),
    "Zaxxon": (32.5, 9173.3),
}
