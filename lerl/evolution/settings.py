"""The settings of evolution."""

import dataclasses
import itertools
from collections.abc import Callable, Mapping
from typing import Annotated, Literal

import jax

from lerl.common.errors import InputError
from lerl.common.settings import (
    Count,
    Fraction,
    Natural,
    NonNegative,
    Range,
    Settings,
    checked_argument,
)
from lerl.evolution.hyperparameters import Ranges

MAX_POPULATION = 4096


@dataclasses.dataclass(frozen=True, kw_only=True)
class Evolution(Settings):
    """The population and how it evolves. Its size is the sum of the four `num_` counts.

    The paper gives the cycle, the elite, the general and the number of children. The other defaults
    are ours. The settings from `crossover` on go beyond the paper, and are off by default.

    Attributes:
        cycle: The iterations between evolutions. None turns evolution off.
        num_elite: E1, the best members, which stay and are the parents.
        num_general: E2, the next best, which stay.
        num_mutants: Em, the members that are replaced by a mutant.
        num_crossovers: Ec, the members that are replaced by a crossover.
        performance_weight: w_ρ, the weight of the score in a member's value.
        lineage_weight: w_φ, the weight of its lineage.
        zeta_o: ζ_o, the share of its lineage that a member keeps at each evolution.
        zeta_m: ζ_m, the share of its parent's lineage that a mutant inherits.
        zeta_c: ζ_c, the share of its parents' mean lineage that a crossover inherits.
        v_part: The chance that a mutation changes a layer.
        v_range: A mutation multiplies each weight by a factor within 1 ± this.
        v_range_decay: What `v_range` falls by at each evolution.
        v_range_min: The floor of `v_range`.
        score: ρ is the training return of the last `'iteration'` or of the whole `'cycle'`, or the
            return of the last `'evaluation'`. `'rewards'` is those of the cycle's own steps,
            divided by the episodes that ended in it, or by 1.
        perception: The layers that a crossover takes from its first parent. By default they are the
            convolutions, or else the first layer.
        potential: A JAX function of `(scores, previous)` to use in place of the lineage.
        crossover: `'paper'`, `'fitted'` to the parents' Q-values, or the `'mean'` of the elite.
        common_founder: Whether all members start from the same weights.
        average_elite: With the `'mean'` crossover, whether the elite also become their own mean.
        average_all: Whether all members' weights become their mean before children are made. No
            member's learning is then lost, and selection acts on the `hyperparameters` alone.
        shared_replay: Whether each member also stores the others' steps, after each iteration.
        learning_rate_spread: The founders' learning rates are log-uniform within this factor.
        learning_rate_change: A child's learning rate is its parent's, times 1 ± this.
        hyperparameters: The algorithm's settings that members inherit, each with its range, as in
            `{'gamma': (0.9, 0.999)}`. The founders' values cover the ranges.
        hyperparameter_step: Each of a child's moves by at most this share of its range.
        single_agent: The control: one agent takes all the members' steps, and nothing evolves.
        halvings: A search in place of evolution. Before each of these iterations the worse members
            are dropped, and the others share their steps. After the last, one is left.
    """

    cycle: Count | None = 5
    num_elite: Count = 2
    num_general: Natural = 2
    num_mutants: Natural = 1
    num_crossovers: Natural = 2
    performance_weight: NonNegative = 0.7
    lineage_weight: NonNegative = 0.3
    zeta_o: Fraction = 0.5
    zeta_m: Fraction = 0.9
    zeta_c: Fraction = 0.8
    v_part: Fraction = 0.5
    v_range: Fraction = 0.2
    v_range_decay: NonNegative = 0.004
    v_range_min: Fraction = 0.05
    score: Literal["iteration", "cycle", "evaluation", "rewards"] = "iteration"
    perception: tuple[str, ...] | None = None
    potential: Callable[[jax.Array, jax.Array], jax.Array] | None = None
    crossover: Literal["paper", "fitted", "mean"] = "paper"
    common_founder: bool = False
    average_elite: bool = False
    average_all: bool = False
    shared_replay: bool = False
    learning_rate_spread: Annotated[float, Range(at_least=1, at_most=1000)] = 1.0
    learning_rate_change: Annotated[float, Range(at_least=0, below=1)] = 0.0
    hyperparameters: Mapping[str, tuple[float, float]] = dataclasses.field(default_factory=Ranges)
    hyperparameter_step: Fraction = 0.15
    single_agent: bool = False
    halvings: tuple[Count, ...] = ()

    @property
    def population_size(self) -> int:
        return self.num_survivors + self.num_mutants + self.num_crossovers

    @property
    def num_survivors(self) -> int:
        return self.num_elite + self.num_general

    @property
    def varies_learning_rate(self) -> bool:
        return self.learning_rate_spread > 1 or self.learning_rate_change > 0

    @property
    def unused_fields(self) -> list[str]:
        """Returns the fields whose values cannot change what any member learns."""
        if self.single_agent:
            names = (field.name for field in dataclasses.fields(self))
            return [name for name in names if not name.startswith(("num_", "single_agent"))]
        return self._unused_in_selection + ["hyperparameter_step"] * (
            self.cycle is None or not self.hyperparameters
        )

    @property
    def _unused_in_selection(self) -> list[str]:
        mutation, lineage = (
            ["v_part", "v_range", "v_range_decay", "v_range_min"],
            ["zeta_o", "zeta_m", "zeta_c"],
        )
        if self.cycle is None:
            ranking = ["performance_weight", "lineage_weight", "potential", *lineage]
            ranking += [] if self.halvings else ["score"]
            return [
                *ranking,
                *mutation,
                "perception",
                "crossover",
                "average_elite",
                "average_all",
                "learning_rate_change",
            ]
        if self.lineage_weight == 0:
            return lineage
        # Crossovers become mutants where a network has no perception, so those settings may count.
        return ["zeta_c"] * (self.num_crossovers == 0) + ["zeta_o"] * (self.potential is not None)

    def opens(self, iteration: int) -> bool:
        """Tells whether an evolution comes before this iteration's training."""
        return self.cycle is not None and iteration > 0 and iteration % self.cycle == 0

    def check(self) -> None:
        self._check_ranges()
        if self.population_size > MAX_POPULATION:
            counts = ("num_elite", "num_general", "num_mutants", "num_crossovers")
            self.refuse(
                max(counts, key=lambda count: getattr(self, count)),
                f"makes {self.population_size:,} members, and the limit is {MAX_POPULATION:,}.",
            )
        if self.halvings:
            self._check_halvings()
        if self.cycle is None:
            return
        if self.num_crossovers > 0 and self.num_elite < 2:
            self.refuse("num_elite", "must be at least 2 unless num_crossovers is 0.")
        if self.average_elite and self.crossover != "mean":
            self.refuse("average_elite", "needs Evolution.crossover = 'mean'.")
        if not self.common_founder:
            need = (
                "needs Evolution.common_founder = True. The mean of unrelated networks is broken."
            )
            if self.crossover == "mean" and (self.num_crossovers or self.average_elite):
                self.refuse("crossover", f"= 'mean' {need}")
            if self.average_all:
                self.refuse("average_all", need)
        if self.performance_weight == self.lineage_weight == 0:
            self.refuse("performance_weight", "and lineage_weight cannot both be 0.")
        if self.v_range < self.v_range_min:
            self.refuse("v_range", f"must be at least its floor, v_range_min = {self.v_range_min}.")

    def _check_halvings(self) -> None:
        if any(first >= second for first, second in itertools.pairwise(self.halvings)):
            self.refuse("halvings", f"must be rising iterations, not {list(self.halvings)}.")
        if self.cycle is not None or self.shared_replay or self.single_agent:
            self.refuse(
                "halvings",
                "is for members that learn apart. It needs Evolution.cycle = None, and neither "
                "shared_replay nor single_agent.",
            )

    def _check_ranges(self) -> None:
        ranges = Ranges()
        for name, given in self.hyperparameters.items():
            try:
                low, high = ranges[name] = checked_argument(name, given, tuple[float, float])
            except InputError:
                low = high = 0
            if not (isinstance(name, str) and low < high):
                self.refuse("hyperparameters", f"must give {name!r} (low, high), not {given!r}.")
        object.__setattr__(self, "hyperparameters", Ranges(sorted(ranges.items())))
        if "learning_rate" in ranges and self.varies_learning_rate:
            self.refuse(
                "hyperparameters",
                "has 'learning_rate', so leave out learning_rate_spread and learning_rate_change.",
            )
