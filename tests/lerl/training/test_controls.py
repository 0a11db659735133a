"""`single.gin` and `single_tuned.gin`: one agent with a whole population's steps."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import lerl
from lerl.analysis.compare.curves import Curves
from lerl.analysis.report import hyperparameters
from lerl.config import load_gin, to_gin
from lerl.evolution import halving
from lerl.records import Run
from lerl.training.setup import set_up
from tests.lerl.shortcuts import without_reports
from tests.lerl.training.recorded import records_of

PQN, DQN = (f"gin_configs/lerl/{agent}_cartpole.gin" for agent in ("pqn", "dqn"))
SINGLE, TUNED = "gin_configs/lerl/single.gin", "gin_configs/lerl/single_tuned.gin"
FOUR = ["Evolution.num_general=0", "Evolution.num_mutants=0", "Evolution.halvings=(1, 3)"]
SMALL_PQN = [
    *("PQNDenseNetwork.hidden_units=8", "Runner.num_envs=4", "Runner.training_steps=512"),
    *("PQNAgent.anneal_steps=2560", "Runner.num_iterations=5"),
]


def search(size, *halvings):
    counts = {"num_elite": size, "num_general": 0, "num_mutants": 0, "num_crossovers": 0}
    return lerl.Evolution(cycle=None, halvings=halvings, **counts)


def test_each_halving_divides_the_members_by_one_factor():
    assert [halving.num_running(search(7, 1, 2, 4), at) for at in range(6)] == [7, 4, 2, 2, 1, 1]
    assert [halving.num_running(search(9, 1, 2), at) for at in range(3)] == [9, 3, 1]


def test_a_halving_keeps_the_best_of_those_that_are_running():
    is_running, scores = np.array([1, 1, 0, 1, 1], bool), np.array([np.nan, -5, 9, 2, -1])
    kept = [np.flatnonzero(halving.halve(is_running, scores, n)).tolist() for n in (1, 2, 4)]
    assert kept == [[3], [3, 4], [0, 1, 3, 4]]


@pytest.mark.parametrize(("steps", "expected"), [(50, 50), (200, 300), (500, 100 + 400 + 800)])
def test_the_winners_steps_by_hand(steps, expected):
    assert halving.winners_steps(search(4, 1, 3), steps, steps_per_iteration=100) == expected


@pytest.mark.parametrize("method", ["lerl", "lerl_plus", "pbt"])
def test_a_single_agent_anneals_over_all_of_its_steps_and_its_config_repeats_it(method, tmp_path):
    annealing = ["create_optimizer.anneal_learning_rate=True", "create_optimizer.anneal_steps=200"]
    bindings = [*annealing, "Runner.training_steps=100", "Runner.num_iterations=2"]
    setup = set_up(load_gin([DQN, f"gin_configs/lerl/{method}.gin", SINGLE], bindings).experiment)
    (tmp_path / "config.gin").write_text(to_gin(setup.experiment))
    for each in (setup, set_up(load_gin([tmp_path / "config.gin"]).experiment)):
        assert (each.evolution.population_size, each.training_steps) == (1, 700)
        assert each.algorithm.context.optimizer.anneal_steps == 1400


def test_a_single_agent_is_the_agent_that_one_would_set_up_by_hand(tmp_path, only_training):
    by_hand = [
        *("Evolution.cycle=None", "Evolution.num_elite=1", "Evolution.num_crossovers=0", *FOUR[:2]),
        *(
            "Runner.training_steps=3584",
            "PQNAgent.anneal_steps=17_920",
            "Runner.playoff_episodes=0",
        ),
    ]
    lerl.run_gin(tmp_path / "by_hand", [PQN], [*SMALL_PQN, *by_hand])
    lerl.run_gin(tmp_path / "single", [PQN, SINGLE], [*SMALL_PQN, "Runner.num_iterations=2"])
    lerl.run_gin(tmp_path / "single", [PQN, SINGLE], SMALL_PQN)
    assert records_of(tmp_path / "single") == records_of(tmp_path / "by_hand")
    assert "so anneal_steps is 17,920" in (tmp_path / "single/train.log").read_text()
    assert "anneal_steps" not in (tmp_path / "by_hand/train.log").read_text()


def test_a_search_carries_over_the_rollouts_that_its_members_cannot_share():
    bindings = [*SMALL_PQN, "Runner.training_steps=256", "Evolution.halvings=(1, 5, 9)"]
    setup = set_up(load_gin([PQN, TUNED], bindings).experiment)
    # Four members share four iterations of seven rollouts.
    steps = [setup.training_steps_in(at) for at in range(1, 5)]
    assert [each // setup.algorithm.rollout_size for each in steps] == [2, 2, 2, 1]


def test_a_search_drops_the_worse_counts_every_trial_and_resumes(tmp_path, open_page):
    bindings = [*SMALL_PQN, *FOUR, "Evolution.hyperparameters={'learning_rate': (1e-4, 1e-1)}"]
    report = lerl.run_gin(tmp_path / "whole", [PQN, TUNED], bindings)
    run = Run.read(tmp_path / "whole")
    steps, returns = run.metrics["steps"], run.metrics["train_return"]
    assert_array_equal(np.sort(steps)[:, -1], [512, 1024, 1024, 2048, 2048])
    assert_array_equal(steps.sum(axis=1), 2048)
    assert set(np.flatnonzero(steps[1])) == set(np.argsort(returns[0])[2:])
    assert run.description["champion"] == np.nanargmax(returns[2]) == steps[3].argmax()
    assert np.ptp(run.metrics["learning_rate"], axis=0).max() == 0
    assert (run.cpu_seconds > 0).sum() == 5

    curves = Curves.of_run(run)
    assert_array_equal(curves.train_return[:, 0], np.nanmax(returns, axis=1))
    assert curves.steps_so_far("per agent")[-1] == 5 * 2048
    assert open_page(report).inner_text("body").count("dropped after iteration 0") == 2
    drawn = hyperparameters(run).figure.axes[0].lines[:4]
    assert sorted(np.isfinite(line.get_ydata()).sum() for line in drawn) == [1, 1, 3, 5]

    for length in (3, 5):
        with without_reports():
            lerl.run_gin(
                tmp_path / "parts", [PQN, TUNED], [*bindings, f"Runner.num_iterations={length}"]
            )
    assert records_of(tmp_path / "parts") == records_of(tmp_path / "whole")


def test_a_search_among_dopamines_agents_can_go_by_evaluation(tmp_path, no_reports):
    bindings = [
        *(*FOUR, "Evolution.halvings=(1,)", "Evolution.score='evaluation'"),
        *("create_runner.schedule='continuous_train_and_eval'", "Runner.evaluation_steps=50"),
        *("Runner.num_iterations=2", "Runner.training_steps=100"),
    ]
    lerl.run_gin(tmp_path, [DQN, TUNED], bindings)
    run = Run.read(tmp_path)
    winner, returns = run.description["champion"], run.metrics["eval_return"]
    assert returns[0, winner] == returns[0].max()
    assert np.flatnonzero(np.isfinite(returns[1])).tolist() == [winner]
    report = lerl.compare([tmp_path], tmp_path / "out", baseline_set="none").read_text()
    assert "selects by evaluation episodes, whose steps no total counts" in report
    assert run.metrics["steps"][1].sum() == run.metrics["steps"][1, winner] >= 400


@pytest.mark.parametrize(
    ("binding", "message"),
    [
        ("Evolution.halvings=(2, 2)", "must be rising"),
        ("Evolution.cycle=2", "needs Evolution.cycle = None"),
        ("Evolution.single_agent=True", "neither shared_replay nor single_agent"),
        ("Runner.member_mapping='vmap'", "cannot stop a member"),
        ("Runner.playoff_episodes=1", "playoff_episodes must be 0"),
    ],
)
def test_a_search_that_cannot_work_is_refused(binding, message):
    with pytest.raises(lerl.InputError, match=message):
        load_gin([PQN, TUNED], [binding])


def test_in_the_best_method_the_worse_takes_the_betters_values_and_a_run_resumes(
    tmp_path, open_page
):
    files = [PQN, "gin_configs/lerl/best.gin"]
    report = lerl.run_gin(tmp_path / "whole", files, SMALL_PQN)
    run = Run.read(tmp_path / "whole")
    rates = run.metrics["learning_rate"]
    for line, before, after in zip(run.evolutions, rates[:-1], rates[1:], strict=True):
        better = np.argmax(line["scores"])
        assert after[better] == before[better]
        assert abs(after[1 - better] - before[better]) <= 0.1 * 3e-3
    assert "all members' weights become their mean" in open_page(report).inner_text("body")

    for length in (2, 5):
        with without_reports():
            lerl.run_gin(tmp_path / "parts", files, [*SMALL_PQN, f"Runner.num_iterations={length}"])
    assert records_of(tmp_path / "parts") == records_of(tmp_path / "whole")
