"""Turns a user's subclass of a Dopamine agent into the settings that it passes to that agent.

Dopamine's agents keep their state in Python, so no method of theirs can run in a population.
"""

import contextlib
import dataclasses
import functools
import inspect
from typing import Any
from unittest import mock

from lerl.algorithms.dopamine import imports
from lerl.common.errors import InputError, in_one_line
from lerl.common.gin import registry
from lerl.common.gin.bind import GinTable
from lerl.common.gin.parse import Reference
from lerl.common.settings import SettingError, unbind
from lerl.config import table
from lerl.envs import Spec
from lerl.settings import Experiment

_CLASSES = {
    imports.dqn_agent.JaxDQNAgent: "jax_dqn",
    imports.rainbow_agent.JaxRainbowAgent: "jax_rainbow",
    imports.quantile_agent.JaxQuantileAgent: "jax_quantile",
    imports.implicit_quantile_agent.JaxImplicitQuantileAgent: "jax_implicit_quantile",
    imports.full_rainbow_agent.JaxFullRainbowAgent: "full_rainbow",
    imports.atari_100k_rainbow_agent.Atari100kRainbowAgent: "atari_100k_rainbow",
}
# Neither these methods nor these arguments change what an agent learns.
_HARMLESS_METHODS = ("__init__", "bundle_and_checkpoint", "unbundle", "set_collector_dispatcher")
_HARMLESS_ARGUMENTS = ("num_actions", "summary_writer")
_GUIDE = '"Porting an agent" in docs/dopamine.md shows how to bring it over.'


def is_dopamine_agent(kind: Any) -> bool:
    return inspect.isclass(kind) and issubclass(kind, imports.dqn_agent.JaxDQNAgent)


def users_agents() -> list[str]:
    """Returns the names of the subclasses that Gin knows."""
    return [entry.name for entry in _registered()]


def stock_name(kind: type) -> str:
    """Returns the `agent_name` that stands for `kind`, or refuses one that overrides a method."""
    base = _base(kind)
    overridden = {
        name
        for own in kind.__mro__[: kind.__mro__.index(base)]
        for name, value in vars(own).items()
        if hasattr(value, "__get__") and inspect.isroutine(getattr(base, name, None))
    }
    if in_the_way := sorted(overridden - {*_HARMLESS_METHODS, *vars(object)}):
        raise _refusal(kind, f"it overrides {', '.join(in_the_way)}")
    return _CLASSES[base]


def carried_over(
    gin: GinTable, experiment: Experiment, spec: Spec, seed: int | None
) -> tuple[Experiment, list[str]]:
    """Applies what the chosen subclass passes on, over the bindings. Also returns notes on it."""
    is_class = isinstance(gin.written(table.AGENT_NAME), Reference)
    kind: Any = is_class and gin.find(table.AGENT_NAME)
    notes, bindings = [], experiment.bindings
    for entry in _registered():
        own = [line for line in bindings if line.startswith(f"{entry.selector}.")]
        if is_dopamine_agent(kind) and issubclass(kind, entry.wrapped):
            # They are stored as the settings that they lead to.
            bindings = tuple(line for line in bindings if line not in own)
        elif own:
            notes.append(f"No meaning here, since the agent is not @{entry.name}: {entry.name}.*.")
    if not is_dopamine_agent(kind):
        return experiment, notes

    passed = _passed_settings(kind, spec.num_actions)
    if (own_seed := passed.pop("seed", None)) is None or seed is not None:
        own_seed = experiment.seed
    if callable(passed.get("network")):
        network, given = unbind(passed["network"])
        passed["network"] = functools.partial(network, **unbind(gin.configure(network))[1] | given)
    try:
        agent = dataclasses.replace(experiment.agent, **passed)
        experiment = dataclasses.replace(experiment, agent=agent, seed=own_seed, bindings=bindings)
    except SettingError as error:
        raise _refusal(kind, f"the {error.field} that it passes on {error.problem[:-1]}") from None
    stored = f"{kind.__name__} runs and is stored as {stock_name(kind)!r}"
    settings = f", with the {', '.join(passed)} that it passes on" if passed else ""
    return experiment, [f"{stored}{settings}.", *notes]


def _passed_settings(kind: type, num_actions: int) -> dict[str, Any]:
    """Runs the subclass's `__init__`, with Gin's bindings in force, but not Dopamine's."""
    base = _base(kind)
    constructor = inspect.unwrap(vars(base)["__init__"])
    signature, passed = inspect.signature(constructor), dict[str, Any]()

    def record(*arguments: Any, **options: Any) -> None:
        passed.update(list(signature.bind(*arguments, **options).arguments.items())[1:])

    def record_for(agent: Any, own: type, *arguments: Any, **options: Any) -> None:
        record(agent, *arguments, **registry.bindings_of(own) | options)

    try:
        with contextlib.ExitStack() as patches:
            # Gin gives a subclass that has no `__init__` a wrapper of Dopamine's own.
            for own in kind.__mro__[: kind.__mro__.index(base)]:
                if inspect.unwrap(vars(own).get("__init__", record)) is constructor:
                    stand_in = functools.partialmethod(record_for, own)
                    patches.enter_context(mock.patch.object(own, "__init__", stand_in))
            patches.enter_context(mock.patch.object(base, "__init__", record))
            agent = kind(num_actions=num_actions)
    except Exception as error:  # Anyone's code.
        cause = in_one_line(error).rstrip(".")
        raise _refusal(kind, f"its __init__ fails without Dopamine's: {cause}") from error
    if replaced := sorted(vars(agent).keys() & _names_used_by(base)):
        raise _refusal(kind, f"its __init__ sets self.{replaced[0]}")
    if passed.get("num_actions") != num_actions:
        raise _refusal(kind, f"its __init__ does not pass num_actions on to {base.__name__}")

    entry = table.AGENTS[_CLASSES[base]]
    carried = {*entry.names, "seed"}
    for name, value in passed.items():
        gin_name = f"{entry.selector}.{name}"
        is_unused = name in _HARMLESS_ARGUMENTS or gin_name in table.IGNORED
        is_default = value is signature.parameters[name].default
        if not (name in carried or is_unused or is_default):
            raise _refusal(kind, f"its __init__ passes {name}, which has no counterpart here")
    return {name: value for name, value in passed.items() if name in carried}


def _registered() -> list[registry.Configurable]:
    entries = (entry for entry in registry.registered() if registry.is_users(entry))
    return [entry for entry in entries if is_dopamine_agent(entry.wrapped)]


def _base(kind: type) -> type:
    return next(base for base in kind.__mro__ if base in _CLASSES)


def _names_used_by(base: type) -> set[str]:
    methods = (method for each in base.__mro__ for method in vars(each).values())
    functions = (inspect.unwrap(method) for method in methods if inspect.isfunction(method))
    return {name for function in functions for name in function.__code__.co_names}


def _refusal(kind: type, reason: str) -> InputError:
    return InputError(
        f"{table.AGENT_NAME} is {kind.__name__}, which cannot run in a population: {reason}. "
        f"{_GUIDE}"
    )
