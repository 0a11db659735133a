"""Finds the conditions on different games that are one method."""

import collections
import dataclasses
import re
from collections.abc import Callable, Hashable, Sequence

from lerl.analysis.curves import Condition
from lerl.analysis.factors import Factors, own_name
from lerl.common.runs.comparing import path_without_seed


@dataclasses.dataclass(frozen=True)
class Method:
    """A condition on each of its games. Its name is its `own_name` and a grid's `labels`."""

    own_name: str
    labels: str
    games: dict[str, Condition]
    settings: frozenset[frozenset[tuple[str, str]]]  # Each different set, but for the game.

    @property
    def name(self) -> str:
        return f"{self.own_name} {self.labels}".strip()

    @property
    def first(self) -> Condition:
        return next(iter(self.games.values()))

    @property
    def varying_settings(self) -> list[str]:
        varying = frozenset.union(*self.settings) - frozenset.intersection(*self.settings)
        return sorted({name for name, _ in varying})


def find_methods(conditions: Sequence[Condition], factors: Factors) -> list[Method]:
    """Joins those that have the same name or the same settings, once the game is taken out."""
    has_folders = len(set(map(_folder, conditions)) - {""}) > 1
    methods = []
    for condition in conditions:
        name, labels = own_name(condition), factors.labels(condition)
        name = name if condition.source == "published" else _without_game(name, condition.task)
        if not (name or labels):
            name = _without_game(_folder(condition), condition.task) if has_folders else ""
            name = name or condition.agent or "default"
        settings = frozenset(s for s in condition.settings if s[0] not in factors.game_settings)
        methods.append(Method(name, labels, {condition.task: condition}, frozenset([settings])))
    methods = _joined(methods, lambda method: (method.name, method.settings))
    methods = _joined(methods, lambda method: method.name)
    methods = _joined(methods, lambda m: m.settings if m.first.source == "lerl" else m.name)
    uses: collections.Counter[str] = collections.Counter()
    for place, method in enumerate(methods):
        uses[method.name] += 1
        if uses[method.name] > 1:
            numbered = f"{method.own_name} ({uses[method.name]})".strip()
            methods[place] = dataclasses.replace(method, own_name=numbered)
    return methods


def _joined(methods: Sequence[Method], key: Callable[[Method], Hashable]) -> list[Method]:
    """Those that share a key become one, unless two of them play the same game."""
    groups = collections.defaultdict(list)
    for method in methods:
        groups[key(method)].append(method)
    found = []
    for group in groups.values():
        games = {game: condition for method in group for game, condition in method.games.items()}
        if len(games) < sum(len(method.games) for method in group):
            found += group
        else:
            settings = frozenset.union(*(method.settings for method in group))
            found.append(dataclasses.replace(group[0], games=games, settings=settings))
    return found


def _folder(condition: Condition) -> str:
    """`dqn` for `runs/dqn/Pong/seed_0`."""
    path = condition.runs[0].path
    return path_without_seed(path).parent.name if path else ""


def game_pattern(task: str) -> str:
    """Matches the spellings of a task, such as `space_invaders`, where case is ignored."""
    letters = re.sub(r"-MinAtar$|-v\d+$|[\W_]", "", task)
    return "[-_ ]?".join(letters) + r"([-_ ]?MinAtar|-v\d+)?(?![^\W_])"


def _without_game(name: str, task: str) -> str:
    """`dqn` for `dqn_space_invaders`, `dqn game_name=Pong`, and a second folder's `dqn (2)`."""
    pattern = rf"(^|[-_ .,/]+)((?<!\S)\w+=)?{game_pattern(task)}|(^| )\(\d+\)$"
    bare = re.sub(pattern, "", name, flags=re.IGNORECASE)
    return name if bare == name else bare.strip("-_ .,/")
