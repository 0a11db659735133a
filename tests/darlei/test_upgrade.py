"""A stored run keeps the physics and the champion that it was made with, however it is opened."""

import dataclasses
import json
import shutil

import pytest

import darlei
from darlei.analysis.history import History
from darlei.training.checks import plan_run
from lerl.common.errors import InputError
from tests.fixtures.make import FORMAT_1


@pytest.fixture
def run(tmp_path):
    return shutil.copytree(FORMAT_1 / "darlei", tmp_path / "run")


@pytest.mark.parametrize("imports", ["", "import json\n"])
def test_an_older_runs_settings_and_jobs_have_the_implicit_model(run, imports):
    (run / "config.gin").write_text(imports + (run / "config.gin").read_text())
    history = History.read(run)
    assert history.experiment.physics.model == history.job(0).settings.physics.model == "implicit"
    assert (history.awaits_playoff, history.champion.id) == (False, 1)


def test_the_same_text_outside_a_run_has_todays_model(run, tmp_path):
    copy = shutil.copy(run / "config.gin", tmp_path)
    experiment, plan = plan_run(darlei.from_gin([copy]), tmp_path / "new")
    assert experiment.physics.model == "explicit"
    assert "Physics.model = 'explicit'" in plan.config
    assert "Tournament.playoff_episodes = 100" in plan.config


def test_a_program_that_names_no_model_resumes_an_older_run_in_its_own(run):
    stored = darlei.from_gin([run / "config.gin"])
    tournament = dataclasses.replace(stored.tournament, playoff_episodes="auto")
    given = dataclasses.replace(stored, physics=darlei.Physics(), tournament=tournament)
    experiment, plan = plan_run(given, run)
    plan.check()
    plan.open()
    assert (experiment.physics.model, experiment.tournament.playoff_episodes) == ("implicit", 0)
    assert json.loads((run / "run.json").read_text())["settings"]["Physics.model"] == "'implicit'"


def test_an_older_run_cannot_go_on_in_another_model(run):
    with pytest.raises(InputError, match=r"Physics\.model was 'implicit', and is now 'explicit'"):
        darlei.run_gin(run, [], ["Physics.model = 'explicit'"])
