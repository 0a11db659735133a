import dataclasses
import functools
import pickle
import re
import sys
from collections.abc import Callable

import gin
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lerl.common.errors import InputError
from lerl.common.gin import registry
from lerl.common.gin.bind import GinTable, gin_names, gin_values
from lerl.common.gin.read import read_gin
from lerl.common.gin.write import format_gin
from lerl.common.settings import Count, Settings


@dataclasses.dataclass(frozen=True)
class Loop(Settings):
    steps: Count = 1
    label: str = ""
    sizes: tuple[int, ...] = ()
    part: Callable[..., int] | None = None


NAMES = gin_names(Loop, "Loop")


def load(files=(), bindings=(), **options):
    table = GinTable(read_gin(files, bindings, **options))
    loop = table.fill(Loop, NAMES)
    table.check_all_used()
    return loop


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())


def test_the_later_binding_wins(tmp_path):
    (tmp_path / "a.gin").write_text("Loop.steps = 2\nLoop.label = 'a'")
    (tmp_path / "b.gin").write_text("module.Loop.steps = 3")
    assert load(["a.gin", "b.gin"]) == Loop(3, "a")
    assert load(["b.gin", "a.gin"]).steps == 2
    assert load(["a.gin"], ["Loop.steps=4", "Loop.steps=5"]).steps == 5


def test_macros_constants_and_blocks():
    text = "N = 1\nLoop:\n  steps = %N\n  sizes = [%N, %WIDTH]\n"
    assert load([], [text, "N = 7"], constants={"shapes.WIDTH": 3}) == Loop(7, sizes=(7, 3))


def test_includes_are_found_beside_the_file_and_in_the_package(tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/a.gin").write_text("include 'b.gin'")
    (tmp_path / "sub/b.gin").write_text("include 'gin_configs/lerl/dqn_atari.gin'")
    values = {binding.name: binding.value for binding in read_gin(["sub/a.gin"]).bindings}
    assert values["ReplayBuffer.max_capacity"] == 1_000_000


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r", " \t\r\n\t\r\n"])
def test_files_read_the_same_however_they_were_saved(tmp_path, monkeypatch, encoding, line_end):
    monkeypatch.setenv("HOME", str(tmp_path))
    texts = {
        "a b.gin": "\tinclude '~/設定.gin'\n  Loop.label\t=\t'é\t:'\n# The end.",
        "設定.gin": "  Loop:\n\tsteps = 2\n    sizes = [1,\n2]\n Loop.label = 'first'\n",
    }
    for name, text in texts.items():
        (tmp_path / name).write_bytes(text.replace("\n", line_end).encode(encoding))
    assert load(["~/a b.gin"]) == Loop(2, "é\t:", (1, 2))


def test_a_long_string_keeps_its_indentation():
    assert load([], ["Loop.label = '''a\n\n   # b\n\tc'''"]).label == "a\n\n   # b\n\tc"


@pytest.mark.parametrize(
    ("typed", "value"),
    [
        ("ALE/Asterix-v5", "ALE/Asterix-v5"),
        ("~/my data/run#2 (copy).npz  # the old one", "~/my data/run#2 (copy).npz"),
        ("bob's\r", "bob's"),
        ("caf\udce9.xml", "caf\udce9.xml"),
        ("'caf\udce9.xml'", "caf\udce9.xml"),
        ("[5.xml, /тело (1).xml, 'a, b', 2, None]", ["5.xml", "/тело (1).xml", "a, b", 2, None]),
        ("{length: 1e0, kinds: (a, b)}", {"length": 1.0, "kinds": ("a", "b")}),
    ],
)
def test_a_binding_works_without_the_quotes_that_a_shell_removed(typed, value):
    (binding,) = read_gin([], [f"A.b={typed}"]).bindings
    assert binding.value == value


@pytest.mark.parametrize(
    ("binding", "message"),
    [
        ("Loop.label=false", "Did you mean False?"),
        ("Loop.sizes=[1, none]", "Did you mean None?"),
        ("Loop.label=", "The value is missing."),
        ("Loop.label=‘a’", "Quotes must be straight"),
        ("Loop.label=2024", "must be a string in quotes, not 2024."),
        ("Loop.steps=1,000", "must be a whole number, not '1,000'."),
        ("steps=3", "steps is neither a Gin name nor a macro in use. Did you mean Loop.steps?"),
        ("Runner.steps=3", "Did you mean Loop.steps?"),
        ("include dqn_cartpole", "Did you mean gin_configs/lerl/dqn_cartpole.gin?"),
        ("include ~nobody_at_all/a.gin", "There is no file ~nobody_at_all/a.gin."),
    ],
)
def test_a_binding_that_is_not_understood_says_how_to_write_it(binding, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load([], [binding])


def test_a_string_in_a_file_keeps_its_line_when_it_is_read_as_a_binding(tmp_path):
    (tmp_path / "a.gin").write_text("Sweep.gin_bindings = [\n  'Loop.steps = 0',\n]")
    bindings = pickle.loads(pickle.dumps(read_gin(["a.gin"]).bindings[0].value))
    with pytest.raises(InputError, match=r"^a\.gin:2: Loop\.steps must be at least 1"):
        load([], bindings)


def test_an_error_in_an_included_file_names_that_file(tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/a.gin").write_text("include 'b.gin'")
    (tmp_path / "sub/b.gin").write_bytes("\r\n# café".encode("cp1252"))
    with pytest.raises(InputError, match=r"/sub/b\.gin:2: this is not UTF-8"):
        load(["sub/a.gin"])


@pytest.mark.parametrize(
    ("text_of", "within", "message"),
    [
        (lambda n: "A.b = " + "[" * n + "1" + "]" * n, 32, "0.gin:1: brackets and macros are nest"),
        (lambda n: "include 'end.gin'\n" * n, 1000, "0.gin:1001: there are more than 1,000 incl"),
        (lambda n: f"include '{n}.gin'", 32, "2.gin:1: includes are nested more than 32 deep"),
        (lambda n: "#" * n, 16 * 2**20, "0.gin is larger than the limit of 16 MiB"),
        (
            lambda n: (
                "".join(f"M{i} = [{f'%M{i + 1}, ' * 10}]\n" for i in range(n))
                + f"M{n} = 1\nA.b = %M0"
            ),
            5,
            "more than 250,000 values",
        ),
    ],
)
def test_each_limit_holds_where_it_is_stated(tmp_path, text_of, within, message):
    for name, text in [
        ("end", ""),
        ("1", ""),
        *((n, f"include '{n - 1}.gin'") for n in range(2, 34)),
    ]:
        (tmp_path / f"{name}.gin").write_text(text)
    (tmp_path / "0.gin").write_text(text_of(within))
    read_gin(["0.gin"])
    (tmp_path / "0.gin").write_text(text_of(within + 1))
    with pytest.raises(InputError, match=message):
        read_gin(["0.gin"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\nLoop.step = 1", "a.gin:2: Loop.step is not a known Gin name. Did you mean Loop.steps?"),
        ("\n\nLoop.steps = 0", "a.gin:3: Loop.steps must be at least 1, not 0."),
        ("Loop.label = pong", "A string needs quotes: Loop.label = 'pong'"),
        ("\nLoop.sizes = (1,\n\n", "a.gin:2: a bracket or a quote is never closed."),
        ("Loop.steps 3", "a.gin:1: Couldn't parse statement"),
        ("Loop.steps = %N", "a.gin:1: there is no macro or constant %N."),
        ("N = %N\nLoop.steps = %N", "a.gin:2: the macro %N is defined by itself."),
        ("Loop.part = @absent", "a.gin:1: Loop.part refers to @absent, which is not known."),
        (
            "eval/Loop.steps = 1",
            "a.gin:1: eval/Loop.steps has no effect: nothing reads it in eval/.",
        ),
        ("import absent_module", "a.gin:1: cannot import absent_module"),
        ("include 'b.gin'", "a.gin:1: There is no file b.gin."),
        ("\nLoop.sizes = {[]: 1}", "a.gin:2: cannot be read as Gin"),
        ("include 'aa.gin'", "a.gin:1: There is no file aa.gin. Did you mean a.gin?"),
        ("include 'a.gin'", "a.gin:1: a.gin includes itself."),
    ],
)
def test_an_error_gives_its_place_and_cause(tmp_path, text, message):
    (tmp_path / "a.gin").write_text(text)
    with pytest.raises(InputError, match=re.escape(message)):
        load(["a.gin"])


def test_a_misspelt_shipped_file_gets_the_right_name():
    with pytest.raises(InputError, match=r"Did you mean gin_configs/lerl/dqn_cartpole\.gin\?"):
        load(["gin_configs/lerl/dqn_cartpol.gin"])


def test_a_users_function_gets_its_bindings_and_is_written_back(tmp_path):
    (tmp_path / "my_scaling.py").write_text("def scale(x, factor=1):\n    return x * factor")
    bindings = ["import my_scaling", "Loop.part = @my_scaling.scale", "scale.factor = 3"]
    loop = load([], [*bindings, "Loop.sizes = [4]", "Loop.label = '\\'\\n%x'"])
    assert loop.part(2) == 6

    again = load([], [format_gin(gin_values(loop, NAMES))])
    assert isinstance(again.part, functools.partial)
    assert (again.part(2), again.sizes, again.label) == (6, (4,), "'\n%x")


def test_an_argument_takes_the_type_that_its_function_asks_for(tmp_path):
    source = "def layer(units=8, more: tuple[int, ...] = (), rate: float = 1, noisy=True): ..."
    (tmp_path / "my_layers.py").write_text(source)
    chosen = ["import my_layers", "Loop.part = @layer"]
    part = load([], [*chosen, "layer.units=1e2", "layer.more=[1e1]", "layer.rate=1e3"]).part
    assert repr(part.keywords) == "{'units': 100, 'more': (10,), 'rate': 1000.0}"
    with pytest.raises(InputError, match=r"=Flase': layer\.noisy must be True or False"):
        load([], [*chosen, "layer.noisy=Flase"])
    with pytest.raises(InputError, match=r"Did you mean layer\?"):
        load([], [*chosen, "Loop.part = @lyaer"])


def test_a_module_that_fails_to_import_is_named(tmp_path):
    (tmp_path / "my_broken.py").write_text("\nx = (")
    with pytest.raises(InputError, match=r"cannot import my_broken: .*my_broken\.py, line 2"):
        load([], ["import my_broken"])


def test_a_partial_is_written_with_all_its_arguments(tmp_path):
    (tmp_path / "my_sums.py").write_text("def total(a, **more):\n    return a + sum(more.values())")
    total = load([], ["import my_sums", "Loop.part = @total"]).part
    config = format_gin({"Loop.part": functools.partial(total, np.float32(1), b=2)})
    assert load([], [config]).part() == 3


def plain_pair(first=0, second=0):
    return first, second


@gin.configurable("paired", denylist=["fixed"])
def configurable_pair(first=0, second=0, fixed=0):
    return first, second


scopes = st.sampled_from(["", "a/", "ab/", "b/", "a/b/", "a/b/a/"])


@given(scopes, st.lists(st.tuples(scopes, st.sampled_from(["first", "second"])), max_size=6))
def test_a_part_gets_the_arguments_that_gin_itself_would_give_it(scope, bound):
    def lines(name):
        return [f"{s}{name}.{key} = {value}" for value, (s, key) in enumerate(bound, 1)]

    with registry.own_state(keeps_parsed=False), gin.config_scope(scope.rstrip("/")):
        gin.parse_config(lines("paired"))
        expected = configurable_pair()
    for name in ("plain_pair", "configurable_pair", "paired"):
        text = read_gin([], [f"import {__name__}", f"Loop.part = @{scope}{name}", *lines(name)])
        assert GinTable(text).fill(Loop, NAMES).part() == expected


def test_what_gin_would_not_bind_is_refused_with_its_place():
    with pytest.raises(InputError, match=r"=1': \S*paired\.fixed is not a known Gin name"):
        load([], [f"import {__name__}", "paired.fixed=1"])
    with pytest.raises(InputError, match=r"Did you mean \S+paired\.first\?"):
        load([], [f"import {__name__}", "Loop.part = @a/paired", "a/paired.frist=1"])


def test_a_users_code_can_print_gins_bindings_when_one_refers_to_a_plain_function():
    bindings = [f"import {__name__}", "paired.first = @plain_pair()", "paired.second = 2"]
    with GinTable(read_gin([], bindings)).in_force():
        assert configurable_pair() == ((0, 0), 2)
        assert "paired.second = 2" in gin.config_str()
        assert "paired.second = 2" in gin.operative_config_str()


def test_a_failed_run_leaves_gin_as_it_found_it():
    with registry.own_state(keeps_parsed=False):
        gin.parse_config_files_and_bindings([], ["paired.first = 1"])
        table = GinTable(read_gin([], ["paired.second = 2"]))
        with pytest.raises(ZeroDivisionError), table.in_force():
            divmod(*reversed(configurable_pair()))
        assert (configurable_pair(), gin.config_is_locked()) == ((1, 0), True)
