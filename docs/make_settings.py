"""Writes `settings.md` from the settings' defaults and docstrings."""

import dataclasses
import inspect
import textwrap
from pathlib import Path

import docstring_parser

import darlei
import lerl
from lerl.algorithms.dopamine import Agent
from lerl.common.conditions import Sweep
from lerl.common.gin.bind import gin_names
from lerl.config import Tasks, table

PAGE = Path(__file__).with_name("settings.md")
INTRODUCTION = """\
# Settings

<!-- make_settings.py writes this page from the docstrings. Change those, and run it again. -->

This page lists the names that you can bind in a Gin file or with `--gin_bindings`, for
[LERL](#lerl), for [DARLEI](#darlei), and for [both](#both-systems). In Python each group is a
class, and `help()` on it gives the same text. A network takes the arguments of its Flax module."""
SHARED = """\
Put your agent's name in place of `<agent>`. The tables below add each agent's own settings, and
the defaults in which it differs. As in Dopamine, full Rainbow takes the shared settings from
`JaxDQNAgent`, except for `network` and `epsilon_fn`. The Atari 100k agent takes full Rainbow's
names, except for `network` and `mse_loss`."""
CHOICES = """\
Three bindings choose what is trained.

| Name | Meaning |
|---|---|
| `create_agent.agent_name` | {agents}, or `@` and [an algorithm of your own](lerl-extending.md#an-algorithm) |
| `Runner.create_environment_fn` | One of the [environments](#environments) below, or [your own](lerl-extending.md#an-environment) |
| `<agent>.seed` | The run's seed, unless `--seed` is given. The default is 0. |"""  # noqa: E501


def page():
    agents = ", ".join(f"`'{name}'`" for name in table.AGENTS)
    environments = [part for name, part in table.PARTS.items() if name.startswith("create_")]
    darlei_groups = darlei.Experiment.groups().values()
    parts = [
        INTRODUCTION,
        "## LERL",
        CHOICES.format(agents=agents),
        section("Runner", lerl.Runner, table.RUNNER),
        section("Evolution", lerl.Evolution, table.EVOLUTION),
        section("PQNAgent", lerl.PQN),
        section("PPOAgent", lerl.PPO),
        section("SACAgent", lerl.SAC),
        *dopamine_agents(),
        section("create_optimizer", lerl.Optimizer, table.OPTIMIZER),
        section("ReplayBuffer", lerl.Replay, table.REPLAY),
        section("Dataset", lerl.Dataset),
        section("Tasks", Tasks),
        "### Environments",
        *map(environment, environments),
        "## DARLEI",
        *(section(kind.__name__, kind) for kind in darlei_groups if kind is not darlei.Workers),
        "## Both systems",
        section("Workers", darlei.Workers),
        "LERL has workers only in a sweep, and does not take the last two.",
        section("Sweep", Sweep),
    ]
    return "\n\n".join(parts) + "\n"


def dopamine_agents():
    """The shared settings stand once, and each agent adds those that are new or differ."""
    shared = defaults(Agent)
    yield section("Dopamine's agents", Agent, gin_names(Agent, "<agent>"))
    yield SHARED
    for entry in table.AGENTS.values():
        if issubclass(entry.settings, Agent):
            own = [name for name in defaults(entry.settings).items() if name not in shared.items()]
            names = {f: entry.names[f] for f, _ in own if entry.names[f].startswith(entry.selector)}
            yield section(entry.selector, entry.settings, names)


def section(title, kind, names=None):
    names = gin_names(kind, title) if names is None else names
    meanings = {}
    for base in reversed(kind.__mro__):
        meanings |= described(base)[1]
    rows = [(name, defaults(kind)[field], meanings[field]) for field, name in names.items()]
    return f"### {title}\n\n{described(kind)[0]}\n\n{rows_of(rows)}"


def environment(function):
    summary, meanings = described(function)
    rows = [
        (f"{function.__name__}.{name}", spelled(parameter.default), meanings[name])
        for name, parameter in inspect.signature(function).parameters.items()
    ]
    return f"#### {function.__name__}\n\n{summary}\n\n{rows_of(rows)}"


def described(thing):
    """A docstring's opening paragraphs, and what it says of each argument or attribute."""
    parsed = docstring_parser.parse(thing.__doc__ or "", docstring_parser.Style.GOOGLE)
    paragraphs = (parsed.description or "").strip().split("\n\n")
    paragraphs = [text for text in paragraphs if not text.startswith("It also takes")]
    summary = "\n\n".join(textwrap.fill(text, 100, break_on_hyphens=False) for text in paragraphs)
    return summary, {item.arg_name: " ".join(item.description.split()) for item in parsed.params}


def defaults(kind):
    missing = dataclasses.MISSING
    return {
        field.name: spelled(
            field.default if field.default_factory is missing else field.default_factory()
        )
        for field in dataclasses.fields(kind)
    }


def spelled(value):
    if value is dataclasses.MISSING or value is inspect.Parameter.empty:
        return "Required"
    return f"`{in_gin(value)}`"


def in_gin(value):
    if isinstance(value, tuple):
        return f"[{', '.join(map(in_gin, value))}]"
    if type(value) is int:
        return f"{value:_}" if value >= 10_000 else str(value)
    return f"@{value.__name__}" if callable(value) else repr(value)


def rows_of(rows):
    lines = [f"| `{name}` | {default} | {meaning} |" for name, default, meaning in rows]
    return "\n".join(["| Name | Default | Meaning |", "|---|---|---|", *lines])


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
