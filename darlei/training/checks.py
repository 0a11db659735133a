"""Refuses what cannot work before a run starts, and settles what `auto` means for it."""

import contextlib
import dataclasses
import json
import os
import pickle
import traceback
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from darlei import run_files, upgrade
from darlei.config import from_data, reread, to_data, to_gin
from darlei.evolution import Birth, Individual, niches
from darlei.evolution.descriptors import cell_of, gains
from darlei.evolution.racing import next_stage
from darlei.learning.fitness import EpisodeResults
from darlei.morphology.anatomy import Joints
from darlei.morphology.genotype import MAX_JOINTS
from darlei.morphology.importing import body_files_in, is_genotype_text
from darlei.morphology.robot_file import portable_name
from darlei.morphology.spaces import AnyGenotype, space_of
from darlei.physics.backends import open_backend
from darlei.physics.interface import Creatures
from darlei.records import read_records
from darlei.settings import PPO, Experiment, Founders, Tournament
from darlei.tasks.building import build_world, open_task
from darlei.tasks.environment import Environment, TimeStep
from darlei.tasks.rules import OBSERVATION_SIZE, Rules
from darlei.training.costs import Hardware, choose_hardware, estimate_resources
from darlei.training.founders import typical_body
from darlei.training.recorder import interrupted_stages
from darlei.training.repair import damaged_policies, describe_losses, remember
from lerl.common.errors import InputError, in_one_line
from lerl.common.reporting.progress import check_wandb
from lerl.common.runs.directory import RunDirectory, holds_run
from lerl.common.runs.lifecycle import RunPlan, has_finished
from lerl.common.settings import name_of

_GENERATIONS = "Tournament.num_generations"
_LIBRARIES = ("jax", "jaxlib", "flax", "optax", "numpy")
_SIMULATORS = ("brax", "mujoco", "mujoco-mjx", "warp-lang")


def plan_run(experiment: Experiment, folder: Path) -> tuple[Experiment, RunPlan]:
    """Returns the experiment as it will be run in `folder`, and the plan of that run.

    In a stored run, each `auto` stays what it first became.
    """
    stored = RunDirectory.open(folder, run_files.SYSTEM).describe() if holds_run(folder) else {}
    body = typical_body(experiment, folder)
    experiment, hardware = _resolve(_with_stored_choices(experiment, stored), body)
    device, reason = hardware.device, hardware.reason or stored.get("backend_reason", "")
    lifetimes = None if experiment.tournament.has_budget else experiment.tournament.num_lifetimes
    return experiment, RunPlan(
        folder=folder,
        system=run_files.SYSTEM,
        seed=experiment.run.seed,
        config=to_gin(experiment),
        device=device,
        libraries=_LIBRARIES + _SIMULATORS,
        details={"backend": hardware.backend, "backend_reason": reason, "num_lifetimes": lifetimes},
        writes=(run_files.INDIVIDUALS, run_files.BODIES, run_files.LOG),
        needs=estimate_resources(experiment, device, body),
        length=_GENERATIONS if stored.get("num_lifetimes") else length_setting(experiment),
        free=("Workers.", "Run.wandb_project"),
        reread=reread,
        remember=remember,
        is_complete=lambda _: _is_complete(experiment, folder),
    )


def length_setting(experiment: Experiment) -> str:
    """Returns the Gin name that extends the run."""
    return "Tournament.total_steps" if experiment.tournament.has_budget else _GENERATIONS


def _is_complete(experiment: Experiment, folder: Path) -> bool:
    """Says whether nothing is left to train or restore. It refuses a run that has lost a policy."""
    records = read_records(folder)
    if experiment.tournament.has_budget:
        results = [record.stage_result for record in records]
        if interrupted_stages(folder, records) or next_stage(results, (), experiment):
            return False
    elif len(records) != experiment.tournament.num_lifetimes:
        return False
    damaged = damaged_policies(folder, records, experiment.racing)
    if damaged and has_finished(folder) and not any(damaged.values()):
        raise InputError(describe_losses(folder, list(damaged)))
    return not damaged


def resolve_defaults(experiment: Experiment) -> tuple[Experiment, str]:
    """Settles each `auto` and makes paths absolute. Also returns the device that will be used.

    What cannot work is refused here, before anything is written.
    """
    experiment, hardware = _resolve(experiment, typical_body(experiment))
    return experiment, hardware.device


def _resolve(experiment: Experiment, body: AnyGenotype) -> tuple[Experiment, Hardware]:
    # Workers inherit this. Otherwise the first process to start takes most of the GPU's memory.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    check_wandb(experiment.run.wandb_project, "Run.wandb_project")
    validate_user_parts(experiment, body)
    hardware = choose_hardware(experiment, body)
    model = "explicit" if experiment.physics.model == "auto" else experiment.physics.model
    physics = dataclasses.replace(experiment.physics, backend=hardware.backend, model=model)
    files = tuple(file for given in experiment.founders.files for file in _bodies_in(given))
    tournament = dataclasses.replace(
        experiment.tournament,
        playoff_episodes=experiment.tournament.episodes_of_a_finalist,
        playoff_refinement=experiment.tournament.refinement_of_a_playoff,
    )
    robot = experiment.design.robot
    design = dataclasses.replace(experiment.design, robot=robot and portable_name(robot))
    resolved = dataclasses.replace(
        experiment, design=design, physics=physics, tournament=tournament, founders=Founders(files)
    )
    return resolved, hardware


def _with_stored_choices(experiment: Experiment, stored: Mapping[str, Any]) -> Experiment:
    """Replaces each `auto` by what it became in the run whose `run.json` is `stored`."""
    physics, tournament = experiment.physics, experiment.tournament
    if stored and physics.backend == "auto":
        physics = dataclasses.replace(physics, backend=stored.get("backend", "auto"))
    if stored and physics.model == "auto":
        model = upgrade.recorded_value(stored, "Physics.model")
        physics = dataclasses.replace(physics, model=model)
    for name in ("playoff_episodes", "playoff_refinement"):
        if stored and getattr(tournament, name) == "auto":
            value = upgrade.recorded_value(stored, f"Tournament.{name}")
            tournament = dataclasses.replace(tournament, **{name: value})
    return dataclasses.replace(experiment, physics=physics, tournament=tournament)


def _bodies_in(given: str) -> list[str]:
    return [given] if is_genotype_text(given) else list(map(str, body_files_in(given)))


def validate_user_parts(experiment: Experiment, body: AnyGenotype) -> None:
    """Tries the user's own parts on one body, so that a mistake shows at once."""
    rng = np.random.default_rng(0)
    task, fitness = experiment.task, experiment.lifetime.fitness
    own = {
        "Task.name": [task.name],
        "Task.rewards": task.rewards,
        "Lifetime.fitness": [fitness],
        "PPO.network": [experiment.ppo.network],
        "Tournament.mutations": experiment.tournament.mutations,
        "Tournament.selection": [experiment.tournament.selection],
        "Tournament.descriptors": [choice for choice, *_ in experiment.tournament.descriptors],
        "Tournament.objectives": [choice for choice, _ in experiment.tournament.objectives],
        "Design.constraints": experiment.design.constraints,
    }
    for setting, choices in own.items():
        for part in filter(callable, choices):
            _check_serialisable(setting, part)
    with _attributing_errors_to("Task.name"):
        world = build_world(body, task, experiment.arena, physics=experiment.physics)
    is_users = callable(task.name) or space_of(body).has_own_physics
    if is_users and experiment.physics.backend in ("mjx", "warp"):
        with open_backend(experiment.physics, world, worlds=1):  # It names what it cannot simulate.
            pass
    for mutation in filter(callable, experiment.tournament.mutations):
        with _attributing_errors_to("Tournament.mutations"):
            if not isinstance(mutation(body, rng), type(body) | None):
                raise TypeError(f"{name_of(mutation)} must return a {type(body).__name__} or None")
    for test in experiment.design.constraints:
        with _attributing_errors_to("Design.constraints"):
            if not isinstance(answer := test(body), bool | np.bool_):
                raise TypeError(f"{name_of(test)} must return True or False, not {answer!r}")
    measured = Individual(
        Birth(0, body), 1.0, 1.0, 1.0, 1.0, ground_time=(0.5,), power=1.0, cost_of_transport=1.0
    )
    with _attributing_errors_to("Tournament.objectives"):
        gains([measured], experiment.tournament)
    with _attributing_errors_to("Tournament.descriptors"):
        cell_of(measured, experiment.tournament)
    if callable(experiment.tournament.selection):
        with _attributing_errors_to("Tournament.selection"):
            _validate_selection(body, experiment.tournament)
    if callable(task.name) or task.rewards or callable(fitness) or experiment.ppo.network:
        _validate_lifetime(body, experiment)


def _validate_selection(body: AnyGenotype, settings: Tournament) -> None:
    """Tries a user's selection on founders of whom one has failed."""
    ids = range(settings.population_size)
    founders = [Individual(Birth(0, body), None)]
    founders += [
        Individual(Birth(id, body), id, speed=id, distance=id, effort=id, power=id)
        for id in ids[1:]
    ]
    for niche in niches(founders, settings):
        if not isinstance(niche, Mapping) or not set(niche) <= set(ids):
            raise TypeError("it must return a list of dictionaries, each from ids to merits")
        sorted(niche.values())


def _validate_lifetime(body: AnyGenotype, experiment: Experiment) -> None:
    """Traces one step of the task, and tries the user's network and fitness."""

    def first_step(environment: Environment, key: jax.Array) -> TimeStep:
        episodes = environment.reset(key, 2)
        action = np.zeros((*episodes.length.shape, MAX_JOINTS), np.float32)
        step: Any = episodes, action, np.ones(2, bool)
        _check_task_state(episodes.creatures, environment.play(*step)[0])
        environment.scene(episodes.creatures)
        return environment.step(episodes, step[1], key, step[2])[1]

    physics = dataclasses.replace(experiment.physics, backend="mujoco")
    settings = dataclasses.replace(experiment.lifetime_config, physics=physics)
    with (
        _attributing_errors_to("Task.name or Task.rewards"),
        open_task(body, settings) as environment,
    ):
        timestep = jax.eval_shape(first_step, environment, jax.random.key(0))
        if experiment.ppo.network:
            _validate_network(body, environment, experiment.ppo)
        relying = {
            "Lifetime.inherited_steps": experiment.lifetime.inherited_steps,
            f"PPO.observation = {experiment.ppo.observation!r}": experiment.ppo.observation
            != "full",
            "PPO.position_gain": experiment.ppo.position_gain,
            "PPO.velocity_gain": experiment.ppo.velocity_gain,
        }
        if callable(experiment.task.name) and any(relying.values()):
            _check_observation_layout(environment, next(filter(relying.get, relying)))
    if callable(fitness := experiment.lifetime.fitness):
        ones = np.ones(experiment.lifetime.fitness_episodes)
        terms = dict.fromkeys([*timestep.terms, "forfeit"], ones)
        with _attributing_errors_to("Lifetime.fitness"):
            float(
                fitness(
                    EpisodeResults(ones, terms, ones, ones, ones, ones < 0, ones, ones, ones, ones),
                    body,
                )
            )


def _check_task_state(started: Creatures, stepped: Creatures) -> None:
    """Refuses a `task_state` that a compiled loop could not carry, or reset for one creature."""
    first, second = (
        jax.tree.map(lambda x: (jnp.result_type(x).name, jnp.shape(x)), creatures.task_state)
        for creatures in (started, stepped)
    )
    if first != second:
        raise TypeError(f"`start` gives the task_state {first}, but `next_state` gives {second}")
    if any(jnp.shape(x)[:2] != started.qpos.shape[:2] for x in jax.tree.leaves(started.task_state)):
        raise TypeError("each array of a task_state must begin with the axes (world, creature)")


def _validate_network(body: AnyGenotype, environment: Environment, settings: PPO) -> None:
    from darlei.learning.agent import Agent  # It loads Brax.

    def first_actions(key: jax.Array, joints: Joints) -> Any:
        observation = environment.reset(key, 2).observation
        agent = Agent.create(key, observation.shape[-1], settings, joints)
        if agent.params.keys() != {"params"}:
            raise TypeError("it may have no variables but its `params`")
        return agent.predict(observation, settings)

    with _attributing_errors_to("PPO.network"):
        jax.eval_shape(first_actions, jax.random.key(0), space_of(body).joints(body))


def _check_observation_layout(environment: Environment, setting: str) -> None:
    @jax.jit
    def observations(key: jax.Array) -> tuple[jax.Array, jax.Array]:
        creatures, rules = environment.reset(key, 1).creatures, environment.rules
        action = jax.random.uniform(key, (*creatures.head_position.shape[:-1], MAX_JOINTS))
        seen = environment.body, creatures, action
        return rules.observe(*seen)[..., :OBSERVATION_SIZE], Rules.observe(rules, *seen)

    theirs, ours = observations(jax.random.key(0))
    if theirs.shape != ours.shape or not np.allclose(theirs, ours):
        raise InputError(
            f"With {setting}, a task's observation must begin with that of darlei.Rules, since "
            "that setting finds each input by its place. Any observation suits PPO.observation = "
            "'full', with 0 for PPO.position_gain and PPO.velocity_gain, and no inherited steps."
        )


def _check_serialisable(setting: str, part: Callable[..., Any]) -> None:
    try:
        pickle.dumps(part)
        from_data(json.loads(json.dumps(to_data(part))))
    except (pickle.PicklingError, AttributeError, TypeError, ValueError, InputError):
        raise InputError(
            f"{setting}: {name_of(part)} cannot be sent to workers and stored. Give a "
            "function or class from the top level of a module, with plain data as its arguments."
        ) from None


@contextlib.contextmanager
def _attributing_errors_to(setting: str) -> Iterator[None]:
    """Says where the user's code failed, in one line."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        theirs = [
            f" in {frame.f_code.co_filename}:{line}"
            for frame, line in traceback.walk_tb(error.__traceback__)
            if "site-packages" not in frame.f_code.co_filename
            and not frame.f_globals["__name__"].startswith(("darlei.", "contextlib"))
        ]
        cause = in_one_line(error)
        raise InputError(f"{setting} failed{''.join(theirs[-1:])}: {cause}") from error
