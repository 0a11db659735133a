"""We and `gin.parse_config` read the same bindings, and a user's code tells what it got."""

import dataclasses
from typing import Any

import gin
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lerl.common.errors import InputError
from lerl.common.gin import registry
from lerl.common.gin.bind import GinTable, gin_names, gin_values
from lerl.common.gin.parse import map_leaves
from lerl.common.gin.read import read_gin, read_usable_lines
from lerl.common.gin.write import format_gin
from lerl.common.runs.resuming import settings_of
from lerl.common.settings import Settings


def seen(value):
    """What a function makes of an argument. It calls the parts in it, within its own scope."""
    return map_leaves(lambda leaf: leaf() if callable(leaf) else leaf, value)


@gin.configurable
def bystander(first=0, second=0):
    """No setting refers to it, so only the user's code calls it."""
    return "bystander", seen(first), seen(second)


@gin.configurable
def upper(first=0, second=0):
    return "upper", seen(first), seen(second)


@gin.configurable("middle")
def renamed(first=0, second=0):
    return "middle", seen(first), seen(second)


@gin.register
def lower(first=0, second=0):
    return "lower", first, second


@dataclasses.dataclass(frozen=True)
class Holder(Settings):
    part: Any = None
    result: Any = None


@gin.configurable
def holder(part=None, result=None):
    """Stands for `Holder` where Gin alone reads the bindings."""
    return Holder(part, result)


def outcomes(settings):
    with gin.config_scope("a"):
        within = bystander()
    return seen(settings.part), settings.result, bystander(), within


def under_gin(lines):
    with registry.own_state(keeps_parsed=False):
        gin.parse_config([line.replace("Holder.", "holder.") for line in lines])
        return outcomes(holder())


def under_ours(lines):
    """Returns the outcomes in a new run, and in one that is read back from its `config.gin`."""
    names, config, found = (
        gin_names(Holder, "Holder"),
        "\n".join([f"import {__name__}", *lines]),
        [],
    )
    for _ in range(2):
        table = GinTable(read_gin([], [config]))
        with table.in_force():
            settings = table.fill(Holder, names)
        config = format_gin(gin_values(settings, names), others=table.other_bindings())
        with GinTable(read_usable_lines(config)).in_force():
            found.append((outcomes(settings), settings_of(config)))
    (new, written), (resumed, written_again) = found
    assert written == written_again
    return new, resumed


# A binding refers only to the names after its own, so that there is no cycle.
ORDER = ["Holder", "bystander", "OUTER", "upper", "INNER", "middle", "lower"]
MACROS = ["OUTER", "INNER"]
some_scopes = st.sampled_from(["", "", "a/", "b/", "a/b/", "INNER/"])


@st.composite
def configs(draw):
    def value(owner, depth=0):
        target = draw(st.sampled_from([*ORDER[max(ORDER.index(owner) + 1, 2) :], "", "()", "{}"]))
        if target in MACROS:
            return f"%{target}"
        if target.isalpha():
            # A part that is passed on without a scope is among the known differences.
            scope = draw(some_scopes)
            return f"@{scope}{target}{draw(st.sampled_from(['', '()'])) if scope else '()'}"
        if target and not depth:
            inner = value(owner, 1)
            return f"({inner}, 1)" if target == "()" else f"{{%KEY: {inner}}}"
        return draw(st.integers(1, 99))

    lines = ["KEY = 'key'", *(f"{name} = {value(name)}" for name in MACROS)]
    lines.append(f"Holder.part = @{draw(some_scopes)}{draw(st.sampled_from(['upper', 'middle']))}")
    lines.append(f"Holder.result = @{draw(some_scopes)}{draw(st.sampled_from(ORDER[-2:]))}()")
    for owner in draw(
        st.lists(st.sampled_from(["bystander", "upper", "middle", "lower"]), min_size=3, max_size=9)
    ):
        key = draw(st.sampled_from(["first", "second"]))
        given = draw(st.integers(1, 99)) if owner == "lower" else value(owner)
        lines.append(f"{draw(some_scopes)}{owner}.{key} = {given}")
    return draw(st.permutations(lines))


@given(configs())
def test_a_users_code_gets_what_it_would_under_gin_alone(lines):
    assert under_ours(lines) == (under_gin(lines),) * 2


@pytest.mark.parametrize(
    "text",
    [
        "Holder.result = @middle(); bystander.first = @middle(); middle.first = 1",
        "Holder.result=@upper(); bystander.first=@upper(); upper.first=@lower; lower.first=1",
        "Holder.part = @b/upper; bystander.first = @upper; upper.first = 1",
        "Holder.part = @b/lower; bystander.first = @lower; lower.first = 1; b/lower.first = 2",
        "M = @middle(); bystander.first = %M; M/middle.first = 1; a/middle.second = 2",
        "N = @middle(); M = (%N,); Holder.result = %M; M/middle.first = 1; N/middle.second = 2",
        "M = @singleton(); M/singleton.constructor = @middle; bystander.first = %M",
        "K = 'key'; Holder.result = {%K: 1}; bystander.first = {%K: 2, @middle: 3}",
    ],
)
def test_shared_functions_and_macros_work_as_under_gin_alone(text):
    lines = text.split("; ")
    assert under_ours(lines) == (under_gin(lines),) * 2


def test_a_macro_that_cannot_be_a_key_is_refused_with_its_place():
    with pytest.raises(InputError, match=r"1}': a macro cannot be a key here: unhashable"):
        read_gin([], ["K = [1]", "bystander.first = {%K: 1}"])


def test_a_part_that_is_passed_on_keeps_its_arguments_in_every_scope():
    """This is a known difference. Gin would look them up at each call."""
    lines = ["Holder.part = @a/upper", "upper.first = @middle"]
    lines += ["middle.first = 1", "a/middle.first = 2", "a/middle.second = 3"]
    assert under_gin(lines)[0] == ("upper", ("middle", 2, 3), 0)
    assert under_ours(lines)[0][0] == ("upper", ("middle", 1, 3), 0)
