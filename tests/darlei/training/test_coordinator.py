"""The coordinator, with lifetimes whose results and order the test dictates."""

import contextlib
import dataclasses
from unittest import mock

import numpy as np
import pytest

from darlei.config import from_gin
from darlei.evolution.strategies import STRATEGIES
from darlei.learning.job import Measures, Result
from darlei.records import stored_genotype
from darlei.run_files import read_policy
from darlei.settings import Experiment, Founders, Lifetime, Run, Tournament, Workers
from darlei.tasks.building import model_xml
from darlei.training import coordinator, driver
from lerl.common import files
from lerl.common.errors import InputError, RunError
from tests.fixtures.make import FORMAT_1
from tests.killing import events_of

EXPERIMENT = Experiment(
    tournament=Tournament(population_size=4, tournaments_per_generation=2, num_generations=1),
    workers=Workers(count=1),
)


@dataclasses.dataclass
class ScriptedWorkers(driver.Driver):
    """The job that came last ends first. Ctrl-C comes when `stop_at` would end."""

    count: int
    failing: tuple = ()
    stop_at: int | None = None
    is_varied: bool = False
    policy: dict = dataclasses.field(default_factory=dict)
    jobs: list = dataclasses.field(default_factory=list)

    def _submit(self, job):
        self.jobs.append(job)

    def _wait(self, note):
        note(7)
        job = self.jobs.pop()
        if job.id == self.stop_at:
            raise KeyboardInterrupt
        if job.id in self.failing:
            return [(job, Result("out of luck", 1.0))]
        measures = Measures(*[-5.0 - job.id] * 7, 0)
        if self.is_varied:
            drawn = np.random.default_rng(job.seed).uniform(0, 40, 10).tolist()
            measures = Measures(*drawn[:7], 0, *drawn[7:])
        signed = self.policy and self.policy | {"values/mean": np.float32(job.id + 0.5)}
        return [(job, Result("ok", 1.0, measures=measures, policy=signed))]


@pytest.fixture
def train(tmp_path, monkeypatch):
    def train_with(experiment, name="run", callbacks=(), **script):
        def open_workers(settings, count, shared):
            return contextlib.nullcontext(ScriptedWorkers(count, **script))

        monkeypatch.setattr(driver, "open_workers", open_workers)
        coordinator.train(experiment, tmp_path / name, callbacks=callbacks)
        return files.read_json_lines(tmp_path / name / "individuals.jsonl")

    return train_with


def test_a_failed_lifetime_keeps_its_place_and_loses(train, tmp_path):
    lines = train(EXPERIMENT, failing=(0, 1, 3))
    assert [line["fitness"] for line in lines] == [None, None, -7, None, -9, -10]
    assert (lines[0]["status"], lines[0]["mean_step_reward"]) == ("out of luck", None)
    assert (lines[4]["parent"], lines[4]["pool_size"]) == (2, 4)
    assert "Physics.backend = 'auto'" not in (tmp_path / "run/config.gin").read_text()


def test_a_run_whose_founders_all_fail_says_why_each_time(train, tmp_path):
    for failing in (range(4), ()):
        with pytest.raises(RunError, match="out of luck"):
            train(EXPERIMENT, failing=failing)
        assert files.read_json(tmp_path / "run/run.json")["status"] == "failed"


def test_a_finished_run_with_a_truncated_line_is_mended_and_extended_like_the_longer_one(
    train, tmp_path
):
    longer = dataclasses.replace(
        EXPERIMENT,
        tournament=Tournament(population_size=4, tournaments_per_generation=2, num_generations=5),
    )
    lines, path = train(EXPERIMENT), tmp_path / "run/individuals.jsonl"
    path.write_text(path.read_text()[:-20])
    assert train(EXPERIMENT) == lines
    assert "individuals.jsonl was truncated" in (tmp_path / "run/train.log").read_text()

    assert train(longer) == train(longer, "long")
    assert events_of(tmp_path / "run") == events_of(tmp_path / "long")
    for name in ("run.json", "config.gin", "bodies/13.job.json"):
        assert (tmp_path / "run" / name).read_text() == (tmp_path / "long" / name).read_text()


def test_lifetimes_that_were_under_way_are_done_again_with_the_same_bodies(train, tmp_path):
    experiment = Experiment(
        tournament=Tournament(population_size=4, tournaments_per_generation=2, num_generations=4),
        workers=Workers(count=3),
    )
    with pytest.raises(KeyboardInterrupt) as stop:
        train(experiment, stop_at=9)
    assert "kept: 7. Under way, and to be done again: 3, with 7 steps" in stop.value.__notes__[0]
    before = files.read_json_lines(tmp_path / "run/individuals.jsonl")
    bodies = [stored_genotype(tmp_path / "run", id) for id in (4, 5, 9)]

    lines = train(dataclasses.replace(experiment, workers=Workers(count=1)))
    assert lines[:7] == before
    assert [line["id"] for line in lines[7:]] == [4, 5, 9, 10, 11]
    assert [line["pool_size"] for line in lines[7:]] == [4, 4, 7, 10, 11]
    assert [stored_genotype(tmp_path / "run", id) for id in (4, 5, 9)] == bodies


@pytest.mark.parametrize("selection", STRATEGIES)
def test_every_strategy_goes_on_after_a_stop_as_it_would_have(train, tmp_path, selection):
    bindings = [
        *("Tournament.population_size=4", "Tournament.tournaments_per_generation=4"),
        *("Tournament.num_generations=3", "Workers.count=1", "Lifetime.early_stop=0.5"),
        f"Tournament.selection='{selection}'",
    ]
    if selection == "coevolution":
        bindings += ["Task.name='variable_terrain'", "Task.roughness=0.5", "Task.courses=1"]
    experiment = from_gin([], bindings)
    with pytest.raises(KeyboardInterrupt):
        train(experiment, stop_at=9, failing=(2,), is_varied=True)
    lines = train(experiment, is_varied=True)
    assert lines == train(experiment, "unbroken", failing=(2,), is_varied=True)

    jobs = [files.read_json(tmp_path / f"run/bodies/{id}.job.json") for id in range(16)]
    assert [job["bar"] for job in jobs[:5]] == [None] * 5
    assert jobs[5]["bar"] == np.median([lines[id]["promise"] for id in (0, 1, 3, 4)])
    if selection == "coevolution":
        courses = [[job["settings"]["task"][key] for key in ("seed", "roughness")] for job in jobs]
        assert courses == [line["terrain"] for line in lines]
        assert courses[0] == [0, 0.5]
        assert "terrain" in [line["mutation"] for line in lines]


def test_a_child_that_inherits_is_given_its_parents_policy_also_after_a_stop(train, tmp_path):
    inheriting = dataclasses.replace(EXPERIMENT, lifetime=Lifetime(inherited_steps=1e6))
    policy = read_policy(FORMAT_1 / "darlei/bodies/0.policy.npz")
    with pytest.raises(KeyboardInterrupt):
        train(inheriting, stop_at=4, policy=policy)
    lines = train(inheriting, policy=policy)
    starts = {path.name: read_policy(path) for path in tmp_path.glob("run/bodies/*.start.npz")}
    assert starts.keys() == {"4.start.npz", "5.start.npz"}
    for line in lines[4:]:
        assert starts[f"{line['id']}.start.npz"]["values/mean"] == line["parent"] + 0.5
    assert "or 1,048,576 with a parent's policy" in (tmp_path / "run/train.log").read_text()


def test_a_founders_file_that_has_changed_is_refused(train, tmp_path, pogo, quadruped):
    path = tmp_path / "founder.xml"
    experiment = dataclasses.replace(EXPERIMENT, founders=Founders((str(path),)))
    path.write_text(model_xml(pogo, experiment.lifetime_config))
    for stop_at in (1, 2):
        with pytest.raises(KeyboardInterrupt):
            train(experiment, stop_at=stop_at)
    path.write_text(model_xml(quadruped, experiment.lifetime_config))
    with pytest.raises(InputError, match=r"founder\.xml holds another body"):
        train(experiment)


def test_a_run_whose_lifetimes_keep_failing_fails_with_the_cause_and_can_go_on(train, tmp_path):
    experiment = Experiment(
        tournament=Tournament(population_size=4, tournaments_per_generation=8, num_generations=1),
        workers=Workers(count=1),
    )
    with pytest.raises(RunError, match=r"6 lifetimes in a row failed\. The last: out of luck"):
        train(experiment, failing=(1, 2, *range(4, 12)))
    assert files.read_json(tmp_path / "run/run.json")["status"] == "failed"
    assert [line["status"] == "ok" for line in train(experiment)[4:]] == [False] * 6 + [True] * 2


def test_callbacks_and_weights_and_biases_get_each_lifetime(train, monkeypatch):
    logger, seen = mock.MagicMock(), []
    monkeypatch.setattr("wandb.init", lambda **options: seen.append(options["project"]) or logger)
    experiment = dataclasses.replace(EXPERIMENT, run=Run(wandb_project="bodies"))
    lines = train(experiment, callbacks=[seen.append], failing=(1,))
    assert seen == ["bodies", *(line | {"place": place} for place, line in enumerate(lines))]
    logged = [call.args[0].get("fitness") for call in logger.log.call_args_list]
    assert logged == [-5, None, -7, -8, -9, -10]
