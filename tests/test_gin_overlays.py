"""The shipped Gin files, in any order."""

import itertools

import pytest

import darlei
import lerl
from lerl.common.gin.files import shipped_files
from lerl.common.gin.read import read_gin
from lerl.config import load_gin


def bound(system, *names):
    files = [name if "/" in str(name) else f"gin_configs/{system}/{name}.gin" for name in names]
    return {binding.name: binding.value for binding in read_gin(files).bindings}


def experiment_of(*names, bindings=()):
    return darlei.from_gin([f"gin_configs/darlei/{name}.gin" for name in names], bindings)


@pytest.mark.parametrize(
    ("system", "names"),
    [
        ("darlei", ["laptop", "steady_learner", "terrain", "racing"]),
        ("darlei", ["demo", "quick_learner", "steady_learner", "sumo"]),
        ("darlei", ["demo", "racing", "darlei_plus", "authors_code"]),
        ("darlei", ["laptop", "terrain", "coevolution", "racing"]),
        ("lerl", ["pqn_minatar_short", "best", "single_tuned", "no_lineage"]),
        ("lerl", ["dqn_atari", "lerl_plus", "no_evolution", "single"]),
    ],
)
def test_the_order_of_the_files_does_not_matter(system, names):
    first, *others = (bound(system, *order) for order in itertools.permutations(names))
    assert all(other == first for other in others)


def test_a_task_keeps_what_it_needs_and_leaves_the_size_of_the_run():
    found = experiment_of("laptop", "terrain", "steady_learner")
    assert (found.ppo.discount, found.ppo.observation) == (0.998, "proprioceptive")
    assert (found.lifetime.num_envs, found.ppo.anneal_after) == (128, 300_000)
    assert (found.lifetime.num_steps, found.tournament.population_size) == (1_500_000, 16)
    assert experiment_of("coevolution", "laptop").ppo.discount == 0.998


@pytest.mark.parametrize("name", ["demo", "laptop", "terrain", "sumo", "coevolution", "transfer"])
def test_each_file_for_a_task_is_a_whole_run_with_the_quick_learner(name):
    found = experiment_of(name)
    assert (found.ppo.position_gain, found.ppo.hidden_sizes) == (1, (64, 64))
    assert found.tournament.total_steps is None
    assert found.total_steps < 1e8


def test_the_papers_file_undoes_every_selection_and_control():
    methods = [
        name
        for name, description in shipped_files("lerl").items()
        if description.startswith(("Selection:", "Control:"))
    ]
    assert len(methods) >= 7
    agent, paper = (f"gin_configs/lerl/{name}.gin" for name in ("pqn_minatar", "lerl"))
    for method in methods:
        assert bound("lerl", agent, method, paper) == bound("lerl", agent, paper), method
        assert load_gin([agent, method, paper]).experiment.evolution == lerl.Evolution(), method


def test_nothing_is_left_of_a_selection_that_another_follows():
    assert bound("lerl", "best", "pbt") == bound("lerl", "pbt")
    assert bound("darlei", "terrain", "sumo") == bound("darlei", "sumo")


def test_a_users_file_keeps_gins_rule_and_loses_nothing_to_what_a_task_includes(tmp_path):
    own = tmp_path / "own.gin"
    own.write_text("# Task: mine\nTask.courses = 3\nTournament.population_size = 5")
    before, after = bound("darlei", own, "terrain"), bound("darlei", "terrain", own)
    assert (before["Task.courses"], after["Task.courses"]) == (10, 3)
    assert before["Tournament.population_size"] == after["Tournament.population_size"] == 5


@pytest.mark.parametrize(("name", "lifetime"), [("demo", 635 * 1024), ("laptop", 1465 * 1024)])
def test_the_budget_of_a_race_fits_the_lifetime(name, lifetime):
    assert experiment_of(name, "racing").tournament.total_steps == 28 * (lifetime + 16 * 1000)
    assert experiment_of(name, "racing", bindings=["Lifetime.num_steps = 10"]).total_steps < 3e6
