import dataclasses
import functools
import re
import sys
from collections.abc import Callable

import numpy as np
import pytest

from lerl.experiment.errors import InputError
from lerl.experiment.gin_files import read_gin
from lerl.experiment.gin_table import GinTable, format_gin, gin_names, gin_values
from lerl.experiment.settings import Count, Settings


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
    table.refuse_unused()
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


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    (tmp_path / "a.gin").write_bytes("\ufeffLoop.steps\t= 2\r\n\r\nLoop.label = 'é'\r\n".encode())
    assert load(["a.gin"]) == Loop(2, "é")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\nLoop.step = 1", "a.gin:2: Loop.step is not a known Gin name. Did you mean Loop.steps?"),
        ("\n\nLoop.steps = 0", "a.gin:3: Loop.steps must be at least 1, not 0."),
        ("Loop.label = pong", "\"Loop.label='pong'\""),
        ("Loop.sizes = (1,", "a.gin: a bracket or a quote is never closed."),
        ("Loop.steps 3", "a.gin:1: Couldn't parse statement"),
        ("Loop.steps = %N", "a.gin:1: there is no macro or constant %N."),
        ("N = %N\nLoop.steps = %N", "a.gin:2: the macro %N is defined by itself."),
        ("Loop.part = @absent", "a.gin:1: Loop.part refers to @absent, which is not known."),
        ("eval/Loop.steps = 1", "a.gin:1: Gin scopes such as eval/ are not supported."),
        ("import absent_module", "a.gin:1: cannot import absent_module"),
        ("include 'b.gin'", "a.gin:1: There is no file b.gin."),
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


def test_a_partial_is_written_with_all_its_arguments(tmp_path):
    (tmp_path / "my_sums.py").write_text("def total(a, **more):\n    return a + sum(more.values())")
    total = load([], ["import my_sums", "Loop.part = @total"]).part
    config = format_gin({"Loop.part": functools.partial(total, np.float32(1), b=2)})
    assert load([], [config]).part() == 3
