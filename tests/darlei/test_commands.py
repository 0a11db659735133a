import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import darlei
from darlei.__main__ import main
from darlei.config import from_gin, to_gin

DEMO = "--gin_files=gin_configs/darlei/demo.gin"
REPOSITORY = Path(__file__).parents[2]


@pytest.mark.parametrize(
    ("flag", "named"),
    [
        ("--gin_bindings=Tournament.populaton_size=8", "Did you mean Tournament.population_size"),
        ("--gin_bindings=Tournament.population_size=3", "Tournament.size"),
        ("--gin_bindings=Tournament.num_generations=-1", "Tournament.num_generations"),
        ("--gin_bindings=Workers.count=0", "Workers.count"),
        ("--gin_bindings=Lifetime.num_steps=0.5", "Lifetime.num_steps"),
        ("--gin_bindings=Lifetime.num_envs=1e9", "Lifetime.num_envs"),
        ("--gin_bindings=Lifetime.horizon=1e9", "Lifetime.horizon"),
        ("--gin_bindings=Lifetime.fitness='speed'", "'episode_return'"),
        ("--gin_bindings=Physics.backend='isaac'", "'isaac'"),
        ("--gin_bindings=Task.name='swim'", "Task.name"),
        ("--gin_bindings=Arena.radius=0", "Arena.radius"),
        ("--gin_bindings=Tournament.mutations=[]", "Tournament.mutations"),
        ("--gin_bindings=PPO.epochs=1e9", "PPO.epochs must be at most 1000"),
        ("--gin_bindings=Lifetime.fitness_episodes=2e9", "Lifetime.fitness_episodes must be"),
        ("--gin_bindings=Task.episode_steps=2e9", "Task.episode_steps must be"),
        ("--gin_bindings=Racing.playoff_age=1e308", "Racing.playoff_age must be"),
        ("--gin_bindings=Racing.ages=(1e308,)", "Racing.ages must be"),
        ("--gin_bindings=Racing.playoff_episodes=2e9", "Racing.playoff_episodes must be"),
        ("--gin_bindings=Tournament.total_steps=1e300", "Tournament.total_steps must be"),
        ("--gin_bindings=PPO.discount=1.5", "PPO.discount"),
        ("--gin_bindings=PPO.hidden_sizes=(64, 0)", "PPO.hidden_sizes"),
        ("--gin_bindings=Founders.files=['nowhere.xml']", "nowhere.xml"),
        ("--gin_bindings=Founders.files='one.xml'", "one.xml"),
        (f"--gin_bindings=Founders.files={['a.xml'] * 9}", "Tournament.population_size is 8"),
        ("--gin_files=nowhere.gin", "nowhere.gin"),
        ("--seed=-1", "--seed"),
    ],
)
def test_bad_input_gets_one_message_and_writes_nothing(flag, named, tmp_path, capsys):
    assert main(["train", f"--base_dir={tmp_path / 'run'}", DEMO, flag]) == 2
    (message,) = capsys.readouterr().err.splitlines()
    assert named in message
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("task", ["variable_terrain", "push_box"])
def test_a_task_that_cannot_share_a_world_is_refused_by_name(task, tmp_path, capsys):
    bindings = [f"--gin_bindings=Task.name='{task}'", "--gin_bindings=Arena.radius=2"]
    assert main(["train", f"--base_dir={tmp_path / 'run'}", DEMO, *bindings]) == 2
    assert f"'{task}' cannot run in an arena" in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == []


def test_the_papers_days_of_training_do_not_start_by_accident(tmp_path, capsys):
    assert main(["train", f"--base_dir={tmp_path}"]) == 2
    assert "--gin_files" in capsys.readouterr().err
    bare = ["--gin_bindings=Workers.count=1", "--gin_bindings=Physics.backend='mujoco'"]
    assert main(["train", f"--base_dir={tmp_path}", *bare]) == 2
    assert "18,009,292,800 in all, on a CPU" in capsys.readouterr().err
    assert main(["sweep", f"--base_dir={tmp_path}", "--grid=Workers.count=1,2"]) == 2
    assert "no Gin file" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["run.json", "individuals.jsonl"])
def test_an_earlier_run_is_never_overwritten(name, tmp_path, capsys):
    (tmp_path / name).write_text("precious")
    assert main(["train", f"--base_dir={tmp_path}", DEMO]) == 2
    assert name in capsys.readouterr().err
    assert [path.read_text() for path in tmp_path.iterdir()] == ["precious"]


@pytest.mark.parametrize(
    ("name", "lifetimes", "steps_each"),
    [
        ("figure2", 4 * 30, 229 * 2**17),
        ("figure2_small", 4 * 6, 147 * 2048),
        ("figure3", 3 * 30, 229 * 2**17),
        ("figure3_small", 3 * 6, 261 * 1152),
        ("figure7", 600 + 600 + 350 + 300, 229 * 2**17),
        ("figure7_small", 20 + 20 + 14 + 10, 98 * 2048),
    ],
)
def test_each_shipped_sweep_states_its_cost(name, lifetimes, steps_each, tmp_path, capsys):
    sweep = f"gin_configs/darlei/sweeps/{name}.gin"
    assert main(["sweep", sweep, f"--base_dir={tmp_path}", "--dry_run"]) == 0
    assert f"Cost: {lifetimes * steps_each:,} steps" in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("name", ["demo", "laptop", "paper", "ant", "efficient", "robust"])
def test_each_shipped_file_is_listed_and_survives_config_gin(name, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["configs"]) == 0
    assert f"gin_configs/darlei/{name}.gin" in capsys.readouterr().out
    experiment = from_gin([f"gin_configs/darlei/{name}.gin"], ["Run.seed=4", "PPO.target_kl=None"])
    (tmp_path / "config.gin").write_text(to_gin(experiment))
    assert from_gin(["config.gin"]) == experiment


@pytest.mark.parametrize("command", [["darlei", "configs"], ["darlei.train", "--help"]])
def test_help_and_configs_load_nothing_heavy(command):
    arguments = [sys.executable, "-X", "importtime", "-m", *command]
    done = subprocess.run(arguments, cwd=REPOSITORY, capture_output=True, text=True, check=True)
    imports = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "lerl.common.cli" in imports
    assert not imports & {"jax", "mujoco", "matplotlib"}


def test_the_public_names_load_and_need_no_gin(tmp_path):
    assert [getattr(darlei, name).__name__ for name in darlei.__all__] == darlei.__all__
    experiment = darlei.Experiment(founders=darlei.Founders([str(tmp_path / "absent.xml")]))
    with pytest.raises(darlei.InputError, match="absent"):
        darlei.run_experiment(experiment, tmp_path / "run")
    assert list(tmp_path.iterdir()) == []


def test_the_manual_gives_every_gin_name_with_its_default():
    manual = (REPOSITORY / "docs" / "settings.md").read_text()
    rows = re.findall(r"^\| `(\S+)` \| `(.*?)` \|", manual.partition("## DARLEI")[2], re.MULTILINE)
    listed = {name: default for name, default in rows if not name.startswith("Sweep.")}
    assert listed.keys() == set(re.findall(r"^(\S+) = ", to_gin(from_gin()), re.MULTILINE))
    assert from_gin([], [f"{name} = {default}" for name, default in listed.items()]) == from_gin()


@pytest.mark.slow
def test_a_back_end_that_is_not_warp_prints_nothing_of_it():
    program = """
import darlei
for name in darlei.__all__:
    getattr(darlei, name)
import darlei.wrappers.for_brax, darlei.physics.mjx_backend
"""
    command = [sys.executable, "-c", program]
    for path in (os.environ["PYTHONPATH"], ""):  # Without Warp, and with it.
        variables = os.environ | {"PYTHONPATH": path}
        done = subprocess.run(
            command, cwd=REPOSITORY, env=variables, capture_output=True, check=True
        )
        assert b"warp" not in (done.stdout + done.stderr).lower()
