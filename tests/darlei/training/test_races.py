"""Runs with a budget: with scripted lifetimes, and with real ones."""

import contextlib
import dataclasses
import subprocess
import sys

import numpy as np
import pytest

import darlei
from darlei.analysis.history import History
from darlei.learning.job import STILLBORN, Measures, Result
from darlei.training import coordinator, driver
from lerl.common import files, machine
from tests.darlei.evolution.test_racing import experiment_of
from tests.darlei.quick import DEMO, SHAPES, blank_figures, in_process
from tests.darlei.training.test_coordinator import ScriptedWorkers
from tests.killing import command, events_of
from tests.processes import no_cluster, ray_node

SMALL_RACE = (
    *("Tournament.population_size=3", "Tournament.size=2", "Tournament.total_steps=12_000"),
    *("Lifetime.num_steps=1024", *SHAPES, "Lifetime.fitness_episodes=2"),
    *("Racing.ages=(0.5, 1)", "Racing.promoted_share=0.5"),
    *("Racing.final_share=0.5", "Racing.finalists=2", "Racing.playoff_episodes=4"),
)


@dataclasses.dataclass
class RacingWorkers(ScriptedWorkers):
    """`stop_at` counts the stages that end. Body 1 is stillborn."""

    def _wait(self, note):
        note(7)
        job, self.stop_at = self.jobs.pop(), self.stop_at and self.stop_at - 1
        if self.stop_at == 0:
            raise KeyboardInterrupt
        if job.id == 1:
            return [(job, Result(STILLBORN, 1.0, cost=10))]
        id, number, start, end, *_ = job.stage
        assert (job.paused["whose"].tolist() if number else [id, 0]) == [id, start]
        drawn = np.random.default_rng([job.seed, number]).uniform(0, 40, 7).tolist()
        result = Result("ok", 1.0, end, measures=Measures(*drawn, 0), cost=end - start + 5)
        terms, paused = {"progress": drawn[0]}, {"whose": np.array([id, end])}
        return [
            (job, dataclasses.replace(result, reward_terms=terms, paused=paused, policy=paused))
        ]


@pytest.fixture
def train(tmp_path, monkeypatch):
    def train_with(total_steps, name="run", workers=1, **script):
        def open_workers(settings, count, shared):
            return contextlib.nullcontext(RacingWorkers(count, **script))

        monkeypatch.setattr(driver, "open_workers", open_workers)
        experiment = experiment_of(total_steps)
        experiment = dataclasses.replace(experiment, workers=darlei.Workers(count=workers))
        coordinator.train(experiment, tmp_path / name)
        return files.read_json_lines(tmp_path / name / "individuals.jsonl")

    return train_with


def test_a_race_that_is_stopped_after_every_stage_ends_as_the_unbroken_one(train, tmp_path):
    unbroken = train(6000, "unbroken")
    for _ in unbroken[1:]:
        with pytest.raises(KeyboardInterrupt):
            train(6000, stop_at=2)
    assert train(6000) == unbroken
    assert events_of(tmp_path / "run") == events_of(tmp_path / "unbroken")
    assert 5960 < sum(line["cost"] for line in unbroken) <= 6000

    champion, path = unbroken[-1]["id"], tmp_path / "run/individuals.jsonl"
    assert files.read_json(tmp_path / "run/run.json")["champion"] == champion
    assert len(list(tmp_path.glob(f"run/bodies/{champion}.paused_*"))) == 2
    path.write_text(path.read_text()[:-20])
    assert train(6000) == unbroken


def test_the_champions_stored_policy_is_its_fittest_from_the_playoff_on(train, tmp_path):
    lines = train(11_000)
    own = [line for line in lines if line["id"] == lines[-1]["id"] and line["stage"] >= 2]
    best = max(own, key=lambda line: line["fitness"])
    assert best is not own[-1], "the script must give it a worse stage later"
    history = History.read(tmp_path / "run")
    assert (history.champion.stage, history.champion.fitness) == (best["stage"], best["fitness"])
    with np.load(tmp_path / f"run/bodies/{best['id']}.policy.npz") as policy:
        assert policy["whose"].tolist() == [best["id"], best["steps"]]
    assert history.reward_terms(best["id"]) == best["rewards"]


def test_stages_under_way_are_done_again_and_a_raised_budget_goes_on(train, tmp_path):
    with pytest.raises(KeyboardInterrupt) as stop:
        train(6000, workers=3, stop_at=8)
    assert "Stages that have finished and are kept: 7. Under way" in stop.value.__notes__[0]
    jobs = [files.read_json(path) for path in tmp_path.glob("run/bodies/*.job.json")]
    lines = train(6000)
    assert {(job["id"], job["stage"]["number"]) for job in jobs} <= {
        (line["id"], line["stage"]) for line in lines[:10]
    }
    history = History.read(tmp_path / "run")
    assert all(history.genotype(j["id"]) == darlei.Genotype.from_dict(j["genotype"]) for j in jobs)

    longer = train(12_000)
    assert longer[: len(lines)] == lines
    assert longer[len(lines)]["stage"] < 2 < longer[-1]["stage"]
    with pytest.raises(darlei.InputError, match=r"raising Tournament\.total_steps"):
        train(9000)


def contents(folder):
    ours = (path for path in folder.rglob("*") if path.is_file() and "tfevents" not in path.name)
    return {path: path.read_bytes() for path in ours if path.name != "train.log"}


def test_a_raise_is_refused_if_a_paused_lifetime_is_gone(train, tmp_path):
    train(6000)
    for path in tmp_path.glob("run/bodies/0.paused_*"):
        path.unlink()
    before = contents(tmp_path)
    with pytest.raises(darlei.InputError, match=r"0\.paused_\d+\.npz is missing"):
        train(12_000)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("is_every_stage_failing", [False, True])
def test_a_raise_that_fails_leaves_the_finished_run(
    train, tmp_path, monkeypatch, is_every_stage_failing
):
    def _wait(self, note):
        if is_every_stage_failing:
            return [(self.jobs.pop(), Result("out of luck", 1.0, cost=1))]
        raise darlei.RunError("Workers cannot start here.")

    lines, before = train(6000), contents(tmp_path)
    with monkeypatch.context() as patch, pytest.raises(darlei.RunError):  # noqa: PT012
        patch.setattr(RacingWorkers, "_wait", _wait)
        train(12_000)
    assert contents(tmp_path) == before
    assert train(6000) == lines
    assert len(train(9000)) > len(lines)


@in_process()
@blank_figures()
def test_a_real_race_with_two_stages_at_once_is_evaluated_and_reported(tmp_path):
    report = darlei.run_gin(tmp_path, [DEMO], SMALL_RACE)
    history = History.read(tmp_path)
    champion, last = history.champion, history.lines[-1]
    assert (history.has_bred, last.id, last.steps > 4096) == (True, champion.id, True)
    assert 12_000 - 256 - 240 < history.total_steps <= 12_000
    assert history.curve(champion.id, [])["steps"][-1] == last.steps
    assert "The race" in report.read_text()
    score = history.evaluation(champion)
    assert f"Its score, on 100 new episodes</dt><dd>{score.estimate}<" in report.read_text()
    assert darlei.evaluate(tmp_path) == score


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="Ray's clusters need Linux")
def test_bodies_pause_and_go_on_under_ray_as_on_a_local_worker(tmp_path, quick_compilation):
    cores = machine.available_cores()  # Rounding depends on how many a worker has.

    def race(executor, variables):
        bindings = [*SMALL_RACE, "Workers.count=1", f"Workers.cpus={cores}"]
        bindings.append(f"Workers.executor='{executor}'")
        words = command("darlei", tmp_path / executor, DEMO, bindings)
        subprocess.run(words, env=variables, check=True)
        lines = files.read_json_lines(tmp_path / executor / "individuals.jsonl")
        return [line | {"seconds": None} for line in lines]

    with no_cluster() as alone:
        local = race("local", alone | quick_compilation)
        with ray_node(alone | quick_compilation, f"--num-cpus={cores}") as (_, joined):
            assert race("ray", joined) == local
    assert local[-1]["steps"] > 4096
