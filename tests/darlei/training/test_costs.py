"""What a run will cost, worked out by hand from a given pace, and `--dry_run` itself."""

import pytest

from darlei import Experiment, Lifetime, Task, Tournament
from darlei.__main__ import main
from darlei.training.costs import Pace, seconds_left
from tests.darlei.evolution.test_racing import experiment_of
from tests.darlei.quick import SHAPES, in_process

PACE = Pace(start=0, job=0, step=1)
SCORE_AND_REPORT = 100 * 10 + 10
PLAYOFF = 4 * (50 + 50 * 4) * 10 / 2  # Half of its episodes have four times the physics.


def test_children_wait_for_the_founders_and_finished_lifetimes_cost_nothing():
    experiment = Experiment(
        tournament=Tournament(population_size=5, tournaments_per_generation=3, num_generations=1),
        lifetime=Lifetime(
            num_steps=400, num_envs=5, horizon=2, fitness_episodes=1, inherited_steps=90
        ),
        task=Task(episode_steps=10),
    )
    whole = seconds_left(experiment, experiment.total_steps, PACE._replace(job=7), 2)
    assert whole == 3 * (410 + 7) + 2 * (100 + 7) + PLAYOFF + SCORE_AND_REPORT
    assert seconds_left(experiment, 90, PACE, 2) == 100 + PLAYOFF + SCORE_AND_REPORT


def test_the_winner_of_a_race_learns_alone():
    # Half is for the search. Two finalists take 430 steps each, and the winner has the rest.
    found = seconds_left(experiment_of(4000), 4000, PACE, 4)
    assert found == pytest.approx(2000 / 4 + 430 + (2000 - 860) + SCORE_AND_REPORT)


@in_process()
def test_a_dry_run_prints_the_cost_and_writes_nothing(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("darlei.training.costs._STEPS", 256)
    flags = ["train", f"--base_dir={tmp_path / 'run'}", "--gin_files=gin_configs/darlei/demo.gin"]
    bindings = ["Workers.count=1", *SHAPES]
    assert main([*flags, *(f"--gin_bindings={each}" for each in bindings), "--dry_run"]) == 0
    lines = dict(line.split(": ") for line in capsys.readouterr().out.splitlines())
    assert list(lines) == ["Steps", "Time", "Memory", "Disk"]
    assert lines["Steps"] == f"{16 * 2540 * 256:,}"
    assert lines["Time"].endswith(("minutes", "hours"))
    assert main([*flags, "--gin_bindings=PPO.epochs=0", "--dry_run"]) == 2
    assert list(tmp_path.iterdir()) == []
