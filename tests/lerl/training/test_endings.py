"""How a run ends, and whom it hands out: by play, also early, and with an extension that learns."""

import dataclasses
import functools
import json
import shutil
import types
from unittest import mock

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import lerl
from lerl.__main__ import main
from lerl.config import load_gin
from lerl.records import Run
from lerl.training import estimate_resources, estimates
from lerl.training.iteration import Trainer
from lerl.training.setup import set_up
from tests.lerl.training.recorded import records_of
from tests.lerl.training.test_many_envs import ALONE, experiment_of, with_runner


class Wheel(gymnasium.Env):
    """One step, which pays its action."""

    observation_space, action_space = gymnasium.spaces.Box(0, 1, (1,)), gymnasium.spaces.Discrete(9)

    def reset(self, *, seed=None, options=None):
        return np.float32([0]), {}

    def step(self, action):
        return np.float32([0]), float(action), True, False, {}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Bluffer(lerl.Algorithm):
    """The better that it does in training, the worse it plays. Each rollout takes it one down."""

    hyperparameters = ("talent",)
    talent: float = 0.0
    rollout_steps = 1

    def init(self, key):
        return lerl.MemberState({"play": {"skill": jnp.float32(0)}}, None, None, key, jnp.int32(0))

    def act(self, state, observations, eval_mode):
        skill = state.online["play"]["skill"] if eval_mode else 8 - self.skill(state)
        return state, jnp.full(len(observations), skill, int), None

    def skill(self, state):
        return jnp.floor(self.value_of("talent", state)) + state.steps

    def train(self, state, rollout):
        return state._replace(online={"play": {"skill": self.skill(state)}}), jnp.float32(0)


def bluffers(iterations=3, **runner):
    """Three members have the talents 0, 1 and 2, so after n steps they play n, n + 1 and n + 2."""
    return lerl.Experiment(
        Wheel,
        agent=Bluffer(),
        runner=lerl.Runner(
            num_iterations=iterations, training_steps=1, evaluation_steps=0, **runner
        ),
        evolution=lerl.Evolution(
            cycle=None, num_elite=3, **ALONE, hyperparameters={"talent": (0.0, 3.0)}
        ),
    )


@pytest.fixture(scope="module")
def stopped_run(tmp_path_factory):
    def stop(columns):
        if columns["iteration"] == 1:
            raise KeyboardInterrupt

    folder = tmp_path_factory.mktemp("stopped") / "run"
    saving_always = mock.patch("lerl.training.checkpoint.WORK_PER_SAVE", 0)
    with saving_always, pytest.raises(KeyboardInterrupt) as stopped:
        lerl.run_experiment(bluffers(), folder, callbacks=[stop])
    assert "add --gin_bindings=Runner.num_iterations=2" in stopped.value.__notes__[-1]
    return folder


@pytest.fixture
def stopped(stopped_run, tmp_path):
    return shutil.copytree(stopped_run, tmp_path / "run")


def test_an_unfinished_runs_champion_is_chosen_by_play(stopped):
    assert "Champion" not in (stopped / "report.html").read_text()
    assert lerl.evaluate(stopped, episodes=2).returns == (4, 4)
    assert lerl.load_weights(stopped)["play"]["skill"] == 4
    assert lerl.load_policy(stopped, best=True)(np.float32([0])) == 4
    run = Run.read(stopped)
    assert run.champion == run.metrics["train_return"][-1].argmin() != run.description["champion"]
    assert "a play-off of 10 episodes" in lerl.write_report(stopped).read_text()


@pytest.mark.usefixtures("no_reports")
def test_founders_take_the_champion_by_play_of_an_unfinished_run(stopped, tmp_path, monkeypatch):
    monkeypatch.setattr(Bluffer, "train", lambda self, state, rollout: (state, jnp.float32(0)))
    lerl.run_experiment(bluffers(1, init_from=str(stopped)), tmp_path / "next")
    assert np.load(tmp_path / "next/weights.npz")["play/skill"].tolist() == [4, 3, 2]


def test_a_run_is_ended_early_with_a_play_off_a_score_and_a_video(stopped, capsys, open_page):
    train = ["train", f"--base_dir={stopped}"]
    assert main([*train, "--gin_bindings=Runner.num_iterations=1"]) == 2
    assert "To end it now, bind Runner.num_iterations = 2." in capsys.readouterr().err
    assert main([*train, "--gin_bindings=Runner.num_iterations=2"]) == 0
    run = Run.read(stopped)
    assert (run.description["status"], run.num_iterations) == ("finished", 2)
    assert sorted(run.playoff["returns"]) == [2, 3, 4]
    assert run.evaluation.returns == (4,) * 30
    # The highest training return was earned by weights that play 1.
    assert lerl.load_weights(stopped, best=True)["play"]["skill"] == 4
    page = open_page(stopped / "report.html")
    assert "On 30 evaluation episodes" in page.inner_text("body")
    page.wait_for_function("document.querySelector('video').videoWidth > 0")

    assert main([*train, "--gin_bindings=Runner.num_iterations=1"]) == 2
    whole = (stopped / "weights.npz").read_bytes()
    (stopped / "weights.npz").write_bytes(whole[:99])
    assert main(train) == 0
    assert (stopped / "weights.npz").read_bytes() == whole


@pytest.mark.usefixtures("no_reports")
def test_an_extension_that_fails_at_once_leaves_the_finished_run_as_it_was(tmp_path, monkeypatch):
    lerl.run_experiment(bluffers(2), tmp_path)
    before = records_of(tmp_path), (tmp_path / "config.gin").read_text()
    monkeypatch.setattr(Trainer, "iterate", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError, match="The run stays as it had finished"):
        lerl.run_experiment(bluffers(3), tmp_path)
    assert (records_of(tmp_path), (tmp_path / "config.gin").read_text()) == before
    assert Run.read(tmp_path).playoff["episodes"] == 10


@pytest.mark.usefixtures("no_reports")
def test_a_play_off_that_nobody_asked_for_keeps_to_its_budget(tmp_path, monkeypatch):
    monkeypatch.setattr("lerl.training.playoff._LEAST_BUDGET", 7)
    lerl.run_experiment(bluffers(1), tmp_path)
    playoff = json.loads((tmp_path / "run.json").read_text())["playoff"]
    assert (playoff["episodes"], playoff["steps"]) == (3, 9)


class Windfall(Wheel):
    """Pays 100 at the first of its 20 steps, and then its action."""

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return super().reset()

    def step(self, action):
        self.steps += 1
        return np.float32([0]), 100.0 if self.steps == 1 else 1.0, self.steps == 20, False, {}


@pytest.mark.usefixtures("only_training")
@pytest.mark.parametrize("score", ["iteration", "cycle"])
def test_a_child_is_not_scored_on_what_the_member_before_it_earned(score, tmp_path):
    # Each of three environments takes 16 steps in an iteration.
    experiment = experiment_of("pqn", Windfall, 3, cycle=1, score=score, num_mutants=1)
    lerl.run_experiment(with_runner(experiment, max_steps_per_episode=99), tmp_path)
    run = Run.read(tmp_path)
    assert run.metrics["train_return"][1].tolist() == [119] * 3
    # Its own steps ended three episodes, with 4 each, and began three, with 111.
    assert run.evolutions[1]["scores"] == [4 + 111] * 3


@pytest.mark.usefixtures("only_training")
@pytest.mark.parametrize("name", ["pqn", "dqn"])
def test_an_extension_learns_past_the_end_of_its_schedule(name, tmp_path):
    cartpole = functools.partial(lerl.create_gym_environment, "CartPole")
    experiment = experiment_of(name, cartpole, 2)
    if name == "pqn":
        changes = {"agent": dataclasses.replace(experiment.agent, anneal_steps=96)}
    else:
        changes = {"optimizer": lerl.Optimizer(anneal_learning_rate=True, anneal_steps=17)}
    experiment = dataclasses.replace(experiment, **changes)
    lerl.run_experiment(experiment, tmp_path)
    before, log = lerl.load_weights(tmp_path, 0), tmp_path / "train.log"
    assert "anneal_steps" not in log.read_text()
    lerl.run_experiment(with_runner(experiment, num_iterations=4), tmp_path)
    assert f"so anneal_steps is {192 if name == 'pqn' else 40}." in log.read_text()
    assert not any(
        jax.tree.leaves(jax.tree.map(np.array_equal, before, lerl.load_weights(tmp_path, 0)))
    )


@pytest.mark.parametrize(
    "file", ["pqn_cartpole", "pqn_minatar", "pqn_minatar_short", "atari_laptop"]
)
def test_a_shipped_schedule_ends_with_its_run(file):
    assert set_up(load_gin([f"gin_configs/lerl/{file}.gin"]).experiment).remarks == ()


def test_the_time_left_waits_for_updates_and_counts_evaluation_as_acting(monkeypatch):
    bindings = [
        *("Runner.num_iterations=10", "create_runner.schedule='continuous_train_and_eval'"),
        *("JaxDQNAgent.min_replay_history=400", "Runner.evaluation_steps=500"),
    ]
    meter = estimates.Pace(
        set_up(load_gin(["gin_configs/lerl/dqn_cartpole.gin"], bindings).experiment)
    )

    def note(seconds, steps_each):
        monkeypatch.setattr(estimates, "time", types.SimpleNamespace(monotonic=lambda: seconds))
        meter.note(7 * steps_each)
        return meter.seconds_left(7 * steps_each)

    # Compilation takes 50 seconds. Then 100 steps each take 1 second, and 5 once they learn.
    assert [note(*mark) for mark in [(0, 0), (50, 100), (53, 400), (58, 500)]] == [None] * 4
    assert note(63, 600) == pytest.approx((10_000 - 600) * 0.05 + 5_000 * 0.01)


def test_a_dry_run_prints_the_cost_and_writes_nothing(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("lerl.training.estimates._SECONDS", 0.1)
    file = "--gin_files=gin_configs/lerl/dqn_cartpole.gin"
    assert main(["train", f"--base_dir={tmp_path / 'run'}", file, "--dry_run"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert lines[0] == "Steps: 210,000"
    assert [line.partition(": about")[0] for line in lines[1:]] == ["Time", "Memory", "Disk"]
    assert list(tmp_path.iterdir()) == []


def test_the_estimate_of_disk_counts_all_that_checkpoints_hold(cartpole_run):
    setup = set_up(load_gin([cartpole_run / "config.gin"]).experiment)
    estimate = sum(need.size for need in estimate_resources(setup) if need.resource == "disk")
    # Which iteration the older checkpoint holds goes by the clock. At most it is as the newest.
    stored = [cartpole_run / "weights.npz", *2 * list(cartpole_run.glob("checkpoints/7/**/*"))]
    assert estimate == pytest.approx(sum(f.stat().st_size for f in stored if f.is_file()), rel=0.3)


@pytest.mark.parametrize(
    "name", ["PQNAgent.num_epochs", "Runner.playoff_episodes", "Runner.evaluation_episodes"]
)
def test_an_absurd_count_is_refused_before_training(name):
    with pytest.raises(lerl.InputError, match=rf"{name} must be .*at most"):
        load_gin(["gin_configs/lerl/pqn_cartpole.gin"], [f"{name}=2_000_000_000"])
