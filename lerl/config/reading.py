"""From Gin files and bindings to an `Experiment`. No binding is dropped without a word."""

import dataclasses
import functools
import inspect
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from lerl.algorithms import Algorithm
from lerl.algorithms.dopamine import Optimizer
from lerl.algorithms.dopamine.imports import networks
from lerl.common.errors import InputError, suggestion
from lerl.common.gin.bind import GinTable, gin_names
from lerl.common.gin.parse import Reference
from lerl.common.gin.read import read_usable_lines
from lerl.common.gin.registry import REQUIRED
from lerl.common.gin.write import left_to_gin
from lerl.common.settings import Settings, unbind
from lerl.config import dopamine_subclass, table
from lerl.envs import AtariPreprocessing, Spec
from lerl.envs.atari import create_atari_environment
from lerl.envs.gym import SUCCESSORS, create_gym_environment
from lerl.envs.minatar import create_minatar_env
from lerl.envs.names import canonical_arguments, without_version
from lerl.evolution import Evolution
from lerl.replay import Dataset, Replay
from lerl.settings import Experiment, Runner, environment_spec


@dataclasses.dataclass(frozen=True)
class Loaded:
    """An experiment as Gin gave it, with notes for its user."""

    experiment: Experiment
    notes: tuple[str, ...]  # One for each binding that has no meaning here, or a changed one.


@dataclasses.dataclass(frozen=True)
class Tasks(Settings):
    """Several tasks, each of which gets a population and a folder of its own.

    Attributes:
        bindings: Maps each task's name to the list of bindings that make it that task.
        reuse_perceptions: Whether each task starts from the perceptions of the one before.
    """

    bindings: Mapping[str, Sequence[str]] = dataclasses.field(default_factory=dict)
    reuse_perceptions: bool = False

    def check(self) -> None:
        for name, bindings in self.bindings.items():
            if (
                not isinstance(name, str)
                or not re.fullmatch(r"\w[\w -]*", name)
                or name == "figures"
            ):
                self.refuse("bindings", f"names a task {name!r}, which cannot be its folder.")
            if not isinstance(bindings, list | tuple) or not all(
                isinstance(b, str) for b in bindings
            ):
                self.refuse("bindings", f"must give {name!r} a list of bindings, as strings.")
        if self.reuse_perceptions and len(self.bindings) < 2:
            self.refuse("reuse_perceptions", "needs two or more tasks in Tasks.bindings.")


def load_tasks(files: Sequence[str | Path], bindings: Sequence[str]) -> Tasks:
    """Reads `Tasks.*` alone, with which one command trains a population on each task."""
    return _tasks(table.read(files, bindings))


def load_gin(
    files: Sequence[str | Path],
    bindings: Sequence[str] = (),
    seed: int | None = None,
    create_environment: Callable[..., Any] | None = None,
) -> Loaded:
    """Reads `files`, then `bindings`. A `seed` or a `create_environment` wins over both."""
    gin = table.read(files, bindings)
    with gin.placing_errors(), gin.in_force():
        return _load(gin, seed, create_environment)


def load_agent(config: str, spec: Spec) -> Algorithm:
    """Reads only the agent of a `config.gin`, so its environment's module may be absent."""
    gin = GinTable(read_usable_lines(config), table.VOCABULARY)
    entry = _agent_entry(gin)
    return _with_network(gin, gin.fill(entry.settings, entry.names), spec)


def _tasks(gin: GinTable) -> Tasks:
    return gin.fill(Tasks, gin_names(Tasks, "Tasks"))


def _load(gin: GinTable, seed: int | None, given: Callable[..., Any] | None) -> Loaded:
    _refuse_what_cannot_work(gin)
    _tasks(gin)

    entry = _agent_entry(gin)
    agent = gin.fill(entry.settings, entry.names)
    settings: dict[str, Any] = {}
    if "optimizer" in agent.run_settings:
        settings["optimizer"] = gin.fill(Optimizer, table.OPTIMIZER)
    if "replay" in agent.run_settings:
        settings["replay"] = gin.fill(Replay, _replay_names(gin, agent))
    stock = entry.stock or entry
    runner_names = _latest(gin, table.RUNNER, table.RUNNER_ALIASES)
    settings["runner"] = gin.fill(Runner, runner_names, **stock.runner_defaults)
    settings["evolution"] = gin.fill(Evolution, table.EVOLUTION)
    has_dataset = gin.written(table.DATASET["path"]) is not None
    dataset = gin.fill(Dataset, table.DATASET) if has_dataset else None
    gin.latest(*table.ENVIRONMENT)
    create_environment = gin.configure(given) if given else _environment(gin, has_dataset)
    # A misspelt name is the likely cause of any later error, so it is reported first.
    seed_name = entry.seed_name
    gin.check_all_used(harmless=[seed_name, *table.IGNORED, *table.FIXED, *_names_of_every_part()])
    if create_environment is not None:
        _require_arguments(gin, create_environment)
        create_environment = _with_preprocessing(gin, create_environment, stock.atari_defaults)
        create_environment = _in_one_spelling(gin, create_environment)

    seed_is_bound = gin.written(seed_name) is not None
    experiment = gin.fill(
        Experiment,
        {"seed": seed_name} if seed_is_bound and seed is None else {},
        create_environment=create_environment,
        agent=agent,
        seed=seed or 0,
        dataset=dataset,
        **settings,
    )
    spec = environment_spec(experiment)
    _refuse_unused_preprocessing(gin, spec)
    experiment = dataclasses.replace(experiment, bindings=gin.other_bindings())
    experiment, notes = dopamine_subclass.carried_over(gin, experiment, spec, seed)
    experiment = dataclasses.replace(experiment, agent=_with_network(gin, experiment.agent, spec))
    is_own_atari = spec.sticky_actions is not None and not _is_stock_atari(create_environment)
    if stock.atari_defaults and is_own_atari:
        notes.append("Your own environment must set max_noops itself, which Atari 100k has at 30.")
    return Loaded(experiment, (*notes, *_notes(gin, experiment)))


def _refuse_what_cannot_work(gin: GinTable) -> None:
    for binding in gin.unused():
        selector = binding.name.partition(".")[0]
        if selector in table.REFUSED_SELECTORS:
            raise gin.error(binding.name, f"is refused: {table.REFUSED_SELECTORS[selector]}.")
    for name, (default, reason) in table.FIXED.items():
        if gin.written(name, default) != default:
            raise gin.error(name, f"can only be {default}: {reason}.")


def _agent_entry(gin: GinTable) -> table.AgentEntry:
    """Returns the algorithm that `create_agent.agent_name` chooses, with its Gin names."""
    setting = gin.latest(table.AGENT_NAME, table.CONTINUOUS_AGENT_NAME)
    name = gin.written(setting)
    choices = ", ".join(map(repr, table.AGENTS))
    own = [f"@{agent}" for agent in dopamine_subclass.users_agents()]
    if own:
        choices += f", or your own {' or '.join(own)}"
    if name is None:
        entry = table.AGENTS["atari_100k_rainbow"]  # Dopamine's files for it name no agent.
        if any(binding.name.startswith(f"{entry.selector}.") for binding in gin.unused()):
            return entry
        gin.check_all_used(harmless=_every_name())
        raise InputError(
            f"{table.AGENT_NAME} must be bound to one of {choices}. "
            "`lerl configs` lists Gin files to start from."
        )
    if isinstance(name, Reference):
        kind: Any = gin.find(setting)
        if dopamine_subclass.is_dopamine_agent(kind) and not name.called:
            return table.AGENTS[dopamine_subclass.stock_name(kind)]
        if name.called or not (inspect.isclass(kind) and issubclass(kind, Algorithm)):
            raise gin.error(setting, f"must be a subclass of lerl.Algorithm, not {name}.")
        if inspect.isabstract(kind):
            missing = ", ".join(sorted(kind.__abstractmethods__))
            raise gin.error(setting, f"is {name}, which does not implement {missing}.")
        return table.entry_of(kind)[1]
    if not isinstance(name, str) or name not in table.AGENTS:
        # 'DQN' is one letter from 'pqn', but means 'jax_dqn'.
        prefixed = f"jax_{name}".lower()
        hint = suggestion(prefixed if prefixed in table.AGENTS else str(name), table.AGENTS)
        raise gin.error(setting, f"must be one of {choices}, not {name!r}.{hint}")
    return table.AGENTS[name]


def _latest(
    gin: GinTable, names: Mapping[str, str], aliases: Mapping[str, Sequence[str]]
) -> dict[str, str]:
    """Returns, for each field, whichever of its name and its aliases was bound last."""
    return {field: gin.latest(name, *aliases.get(field, ())) for field, name in names.items()}


def _replay_names(gin: GinTable, agent: Algorithm) -> dict[str, str]:
    """Returns the replay's Gin names. Of the two retired replays, this agent's own counts."""
    retired = table.RETIRED_REPLAYS[:: -1 if hasattr(agent, "replay_scheme") else 1]
    names = dict(table.REPLAY)
    for field, old_name in table.RETIRED_REPLAY_NAMES.items():
        bound = [name for replay in retired if (name := f"{replay}.{old_name}") in gin]
        names[field] = gin.latest(table.REPLAY[field], *bound[:1])
    return names


def _environment(gin: GinTable, has_dataset: bool) -> Callable[..., Any] | None:
    name = gin.latest(*table.ENVIRONMENT)
    if has_dataset and gin.written(name) is None:
        return None
    if name not in gin:
        is_continuous = table.CONTINUOUS_AGENT_NAME in gin
        return gin.configure(create_gym_environment if is_continuous else create_atari_environment)
    create = gin.take(name)
    if not callable(create):
        hint = suggestion(f"@{create}", [f"@{part}" for part in table.PARTS])
        problem = f"must be a function, as in @create_gym_environment, not {create!r}.{hint}"
        raise gin.error(name, problem)
    return create


def _require_arguments(gin: GinTable, create: Callable[..., Any]) -> None:
    given = left_to_gin(create, gin.other_bindings())
    for parameter in inspect.signature(create).parameters.values():
        is_variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        is_required = any(parameter.default is mark for mark in (parameter.empty, REQUIRED))
        if is_required and not (is_variadic or parameter.name in given):
            raise gin.error(f"{unbind(create)[0].__name__}.{parameter.name}", "must be bound.")


def _is_stock_atari(create: Callable[..., Any] | None) -> bool:
    return create is not None and unbind(create)[0] is create_atari_environment


def _with_preprocessing(
    gin: GinTable, create: Callable[..., Any], defaults: Mapping[str, Any]
) -> Callable[..., Any]:
    if not _is_stock_atari(create):
        return create
    part, arguments = unbind(create)
    names = _latest(gin, gin_names(AtariPreprocessing, part.__name__), table.ATARI_ALIASES)
    if gin.written(table.PPO_ON_ATARI):
        defaults = {**defaults, **table.PPO_PREPROCESSING}
    preprocessing = gin.fill(AtariPreprocessing, names, **defaults)
    others = {key: value for key, value in arguments.items() if key not in names}
    return functools.partial(part, **others, **preprocessing.changes)


def _refuse_unused_preprocessing(gin: GinTable, spec: Spec) -> None:
    """Refuses Atari's preprocessing for an environment that the user's own code creates."""
    unused = {binding.name: binding.value for binding in gin.unused()}
    for field, names in table.ATARI_ALIASES.items():
        for name in unused.keys() & names:
            if spec.sticky_actions is not None and unused[name] != vars(spec.preprocessing)[field]:
                problem = f"has no effect on your own environment. Pass {field} in your code."
                raise gin.error(name, problem)


def _in_one_spelling(gin: GinTable, create: Callable[..., Any]) -> Callable[..., Any]:
    """Spells the environment's name as `config.gin` does. Of two versions, the later counts."""
    part, arguments = unbind(create)
    name, version = "create_gym_environment.environment_name", "create_gym_environment.version"
    if part is create_gym_environment and gin.latest(name, version) == version:
        arguments["environment_name"] = without_version(arguments["environment_name"])
    return functools.partial(part, **canonical_arguments(part, arguments)) if arguments else create


def _with_network(gin: GinTable, agent: Any, spec: Spec) -> Algorithm:
    """Gives the agent its default networks for `spec`, with the arguments that are bound."""
    fitted = agent.with_defaults(spec)
    if getattr(fitted, "network", None) is None:
        return fitted
    network = agent.network or gin.configure(fitted.network)
    part, arguments = unbind(network)
    for field in ("num_actions", *getattr(agent, "network_fields", ())):
        if field in arguments:
            raise gin.error(f"{part.__name__}.{field}", "cannot be bound: the agent sets it.")
    if part is networks.JaxFourierDQNNetwork and arguments.get("min_vals") is None:
        raise InputError("JaxFourierDQNNetwork.min_vals must be bound, to the lowest observation.")
    names = table.entry_of(type(fitted))[1].names
    for field in fitted.network_lists:
        if names[field] not in gin:
            parts = tuple(map(gin.configure, getattr(fitted, field)))
            fitted = dataclasses.replace(fitted, **{field: parts})
    return dataclasses.replace(fitted, network=network)


def _names_of_every_part() -> list[str]:
    """Returns the Gin names of all agents, networks and environments, used or not."""
    names = [entry.seed_name for entry in table.AGENTS.values()]
    names += [name for entry in table.AGENTS.values() for name in entry.names.values()]
    names += [*table.DATASET.values(), *table.OPTIMIZER.values(), *table.REPLAY.values()]
    names += [*table.ALIASES, table.PPO_ON_ATARI]
    for name, part in table.PARTS.items():
        names += [f"{name}.{parameter}" for parameter in inspect.signature(part).parameters]
    for replay in table.RETIRED_REPLAYS:
        names += [f"{replay}.{name}" for name in table.RETIRED_REPLAY_NAMES.values()]
    return names


def _every_name() -> list[str]:
    sections = (table.RUNNER, table.EVOLUTION)
    names = [name for section in sections for name in section.values()]
    names += [table.AGENT_NAME, table.CONTINUOUS_AGENT_NAME, *table.FIXED]
    return [*names, *table.ENVIRONMENT, *table.IGNORED, *_names_of_every_part()]


def _notes(gin: GinTable, experiment: Experiment) -> Iterable[str]:
    """Yields a sentence for each group of bindings that this run does not use as written."""
    by_reason: dict[str, list[str]] = {}
    stock = table.entry_of(type(experiment.agent))[1].stock
    for binding in gin.unused():
        selector = binding.name.partition(".")[0]
        unused = f"this run does not use {selector}"
        if selector == "JaxDQNAgent" and "optimizer" in experiment.agent.run_settings:
            unused = f"Dopamine does not pass these on to {experiment.agent.label}"
        if selector == "JaxFullRainbowAgent" and stock == table.AGENTS["atari_100k_rainbow"]:
            unused = "Atari100kRainbowAgent has its own"
        reason = table.IGNORED.get(binding.name, unused)
        by_reason.setdefault(reason, []).append(binding.name)
    for reason, names in by_reason.items():
        yield f"No meaning here, since {reason}: {', '.join(names)}."

    runner = experiment.runner
    if experiment.replay.priority_exponent != 1 and not experiment.agent.is_prioritised:
        yield f"No meaning here, since the replay is uniform: {table.REPLAY['priority_exponent']}."
    if runner.evaluation_episodes and runner.evaluation_steps != Runner.evaluation_steps:
        yield "No meaning here, since Runner.evaluation_episodes is set: Runner.evaluation_steps."
    if experiment.create_environment is None:
        return
    create, arguments = unbind(experiment.create_environment)
    repeats = "create_minatar_env.action_repeat_probability"
    if create is create_minatar_env and repeats in gin and not arguments.get("sticky_actions"):
        yield f"No meaning here, since it needs sticky_actions: {repeats}."
    asked = f"{arguments.get('environment_name')}-{arguments.get('version')}"
    if create is create_gym_environment and asked in SUCCESSORS:
        yield f"Gymnasium has retired {asked}, so this run uses {SUCCESSORS[asked]}."
