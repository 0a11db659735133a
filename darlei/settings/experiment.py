"""The settings of a whole run."""

import dataclasses
import itertools
import json
import math
from typing import Annotated, Literal, NamedTuple, get_args

from darlei.settings.design import Design, ParameterKind
from darlei.settings.lifetime import EVALUATION_EPISODES, EpisodeCount, LifetimeConfig, Part
from lerl.common.errors import suggestion
from lerl.common.settings import (
    Count,
    Fraction,
    Natural,
    NonNegative,
    Range,
    SettingError,
    Settings,
    comparable,
    name_of,
)
from lerl.common.workers.executor import Executor

MutationName = Literal[
    "grow_limb", "delete_limb", "limb_params", "density", "dof", "gear", "joint_angle"
]
StrategyName = Literal[
    "ageing", "speciation", "sharing", "novelty", "pareto", "archive", "coevolution"
]
Descriptor = tuple[str | Part, float, float, Annotated[Count, Range(at_most=1000)]]
DESCRIPTOR_NAMES = (
    *("limbs", "joints", "height", "mass", "motors"),
    *("speed", "distance", "effort", "power", "cost_of_transport", "head_height", "ground_time"),
)
Objective = tuple[str | Part, Literal["max", "min"]]
FOOT_DESCRIPTORS = tuple(f"ground_time[{foot}]" for foot in range(10))
Share = Annotated[float, Range(above=0, at_most=1)]
Age = Annotated[float, Range(at_least=1e-6, at_most=1000)]
_LIFETIMES_OF_A_BUDGET = 28
FINER = 4  # How many times as fine a timestep is, in a play-off and in a test of robustness.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Tournament(Settings):
    """The population and its selection (section 2.3). The tournaments are the paper's.

    Attributes:
        population_size: P, the number of founders.
        tournaments_per_generation: T. Each tournament makes one child.
        num_generations: The run has P + T × this many lifetimes. Raising it extends a finished run.
        total_steps: If given, the run's whole budget, in place of `num_generations`. It counts
            the steps of learning and of fitness episodes. `'auto'` is those of 28 lifetimes.
            Raising it extends a finished run.
        playoff_episodes: The new episodes that the four fittest bodies and the fittest founder
            each play, to choose the champion. With 0 it is the fittest, as in the paper. `'auto'`
            is 100, or what a stored run has. A race that ends with its own play-off needs no other.
        playoff_refinement: In either play-off, half of the episodes have a timestep that is this
            many times as fine, and the worse half counts. `'auto'` is 4, or what a stored run has.
        size: The contestants in a tournament.
        with_replacement: Whether one individual can be drawn twice for a tournament.
        mutations: The operators to choose from, by name or as functions `f(genotype, rng)`. For a
            robot, the default stands for the kinds of its parameters.
        selection: A strategy's name, or a function `f(population, tournament)`.
        niche_radius: For `speciation` and `sharing`, the distance within which bodies are alike.
        neighbours: For `novelty`, the nearest bodies whose distances are averaged.
        min_travel: The metres that an episode must cover, for `novelty`, for `coevolution`, and for
            a place on a front that has `cost_of_transport` among its `objectives`.
        bodies_per_terrain: For `coevolution`, the bodies that live on one terrain.
        descriptors: The axes of the archive. Each is a name or a function `f(individual)`, the two
            ends of its range, and the number of equal cells between them.
        objectives: What `pareto` selects for, and the report's front shows. Each is `'fitness'`, a
            descriptor's name or a function `f(individual)`, and then `'max'` or `'min'`.
    """

    population_size: Annotated[Count, Range(at_most=100_000)] = 100
    tournaments_per_generation: Count = 50
    num_generations: Natural = 10
    total_steps: Annotated[int, Range(at_least=1, at_most=10**15)] | Literal["auto"] | None = None
    playoff_episodes: Annotated[Natural, Range(at_most=100_000)] | Literal["auto"] = "auto"
    playoff_refinement: Annotated[Count, Range(at_most=32)] | Literal["auto"] = "auto"
    size: Annotated[Count, Range(at_most=100_000)] = 4
    with_replacement: bool = False
    mutations: tuple[MutationName | ParameterKind | Part, ...] = get_args(MutationName)
    selection: StrategyName | Part = "ageing"
    niche_radius: Annotated[float, Range(above=0, at_most=1)] = 0.7
    neighbours: Count = 5
    min_travel: NonNegative = 10.0
    bodies_per_terrain: Count = 4
    descriptors: tuple[Descriptor, ...] = (("limbs", 1.0, 11.0, 10), ("height", 0.0, 4.8, 24))
    objectives: tuple[Objective, ...] = (("distance", "max"), ("effort", "min"), ("limbs", "min"))

    def check(self) -> None:
        for field in ("mutations", "selection", "descriptors", "objectives"):
            object.__setattr__(self, field, comparable(getattr(self, field)))
        if not 0 < len(self.mutations) == len(set(map(name_of, self.mutations))):
            self.refuse("mutations", "must list at least one mutation, and no name twice.")
        if self.breeds and not self.with_replacement and self.size > self.population_size:
            self.refuse(
                "population_size",
                f"is {self.population_size}, too few for tournaments of {self.size} different "
                "individuals. Raise it, or lower Tournament.size.",
            )
        self._check_measures("descriptors", 1, DESCRIPTOR_NAMES)
        self._check_measures("objectives", 2, ("fitness", *DESCRIPTOR_NAMES))
        for _, low, high, _ in self.descriptors:
            if low >= high:
                self.refuse("descriptors", f"has the range {low:g} to {high:g}, which must rise.")

    def _check_measures(self, field: str, fewest: int, names: tuple[str, ...]) -> None:
        choices = [choice for choice, *_ in getattr(self, field)]
        if not fewest <= len(choices) == len(set(map(name_of, choices))):
            least = "one descriptor" if fewest == 1 else "two objectives"
            self.refuse(field, f"must list at least {least}, and no name twice.")
        for choice in choices:
            if isinstance(choice, str) and choice not in names + FOOT_DESCRIPTORS:
                known = f"{', '.join(names)} or ground_time[0] to [9]"
                hint = suggestion(choice, names)
                self.refuse(field, f"has {choice!r}, which is none of {known}.{hint}")

    @property
    def unused_fields(self) -> list[str]:
        """The fields whose values cannot change any lifetime."""
        fronts = ("pareto",) if self.travel_for_a_front else ()
        readers = {
            "niche_radius": ("speciation", "sharing"),
            "neighbours": ("novelty",),
            "min_travel": ("novelty", "coevolution", *fronts),
            "bodies_per_terrain": ("coevolution",),
            "descriptors": ("archive",),
            "objectives": ("pareto",),
        }
        is_ours = isinstance(self.selection, str)
        unused = [name for name, ours in readers.items() if is_ours and self.selection not in ours]
        if not self.breeds:
            unused += ["size", "with_replacement", "mutations", "tournaments_per_generation"]
        if self.has_budget:
            unused.append("num_generations")
        return unused

    @property
    def travel_for_a_front(self) -> float:
        """The metres that a body must cover to be on a front, or 0 if it need cover none.

        Toppling forward takes almost no work, so no gait could match its cost of transport.
        """
        has_cost = any(choice == "cost_of_transport" for choice, _ in self.objectives)
        return self.min_travel if has_cost else 0.0

    @property
    def episodes_of_a_finalist(self) -> int:
        """`playoff_episodes` as a number. With as many as a score has, both use one program."""
        return EVALUATION_EPISODES if self.playoff_episodes == "auto" else self.playoff_episodes

    @property
    def refinement_of_a_playoff(self) -> int:
        """`playoff_refinement` as a number."""
        return FINER if self.playoff_refinement == "auto" else self.playoff_refinement

    @property
    def has_budget(self) -> bool:
        return self.total_steps is not None

    @property
    def breeds(self) -> bool:
        return self.has_budget or self.num_generations > 0

    @property
    def num_lifetimes(self) -> int:
        return self.population_size + self.tournaments_per_generation * self.num_generations


@dataclasses.dataclass(frozen=True, kw_only=True)
class Racing(Settings):
    """How `Tournament.total_steps` is spent, after Li and others' (2020) successive halving.

    An age is a multiple of a body's lifetime, rounded up to whole batches. With the defaults every
    body has one whole lifetime, as in the paper.

    Attributes:
        ages: The ages at which a body pauses, and plays its fitness episodes.
        promoted_share: Of the bodies that have reached an age, the share that goes on to the next.
            A tuple has a share for each age but the last.
        min_episode_steps: A new body gets no lifetime if, acting at random, none of its copies
            stays up for this many steps.
        final_share: The share of the budget that is kept for the play-off, and for training its
            winner further. With 0 there is neither.
        finalists: The best bodies, which enter the play-off.
        playoff_age: The age to which each finalist learns before it.
        playoff_episodes: The new episodes that each finalist plays in it, and that the winner plays
            after each stage of its further training.
    """

    ages: tuple[Age, ...] = (1.0,)
    promoted_share: Share | tuple[Share, ...] = 0.25
    min_episode_steps: Natural = 0
    final_share: Fraction = 0.0
    finalists: Count = 3
    playoff_age: Age = 1.0
    playoff_episodes: EpisodeCount = 32

    def check(self) -> None:
        if not self.ages or any(first >= second for first, second in itertools.pairwise(self.ages)):
            self.refuse("ages", f"must be one or more rising numbers, not {list(self.ages)}.")
        if len(self.promoted_shares) != len(self.ages) - 1:
            self.refuse(
                "promoted_share",
                f"has {len(self.promoted_shares)} shares, but Racing.ages has {len(self.ages)} "
                "ages. Give one number, or a share for each age but the last.",
            )
        if self.final_share and self.playoff_age < self.ages[-1]:
            self.refuse("playoff_age", f"must be at least the last of the ages, {self.ages[-1]:g}.")

    @property
    def promoted_shares(self) -> tuple[float, ...]:
        """The share that goes on from each age but the last."""
        share = self.promoted_share
        return share if isinstance(share, tuple) else (share,) * (len(self.ages) - 1)

    @property
    def playoff(self) -> int:
        """The number of the play-off's stage. Those before it are the search's."""
        return len(self.ages)


class Stage(NamedTuple):
    """A part of a lifetime, from `start` to `end` in learning steps, with the `episodes` after it.

    A body that fails the test of `min_episode_steps` does not begin it. Half of the episodes have
    a timestep that is `refinement` times as fine.
    """

    id: int
    number: int
    start: int
    end: int
    episodes: int
    min_episode_steps: int = 0
    refinement: int = 1


@dataclasses.dataclass(frozen=True)
class Founders(Settings):
    """Bodies that take the first founders' places.

    Attributes:
        files: The paths of their MJCF files, in order. A folder stands for its `.xml` files. In
            Python, a `Genotype` may take a file's place. It is kept as its JSON text.
    """

    files: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        given = self.files if isinstance(self.files, tuple | list) else [self.files]
        files = [json.dumps(one.to_dict()) if hasattr(one, "to_dict") else one for one in given]
        object.__setattr__(self, "files", files)
        super().__post_init__()


@dataclasses.dataclass(frozen=True, kw_only=True)
class Workers(Executor):
    """Where lifetimes and a sweep's cells run. None of these settings changes a lifetime.

    It also takes `executor`, `cpus`, `gpus` and `tries`, which `docs/clusters.md` explains.

    Attributes:
        count: W, the lifetimes that run at once. `'auto'` is one for each core, but from two to
            eight for each GPU in use. On Ray it is as many as the nodes have room for at the start.
        timeout: The seconds without a sign of life after which a worker counts as hung.
    """

    count: Annotated[Count, Range(at_most=1024)] | Literal["auto"] = 10
    timeout: Annotated[float, Range(at_least=1)] = 600.0


@dataclasses.dataclass(frozen=True)
class Run(Settings):
    """What tells one run of an experiment from another.

    Attributes:
        seed: Every random stream of the run follows from it.
        wandb_project: The Weights & Biases project to which each lifetime is logged.
    """

    seed: Natural = 0
    _: dataclasses.KW_ONLY
    wandb_project: str | None = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Experiment(LifetimeConfig):
    """All the settings of a DARLEI run, for `run_experiment`.

    Its fields are `design`, `tournament`, `racing`, `founders`, `lifetime`, `ppo`, `task`, `arena`,
    `contest`, `physics`, `changes`, `workers` and `run`. Each holds the class of that name, with
    its defaults unless it is given. `bindings` holds lines of Gin for your own
    `@gin.configurable` parts.
    """

    design: Design = dataclasses.field(default_factory=Design)
    tournament: Tournament = dataclasses.field(default_factory=Tournament)
    racing: Racing = dataclasses.field(default_factory=Racing)
    founders: Founders = dataclasses.field(default_factory=Founders)
    workers: Workers = dataclasses.field(default_factory=Workers)
    run: Run = dataclasses.field(default_factory=Run)
    bindings: tuple[str, ...] = ()

    def check(self) -> None:
        given, places = len(self.founders.files), self.tournament.population_size
        if given > places:
            problem = f"names {given} bodies, but Tournament.population_size is {places}."
            raise SettingError("Founders", "files", problem)
        if given and self.design.robot:
            problem = "cannot be used with Design.robot, whose variants are the founders."
            raise SettingError("Founders", "files", problem)
        if self.arena.creatures_per_world > 1 and len(self.changes.variants) > 1:
            problem = (
                "must be None where masses, frictions or refinements are drawn for each episode, "
                "since the creatures of an arena share one world."
            )
            raise SettingError("Arena", "radius", problem)
        if self.tournament.selection == "coevolution" and self.task.name != "variable_terrain":
            problem = "= 'coevolution' needs Task.name = 'variable_terrain'."
            raise SettingError("Tournament", "selection", problem)
        if self.ppo.network and self.lifetime.inherited_steps:
            problem = "needs the default network, whose weights it fits to the child's joints."
            raise SettingError("Lifetime", "inherited_steps", problem)
        if self.task.is_game and (self.tournament.has_budget or self.lifetime.early_stop):
            problem = (
                f"= {self.task.name!r} cannot be used with Tournament.total_steps or "
                "Lifetime.early_stop, which would compare bodies that have met different opponents."
            )
            raise SettingError("Task", "name", problem)
        if self.tournament.total_steps == "auto":
            tournament = dataclasses.replace(self.tournament, total_steps=self._fitting_budget())
            object.__setattr__(self, "tournament", tournament)
        if self.tournament.has_budget:
            self._check_budget()
        elif self.racing != Racing():
            raise SettingError("Tournament", "total_steps", "must be given, for Racing to spend.")

    def _fitting_budget(self) -> int:
        """Returns the steps of 28 lifetimes, or more if the founders and the play-off need them."""
        whole = Stage(0, 0, 0, self.lifetime.steps_taken, self.lifetime.fitness_episodes)
        playoff = self.playoff_cost
        return max(
            _LIFETIMES_OF_A_BUDGET * self.cost_of(whole),
            2 * self._founders_cost + playoff,
            math.ceil((playoff + 1) / max(self.racing.final_share, 0.01)),
        )

    @property
    def _founders_cost(self) -> int:
        return self.tournament.population_size * self.cost_of(self.stage(0, 0))

    def _check_budget(self) -> None:
        racing, total = self.racing, self.total_steps
        if self.lifetime.early_stop:
            problem = "cannot be used with Tournament.total_steps. Racing.ages does the same."
            raise SettingError("Lifetime", "early_stop", problem)
        if racing.min_episode_steps > self.task.episode_steps:
            problem = f"must be at most Task.episode_steps, {self.task.episode_steps}."
            raise SettingError("Racing", "min_episode_steps", problem)
        founders, playoff = self._founders_cost, self.playoff_cost
        if founders + playoff > total:
            parts = "the founders' first stage" + (" and the play-off" if playoff else "")
            problem = f"is {total:,}, but {parts} can take {founders + playoff:,}."
            raise SettingError("Tournament", "total_steps", problem)
        if playoff > racing.final_share * total:
            problem = f"is too little of {total:,} steps for a play-off of {playoff:,}."
            raise SettingError("Racing", "final_share", problem)

    @property
    def total_steps(self) -> int:
        """The budget, or without one the learning steps that the run is planned to take."""
        return int(self.tournament.total_steps or self.steps_of(self.tournament.num_lifetimes))

    @property
    def playoff_cost(self) -> int:
        """The most steps that the play-off takes, with finalists of the search's last age."""
        racing, child = self.racing, self.tournament.population_size
        each = max(self.cost_of(self.stage(id, racing.playoff)) for id in (0, child))
        return racing.finalists * each if racing.final_share else 0

    @property
    def steps_of_the_winner(self) -> int:
        """The steps that are kept for training the winner of the play-off, on one worker."""
        return max(round(self.racing.final_share * self.total_steps) - self.playoff_cost, 0)

    def stage(self, id: int, number: int) -> Stage:
        """Returns body `id`'s stage of the search or the play-off, after all its earlier ones."""
        racing, is_founder = self.racing, id < self.tournament.population_size
        lifetime = self.lifetime if is_founder else self.lifetime.with_inheritance()

        def steps(age: float, updates: int = lifetime.num_updates) -> int:
            return math.ceil(round(age * updates, 9)) * lifetime.batch_size

        start = steps((0, *racing.ages)[number])
        if number == racing.playoff:  # Also children that inherit play off at one age with all.
            longest = max(self.lifetime.num_updates, self.lifetime.with_inheritance().num_updates)
            end = steps(racing.playoff_age, longest)
            return self.playing_off(Stage(id, number, start, end, 0))
        test = racing.min_episode_steps if number == 0 else 0
        return Stage(id, number, start, steps(racing.ages[number]), lifetime.fitness_episodes, test)

    def playing_off(self, stage: Stage) -> Stage:
        """Returns the stage with the episodes of the play-off after it."""
        finer = self.tournament.refinement_of_a_playoff
        return stage._replace(episodes=self.racing.playoff_episodes, refinement=finer)

    def cost_of(self, stage: Stage) -> int:
        """Returns the most steps that a stage can take."""
        test = math.ceil(stage.min_episode_steps / self.lifetime.horizon) * self.lifetime.batch_size
        return test + stage.end - stage.start + stage.episodes * self.task.episode_steps

    def steps_of(self, lifetimes: int) -> int:
        """Returns the learning steps that the first `lifetimes` are planned to take."""
        founders = min(lifetimes, self.tournament.population_size)
        own, inherited = self.lifetime.steps_taken, self.lifetime.with_inheritance().steps_taken
        return founders * own + (lifetimes - founders) * inherited

    @property
    def lifetime_config(self) -> LifetimeConfig:
        return LifetimeConfig(**{name: getattr(self, name) for name in LifetimeConfig.groups()})
