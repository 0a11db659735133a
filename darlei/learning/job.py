"""What a worker is given, and what it gives back. Neither needs JAX."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from darlei import upgrade
from darlei.config import from_data, to_data
from darlei.morphology.spaces import AnyGenotype, genotype_from
from darlei.settings import LifetimeConfig, Stage

OK = "ok"
STILLBORN = "stillborn: it falls at once, whatever it does"


@dataclasses.dataclass(frozen=True)
class Opponent:
    """A body that has learned a game, with the arrays of its policy."""

    id: int
    genotype: AnyGenotype
    policy: Mapping[str, np.ndarray] = dataclasses.field(compare=False)


@dataclasses.dataclass(frozen=True)
class Job:
    """All that one lifetime depends on, so running it again gives the same result.

    Attributes:
        id: The body's number in its run.
        start: A policy to begin with, as in `Agent.to_arrays`.
        threshold: Learning stops early if the predicted return is below it.
        stage: If set, the job is only that part of the lifetime.
        paused: The `Result.paused` of the stage before, from which this one goes on.
        opponents: The bodies that it meets in a game. Without any, it meets a dummy of itself.
    """

    id: int
    seed: int
    genotype: AnyGenotype
    settings: LifetimeConfig
    start: Mapping[str, np.ndarray] | None = dataclasses.field(default=None, compare=False)
    threshold: float | None = None
    stage: Stage | None = None
    paused: Mapping[str, np.ndarray] | None = dataclasses.field(default=None, compare=False)
    opponents: tuple[Opponent, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        """Returns plain data for JSON, without `start` and `paused`. Opponents are only ids."""
        genotype, settings = self.genotype.to_dict(), to_data(self.settings)
        plain = {"id": self.id, "seed": self.seed, "bar": self.threshold}
        stage = {"stage": self.stage._asdict()} if self.stage else {}
        opponents = {"opponents": [one.id for one in self.opponents]} if self.opponents else {}
        return plain | stage | opponents | {"genotype": genotype, "settings": settings}

    @classmethod
    def from_dict(
        cls, data: Mapping[str, Any], start: Mapping[str, np.ndarray] | None = None
    ) -> Job:
        """Reads what `to_dict` gave, in any release. The job has no `paused` and no `opponents`."""
        stored = upgrade.job_settings(from_data(data["settings"]))
        kinds = LifetimeConfig.groups()
        groups: dict[str, Any] = {name: kinds[name](**values) for name, values in stored.items()}
        genotype = genotype_from(data["genotype"])
        settings, stage = LifetimeConfig(**groups), data.get("stage") and Stage(**data["stage"])
        return cls(data["id"], data["seed"], genotype, settings, start, data.get("bar"), stage)


@dataclasses.dataclass(frozen=True)
class Measures:
    """How well a body did in the end. All are None if its lifetime failed.

    `last_steps_reward` and `promise`, the predicted return, are measured during learning. The
    others come from the fitness episodes. `head_height`, `air_time`, `deepest_contact` and
    `ground_time`, each foot's share of the time on the ground, come from the one that is recorded.
    A body that gains no distance has no `cost_of_transport`.
    """

    fitness: float | None = None
    episode_return: float | None = None
    mean_step_reward: float | None = None
    last_steps_reward: float | None = None
    speed: float | None = None
    episode_length: float | None = None
    collisions: float | None = None
    fitness_blow_ups: int | None = None
    distance: float | None = None
    effort: float | None = None
    promise: float | None = None
    head_height: float | None = None
    ground_time: tuple[float, ...] | None = None
    power: float | None = None
    cost_of_transport: float | None = None
    peak_torque: float | None = None
    air_time: float | None = None
    deepest_contact: float | None = None


@dataclasses.dataclass(frozen=True)
class Result:
    """What a lifetime, or one stage of it, gave.

    `steps`, `blow_ups` and `curve` include any earlier stages.

    Attributes:
        status: `OK`, or why the lifetime failed.
        steps: The steps that it learned from.
        blow_ups: The times that the simulation blew up while it learned.
        reward_terms: Each term's mean sum over a fitness episode.
        curve: The learning curve, with a row for each update.
        policy: The trained policy, as in `Agent.to_arrays`.
        walk: The `qpos` at each step of the recorded fitness episode.
        cost: All the steps that this job alone simulated, for whatever purpose.
        paused: What the next stage goes on from.
        scene: The recorded episode's `others` and `goal`, where there are any.
        episodes: Each fitness episode's `advance`, and its sum of each reward term.
    """

    status: str
    seconds: float
    steps: int = 0
    blow_ups: int = 0
    measures: Measures = dataclasses.field(default_factory=Measures)
    reward_terms: dict[str, float] = dataclasses.field(default_factory=dict)
    curve: list[dict[str, float]] = dataclasses.field(default_factory=list)
    policy: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    walk: np.ndarray | None = None
    cost: int = 0
    paused: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    scene: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    episodes: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
