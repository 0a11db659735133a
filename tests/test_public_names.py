"""What a program may rely on: names that exist, and arguments that can be added to."""

import dataclasses
import inspect
from functools import partial
from pathlib import Path

import pytest

import darlei
import lerl
from darlei.__main__ import main
from lerl.common.gin.write import format_gin
from lerl.common.settings import Settings


@pytest.mark.parametrize("system", [lerl, darlei])
def test_no_settings_class_takes_more_than_one_argument_by_position(system):
    exported = [getattr(system, name) for name in system.__all__]
    kinds = [kind for kind in exported if inspect.isclass(kind) and issubclass(kind, Settings)]
    assert len(kinds) >= 10
    for kind in kinds:
        assert sum(not field.kw_only for field in dataclasses.fields(kind)) <= 1, kind


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (partial(lerl.evaluate, episodes=0), "episodes must be at least 1, not 0"),
        (partial(lerl.evaluate, seed=-1), "seed must be at least 0"),
        (partial(darlei.evaluate, episodes=2.5), "episodes must be a whole number"),
        (partial(darlei.retrain, times=0), "times must be at least 1"),
        (partial(lerl.compare, out="out", baseline_set="TF"), "baseline_set must be one of"),
        (partial(lerl.compare, out="out"), "^nowhere is not a run"),
        (partial(darlei.compare, out="out"), "^nowhere is not a run"),
        (partial(lerl.run_gin, gin_files="absent.gin"), "no file absent.gin"),
        (partial(darlei.run_gin, gin_files=[], gin_bindings="PPO.epochs=0"), "PPO.epochs must"),
    ],
)
def test_a_bad_argument_is_named(call, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(lerl.InputError, match=message):
        call("nowhere")
    assert list(tmp_path.iterdir()) == []


def test_paths_mean_the_same_from_any_folder():
    assert lerl.Dataset(Path("steps.npz")).path == str(Path.cwd() / "steps.npz")
    assert lerl.Gapls(perceptions_from="run").perceptions_from == str(Path.cwd() / "run")


def test_a_flag_is_not_abbreviated(capsys):
    assert main(["retrain", ".", "--time=2"]) == 2
    assert "Did you mean --times?" in capsys.readouterr().err


def test_a_part_that_config_gin_could_not_record_is_refused():
    assert "round.ndigits = 1" in format_gin({"a": [partial(round, ndigits=1)] * 2})
    with pytest.raises(lerl.InputError, match="round is used twice"):
        format_gin({"a": [partial(round, ndigits=1), partial(round, ndigits=2)]})
