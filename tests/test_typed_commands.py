"""Commands as people type them, in both systems."""

import os
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import darlei.__main__
import lerl.__main__
from lerl.common.conditions import read_sweep
from lerl.common.errors import InputError

SYSTEMS = pytest.mark.parametrize("main", [lerl.__main__.main, darlei.__main__.main])


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MUJOCO_GL", "disable")


@SYSTEMS
@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["trian"], "not 'trian'. Did you mean train?"),
        (["train", "--basedir=run"], "--basedir is not a known flag. Did you mean --base_dir?"),
        (["sweep", "--base_dir=run", "--dry-run"], "Did you mean --dry_run?"),
        (["evaluate", "run", "--epsiodes", "1e2"], "Did you mean --episodes?"),
        (["train", "--base_dir=run", "--gin_bindings", "A.b", "=", "1"], "needs quotes around it"),
        (["report", "~nobody_at_all/run"], "~nobody_at_all/run is not a run directory"),
        (["report", "n" * 300], "File name too long"),
        (["report", "\x1b[2J[red]"], r"\x1b[2J[red] is not a run directory"),
    ],
)
def test_a_slip_gets_one_line_that_corrects_it(main, words, message, capsys, tmp_path):
    assert main(words) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not any(tmp_path.iterdir())


def test_a_misspelt_choice_of_a_flag_gets_the_right_one(capsys):
    assert lerl.__main__.main(["compare", "--out=out", "--baseline-set=jaxx"]) == 2
    assert "Did you mean jax?" in capsys.readouterr().err


def test_settings_that_clash_are_refused_with_their_line(tmp_path, capsys):
    text = f"Founders.files = {['a.xml'] * 5}\nTournament.population_size = 4"
    (tmp_path / "a.gin").write_text(text)
    assert darlei.__main__.main(["train", "--base_dir=run", "--gin_files=a.gin"]) == 2
    assert "a.gin:1: Founders.files names 5 bodies" in capsys.readouterr().err


def test_paths_in_any_script_work_under_an_ascii_locale(tmp_path):
    folder = tmp_path / "мои опыты"
    folder.mkdir()
    (folder / "设置.gin").write_text("\nTournament.sise = 2", "utf-8")
    (folder / "é.gin").write_text("include '~/мои опыты/设置.gin'", "utf-8")
    locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0", "HOME": str(tmp_path)}
    flags = ["--base_dir=run", "--gin_files=~/мои опыты/é.gin"]
    done = subprocess.run(
        [sys.executable, "-m", "darlei", "train", *flags],
        env=os.environ | locale,
        capture_output=True,
        encoding="utf-8",
    )
    assert done.returncode == 2
    assert "мои опыты/设置.gin:2: Tournament.sise is not a known Gin name" in done.stderr


@pytest.mark.parametrize(
    ("listed", "values"),
    [
        ("1e6, None", [1_000_000, None]),
        ("ALE/Pong-v5,chopper_command", ["ALE/Pong-v5", "chopper_command"]),
        ("[a b.xml],[c.xml, d.xml]", [["a b.xml"], ["c.xml", "d.xml"]]),
    ],
)
def test_a_grid_needs_no_quotes(listed, values):
    assert read_sweep(None, grid=[f"A.b={listed}"]).grid == {"A.b": values}


@pytest.mark.parametrize(
    "line", ["Sweep.grid = {'Tournament.size': [0]}", "Sweep.gin_bindings = ['Tournament.size=0']"]
)
def test_a_binding_inside_a_sweep_file_is_refused_with_its_line(tmp_path, capsys, line):
    (tmp_path / "sweep.gin").write_bytes(f"\ufeff\r\n\t{line}\r\n".encode())
    flags = ["--base_dir=runs", "--gin_files=gin_configs/darlei/demo.gin"]
    assert darlei.__main__.main(["sweep", "sweep.gin", *flags]) == 2
    assert "sweep.gin:2: Tournament.size must be at least 1" in capsys.readouterr().err


@settings(max_examples=200)
@given(st.text("a1e,[]{}():'@%/.- \n", max_size=12))
def test_any_grid_is_read_or_refused(listed):
    try:
        assert read_sweep(None, grid=[f"A.b={listed}"]).expand()
    except InputError as error:
        assert "\n" not in str(error)  # noqa: PT017
