"""Sweeps over a toy system in real processes, and one over LERL."""

import csv
import dataclasses
import math
import os
import sys
from pathlib import Path

import filelock
import pytest

from lerl.__main__ import main
from lerl.common.compare import find_runs
from lerl.common.conditions import Condition, read_sweep
from lerl.common.errors import InputError, RunError
from lerl.common.machine import available_cores
from lerl.common.runs.directory import RunDirectory
from lerl.common.sweep import Cell, run_cell, run_sweep
from lerl.records import Run
from tests.lerl.common.toy_system import TOY, is_evaluated


def processes(cells):
    return [RunDirectory(cell).describe()["process"] for cell in cells]


def test_conditions_are_crossed_with_the_grid(tmp_path):
    (tmp_path / "a.gin").touch()
    (tmp_path / "sweep.gin").write_text(
        "Sweep.conditions = {'x': ['a.gin', 'A.b=1']}\nSweep.grid = {'A.f': [@f]}\n"
        "Sweep.seeds = [7]"
    )
    sweep = read_sweep(
        tmp_path / "sweep.gin", ["all.gin"], ["A.c=2"], [["../y"]], ["A.game=pong,None"]
    )
    conditions = sweep.expand()
    assert sweep.seeds == (7,)
    assert conditions[0] == Condition(
        "x f=@f game=pong",
        (str(tmp_path / "a.gin"), "all.gin"),
        ("A.b=1", "A.c=2", "A.f = @f", "A.game = 'pong'"),
    )
    assert conditions[3].gin_bindings[-1] == "A.game = None"
    assert [len(Path(c.folder_name).parts) for c in conditions] == [1] * 4


def test_cells_record_their_factors_but_not_one_that_they_ignore(tmp_path):
    def plan(gin_files, bindings):
        return TOY.plan(gin_files, bindings)._replace(unused=frozenset(["A.x"]))

    sweep = read_sweep(None, grid=["A.x=1,2", "A.game=pong"], seeds=[0])
    (cell,) = run_sweep(read_sweep(None, grid=["A.x=1", "A.game=pong"], seeds=[0]), TOY, tmp_path)
    assert RunDirectory(cell).describe()["factors"] == {"A.x": "1", "A.game": "pong"}
    assert run_sweep(sweep, dataclasses.replace(TOY, plan=plan), tmp_path) == [cell]
    assert RunDirectory(cell).describe()["factors"] == {"A.x": None, "A.game": "pong"}


def test_a_study_hears_of_each_cell_that_it_wants_whenever_that_finished(tmp_path):
    sweep = read_sweep(None, seeds=[0, 1, 2])
    for unwanted, expected in (({1, 2}, [0]), ({1}, [0, 2])):
        done = []
        run_sweep(sweep, TOY, tmp_path, False, lambda c, u=unwanted: c.seed not in u, done.append)
        assert [cell.seed for cell in done] == expected
    assert not (tmp_path / "default/seed_1").exists()


@pytest.mark.usefixtures("all_cores")
def test_finished_cells_are_skipped_and_a_failed_one_is_continued(tmp_path, capsys):
    sweep = read_sweep(
        None, conditions=[["a", "A.x = 1"], ["b", "A.x = 2"]], seeds=[0, 1], parallel=2
    )
    (tmp_path / "fail").touch()
    with pytest.raises(RunError, match="2 of 4 cells failed"):
        run_sweep(sweep, TOY, tmp_path)
    assert "Cost: 400 steps" in capsys.readouterr().err
    assert "It was told to fail." in (tmp_path / "a/seed_1.log").read_text()
    finished = processes([tmp_path / "a/seed_0", tmp_path / "b/seed_0"])

    changed = read_sweep(None, conditions=[["a", "A.x = 3"]], seeds=[1])
    with pytest.raises(InputError, match=r"other settings: A\.x was 1, and is now 3"):
        run_sweep(changed, TOY, tmp_path)

    (tmp_path / "fail").unlink()
    cells = run_sweep(sweep, TOY, tmp_path)
    assert "Cost: at most 200 steps" in capsys.readouterr().err
    assert processes(cells)[:2] == finished
    assert len(set(processes(cells))) == 4
    if hasattr(os, "sched_setaffinity"):
        assert RunDirectory(cells[0]).describe()["cores"] == math.ceil(available_cores() / 2)
    assert all(map(is_evaluated, cells))
    assert [RunDirectory(cell).describe()["starts"] for cell in cells] == [1, 1, 2, 2]
    assert find_runs([tmp_path]) == sorted(cells)

    changed = read_sweep(None, conditions=[["a", "A.x = 3"]], seeds=[0])
    with pytest.raises(InputError, match=r"other settings: A\.x was 1, and is now 3"):
        run_sweep(changed, TOY, tmp_path)


@pytest.mark.parametrize("ending", ["SIGKILL", "SIGTERM"])
def test_a_cell_whose_process_is_ended_goes_on_in_the_same_sweep(ending, tmp_path):
    (cell,) = run_sweep(read_sweep(None, gin_bindings=[f"end={ending}"], seeds=[0]), TOY, tmp_path)
    assert RunDirectory(cell).describe()["starts"] == 2
    assert is_evaluated(cell)


def test_a_cell_whose_node_lacks_the_sweeps_folder_says_so(tmp_path):
    cell = Cell(TOY, Condition("a", (), ()), 0, tmp_path / "elsewhere", 100)
    with pytest.raises(RunError, match="cells need a shared disk"):
        run_cell(cell, None)
    assert list(tmp_path.iterdir()) == []


def test_workers_may_change_between_two_sweeps(tmp_path, capsys):
    run_sweep(read_sweep(None, gin_bindings=["Workers.count = 1"], seeds=[0]), TOY, tmp_path)
    run_sweep(read_sweep(None, gin_bindings=["Workers.count = 2"], seeds=[0]), TOY, tmp_path)
    assert "0 are left to run" in capsys.readouterr().err


@pytest.mark.parametrize("place", ["flag", "sweep file"])
def test_where_cells_run_is_no_setting_of_lerls(place, tmp_path, capsys):
    file, on_ray = tmp_path / "sweep.gin", "Workers.executor='ray'"
    file.write_text(on_ray if place == "sweep file" else "")
    flags = ["sweep", str(file), f"--base_dir={tmp_path}", "--dry_run"]
    flags += ["--gin_files=gin_configs/lerl/dqn_cartpole.gin"]
    if place == "flag":
        flags.append(f"--gin_bindings={on_ray}")
    assert main(flags) == 0
    assert "on Ray, up to 5 at a time" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("conditions", "message"),
    [
        ([["a", "Workers.executor='ray'"]], r"pip install '\.\[ray\]'"),
        ([["a", "Workers.executor='slurm'"]], "must be one of 'local', 'ray'"),
        ([["a", "Workers.gpus=1.5"]], "must be a whole number or"),
        ([["a", "x=1"], ["b", "Workers.cpus=2"]], "hold for a whole sweep"),
    ],
)
def test_an_executor_that_cannot_work_is_refused_at_once(
    conditions, message, tmp_path, monkeypatch
):
    monkeypatch.setitem(sys.modules, "ray", None)  # As if it were not installed.
    with pytest.raises(InputError, match=message):
        run_sweep(read_sweep(None, conditions=conditions), TOY, tmp_path / "sweep")
    assert list(tmp_path.iterdir()) == []


def test_a_bad_condition_is_refused_before_any_cell_runs(tmp_path):
    sweep = read_sweep(None, conditions=[["good"], ["broken", "bad=1"]])
    with pytest.raises(InputError, match="In the condition 'broken': bad is not a name"):
        run_sweep(sweep, TOY, tmp_path / "sweep")
    assert list(tmp_path.iterdir()) == []


def test_a_binding_that_the_grid_would_override_is_refused():
    with pytest.raises(InputError, match="The grid would override"):
        read_sweep(None, gin_bindings=["module.A.game = 'pong'"], grid=["A.game=a,b"])


def test_a_grid_over_a_binding_without_effect_is_refused(tmp_path, capsys):
    flags = ["--gin_files=gin_configs/lerl/rainbow_cartpole.gin", "--grid=JaxDQNAgent.gamma=0.5,1"]
    assert main(["sweep", f"--base_dir={tmp_path}", *flags]) == 2
    said = capsys.readouterr().err
    assert "have the same settings" in said
    assert "JaxDQNAgent.gamma" in said


def test_a_second_sweep_in_one_folder_is_refused(tmp_path):
    with filelock.FileLock(tmp_path / ".sweep.lock"), pytest.raises(InputError, match="Another"):
        run_sweep(read_sweep(None), TOY, tmp_path)


def test_the_papers_sweep_states_its_cost(tmp_path, capsys):
    flags = ["sweep", "gin_configs/lerl/sweeps/paper.gin", f"--base_dir={tmp_path}", "--dry_run"]
    assert len(read_sweep(Path(flags[1])).expand()) == 4 * 4 * 2
    one_point = ["--grid=create_atari_environment.game_name=Assault", "--grid=Evolution.cycle=10"]
    assert main([*flags, *one_point]) == 0
    assert f"Cost: {4 * 7 * 200 * 250_000:,} steps" in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == []


@pytest.mark.usefixtures("blank_figures")
def test_a_lerl_sweep_trains_evaluates_and_compares(tmp_path):
    short = ["--gin_bindings=Runner.num_iterations=2", "--gin_bindings=Runner.training_steps=20"]
    flags = ["sweep", "gin_configs/lerl/sweeps/cartpole.gin", f"--base_dir={tmp_path}", *short]
    assert main([*flags, "--seeds", "4"]) == 0
    with (tmp_path / "summary.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [(row["condition"], row["seed"]) for row in rows] == [
        ("no_evolution", "4"),
        ("lerl", "4"),
    ]
    # Nothing has evolved yet, so the two conditions are the same run.
    assert float(rows[0]["score"]) == float(rows[1]["score"]) > 5

    one_cell = ["--condition=lerl", "--gin_files=gin_configs/lerl/dqn_cartpole.gin", "--seeds=4"]
    longer = [*one_cell, *short, "--gin_bindings=Runner.num_iterations=3"]
    assert main(["sweep", f"--base_dir={tmp_path}", *longer]) == 0
    assert "Continuing from iteration 2." in (tmp_path / "lerl/seed_4/train.log").read_text()
    assert Run.read(tmp_path / "lerl/seed_4").evaluation is not None
    assert main([*flags, "--seeds", "4"]) == 2


def test_a_control_runs_once_for_a_grid_over_a_setting_that_it_ignores(tmp_path, capsys):
    flags = ["sweep", "gin_configs/lerl/sweeps/cartpole.gin", f"--base_dir={tmp_path}", "--dry_run"]
    assert main([*flags, "--seeds", "0", "--grid=Evolution.zeta_m=0.1,0.5,0.9"]) == 0
    said = capsys.readouterr().err
    assert "no_evolution does not use zeta_m" in said
    assert "4 conditions on 1 seeds" in said
