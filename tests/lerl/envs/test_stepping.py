"""Where a user's environment is stepped, and how its faults and signals get out of the loop."""

import contextlib
import dataclasses
import os
import signal
import threading
import time
import traceback
from functools import partial

import jax
import numpy as np
import psutil
import pytest

import lerl
from lerl.common import stopping
from lerl.config import load_gin
from lerl.envs.opening import closing_environments
from lerl.envs.source import Source
from lerl.training.iteration import Trainer
from lerl.training.setup import set_up
from tests.lerl.envs import quirky
from tests.lerl.envs.test_own_environments import on, train

pytestmark = pytest.mark.usefixtures("only_training")
LONG = "Runner.num_iterations=1000"


@pytest.fixture(autouse=True)
def two_cores(monkeypatch):
    monkeypatch.setattr("lerl.training.checks.available_cores", lambda: 2)


def experiment_on(name, *bindings):
    return load_gin([], on(name, *bindings)).experiment


def one_iteration(experiment):
    with closing_environments():
        trainer = Trainer(set_up(experiment))
        state, iteration = trainer.iterate(trainer.found(), lambda steps: None)
    return jax.device_get(state.population.members), iteration.training


@pytest.fixture(scope="module")
def inline():
    return one_iteration(experiment_on("Countdown"))


@pytest.mark.parametrize(
    ("name", "bindings", "stepping"),
    [
        ("Ledger", [], "thread"),
        ("Slow", [], "inline"),  # Its run is too short to be worth a process.
        ("Slow", [LONG], "process"),
        ("PaysByJax", [], "process"),
    ],
)
def test_an_environment_is_stepped_where_it_needs_to_be(name, bindings, stepping):
    assert set_up(experiment_on(name, *bindings)).source.stepping == stepping


@pytest.mark.parametrize("stepping", ["auto", "process"])
def test_one_that_belongs_to_a_thread_plays_as_any_other_and_is_closed(stepping, inline):
    before = psutil.Process().children()
    played = one_iteration(experiment_on("Ledger", f"Runner.stepping='{stepping}'"))
    np.testing.assert_equal(played, inline)
    assert psutil.Process().children() == before


def test_one_that_another_process_would_change_stays_in_this_one(monkeypatch):
    monkeypatch.setattr(quirky.Slow, "pay", lambda self, amount: time.sleep(1e-3) or 2.0)
    setup = set_up(experiment_on("Slow", LONG))
    assert setup.source.stepping == "inline"
    assert "plays other episodes there" in setup.warnings[0]


def test_one_that_cannot_be_sent_to_a_process_is_refused_if_that_was_asked_for():
    lock, experiment = threading.Lock(), experiment_on("Countdown", "Runner.stepping='process'")
    unpicklable = dataclasses.replace(experiment, create_environment=lambda: lock and quirky.Slow())
    with pytest.raises(lerl.InputError, match=r"Runner.stepping is 'process'.*cannot pickle"):
        set_up(unpicklable)


def test_emulators_in_two_processes_play_as_in_this_one():
    def played(stepping):
        with closing_environments():
            binding = f"Runner.stepping='{stepping}'"
            source = set_up(
                load_gin(["gin_configs/lerl/dqn_atari.gin"], [binding]).experiment
            ).source
        vector = source.open(3, cores=2)
        seen = [vector.reset([0, 1, 2], [4, 5, 6])]
        for action in range(40):
            vector.send([action % 9, 1, 2])
            seen.append(vector.receive())
            if action == 20:
                seen.append(vector.reset([0, 2], [1, 2]))
        vector.close()
        return seen

    np.testing.assert_equal(played("process"), played("inline"))


def test_processes_divide_whole_vectors_between_them():
    assert Source(dict, width=3).process_sizes(15, cores=2) == [9, 6]
    assert Source(dict, width=3).process_sizes(1, cores=2) == [1]


@pytest.mark.parametrize("stepping", ["inline", "thread", "process"])
def test_an_exception_in_the_environment_arrives_as_the_users_own(stepping):
    experiment = experiment_on(
        "RunsOut", f"Runner.stepping='{stepping}'", "Runner.training_steps=999"
    )
    with pytest.raises(quirky.OutOfStockError, match="No coins are left") as caught:
        one_iteration(experiment)
    assert "in pay" in "".join(traceback.format_exception(caught.value))


def test_a_process_that_dies_is_named():
    experiment = experiment_on("Crashes", "Runner.training_steps=999")
    setup = set_up(dataclasses.replace(experiment, create_environment=quirky.Countdown))
    trainer = Trainer(dataclasses.replace(setup, source=Source(quirky.Crashes, "process")))
    with closing_environments(), pytest.raises(lerl.RunError, match="ended with the exit code 7"):
        trainer.iterate(trainer.found(), lambda steps: None)


@pytest.mark.parametrize("deferring", [stopping.deferring_signals, contextlib.nullcontext])
def test_ctrl_c_stops_a_rollout_at_once(deferring, request):
    class Interrupted(quirky.Slow):
        steps = 0

        def pay(self, amount):
            Interrupted.steps += 1
            if Interrupted.steps == 400:
                os.kill(os.getpid(), signal.SIGINT)
            return super().pay(amount)

    experiment = lerl.Experiment(
        Interrupted,
        agent=lerl.PQN(num_steps=3200, network=lerl.networks.PQNDenseNetwork),
        runner=lerl.Runner(stepping="inline", training_steps=3200, evaluation_steps=0),
    )
    # A shell's background job would ignore the signal.
    request.addfinalizer(partial(signal.signal, signal.SIGINT, signal.getsignal(signal.SIGINT)))
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with deferring(), pytest.raises(KeyboardInterrupt):
        one_iteration(experiment)
    assert Interrupted.steps < 1500


@pytest.mark.parametrize("name", ["three_countdowns", "native_cartpoles"])
def test_a_member_plays_all_of_a_users_vector(name, tmp_path):
    run = train(tmp_path, name)
    assert "Runner.num_envs = 3" in (tmp_path / "config.gin").read_text()
    assert run.metrics["steps"].tolist() == [[150, 150]] * 2
    score = lerl.evaluate(tmp_path, episodes=2).estimate.value
    assert score == 1 if name == "three_countdowns" else score >= 8
    assert len(train(tmp_path, name, "Runner.num_iterations=3").metrics["steps"]) == 3


@pytest.mark.parametrize(
    ("name", "count", "message"),
    [
        ("three_countdowns", 4, "a multiple of 3"),
        ("wrapped_native_cartpoles", 1, "cannot reset one of its environments alone"),
    ],
)
def test_a_vector_that_cannot_serve_is_refused(name, count, message):
    with pytest.raises(lerl.InputError, match=message):
        set_up(experiment_on(name, f"Runner.num_envs={count}"))


@pytest.mark.slow
def test_gymnasiums_own_processes_play_as_its_plain_vector_does():
    plain, spread = map(experiment_on, ("three_countdowns", "countdowns_in_processes"))
    np.testing.assert_equal(one_iteration(spread), one_iteration(plain))
