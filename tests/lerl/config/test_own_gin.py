"""A user's own Gin is in force in training, in evaluation and on resuming, and in no other run."""

import subprocess
import sys

import gin
import jax.numpy as jnp
import numpy as np
import pytest

import lerl
from lerl.common.gin.parse import PARSED
from lerl.common.runs.directory import RunDirectory
from lerl.config import load_gin
from lerl.records import Run
from tests.lerl.config import own_gin

pytestmark = pytest.mark.usefixtures("only_training")

BASE = [
    *("import tests.lerl.config.own_gin", "create_agent.agent_name='jax_dqn'"),
    *("Runner.create_environment_fn=@own_gin.OneShot", "JaxDQNAgent.network=@Biased"),
    *("JaxDQNAgent.epsilon_eval=0", "ReplayBuffer.max_capacity=100", "Evolution.cycle=None"),
    *("create_runner.schedule='continuous_train_and_eval'", "Runner.evaluation_steps=2"),
    *("Runner.num_iterations=1", "Runner.training_steps=10", "Evolution.num_elite=1"),
    *("Evolution.num_general=0", "Evolution.num_mutants=0", "Evolution.num_crossovers=0"),
]
PRIZES = ["prize.amount=7", "poor/prize.amount=-3"]


@pytest.fixture(autouse=True)
def _clean_gin():
    gin.clear_config()
    yield
    gin.clear_config()


@pytest.fixture(autouse=True)
def _no_updates(monkeypatch):
    """These runs end before their first update, which would be most of what they compile."""
    monkeypatch.setattr(lerl.DQN, "train_if", lambda _, due, state, __: (state, jnp.float32("nan")))


def returns_of(folder):
    """Those of each iteration's evaluation phase, and then that of `evaluate`."""
    during = Run.read(folder).metrics["eval_return"].ravel().tolist()
    return [*during, *lerl.evaluate(folder, episodes=1).returns]


def test_helpers_scopes_and_aliases_hold_for_one_run_and_no_other(tmp_path):
    lerl.run_gin(tmp_path / "a", [], [*BASE, *PRIZES, "bias.value=-100", "Biased.width=5"])
    assert own_gin.prize() == 1
    lerl.run_gin(tmp_path / "b", [], [*BASE, "bias.value=100", "Biased.width=5"])
    assert (returns_of(tmp_path / "a"), returns_of(tmp_path / "b")) == ([-3, -3], [1, 1])
    assert lerl.load_weights(tmp_path / "a")["params"]["Dense_1"]["bias"].shape == (5,)
    with pytest.raises(lerl.InputError, match=r"prize\.amount was 7, and is now 8"):
        lerl.run_gin(tmp_path / "a", [], ["prize.amount=8"])


def test_what_parse_config_bound_is_stored_for_evaluation_and_resuming(tmp_path):
    experiment = load_gin([], BASE).experiment
    gin.parse_config(["PRIZE=7", "prize.amount=%PRIZE", "poor/prize.amount=-3", "bias.value=100"])
    lerl.run_experiment(experiment, tmp_path)
    gin.bind_parameter("bias.value", -100)
    assert returns_of(tmp_path) == [7, 7]
    assert own_gin.bias() == -100
    gin.clear_config()
    lerl.run_gin(tmp_path, [], ["Runner.num_iterations=2"])
    assert returns_of(tmp_path) == [7, 7, 7]


def test_a_part_can_query_our_own_settings():
    experiment = load_gin([], [*BASE, "Runner.create_environment_fn=@own_gin.asks_gin"]).experiment
    assert experiment.create_environment is own_gin.asks_gin
    with pytest.raises(ValueError, match="Runner"):
        own_gin.asks_gin()


def test_parse_config_takes_our_names_once_they_are_imported():
    program = """
import gin, lerl.configurables
from lerl.common.gin.parse import PARSED
from lerl.config import load_gin
gin.parse_config_file("gin_configs/lerl/pqn_cartpole.gin")
gin.parse_config("Evolution.zeta_o = 0.125")
print(load_gin([PARSED], []).experiment.evolution.zeta_o)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "0.125\n"


def test_a_misspelt_name_of_the_users_own_has_its_file_and_line(tmp_path):
    (tmp_path / "mine.gin").write_text("\nprize.amont = 2")
    with pytest.raises(lerl.InputError, match=r"mine\.gin:2: prize\.amont .* prize\.amount\?"):
        load_gin([tmp_path / "mine.gin"], BASE)


def test_a_subclass_of_an_agent_is_stored_and_evaluated_as_itself(tmp_path):
    stock = load_gin([], [*BASE, *PRIZES, "bias.value=100"]).experiment
    agent = own_gin.Contrary(network=stock.agent.network, epsilon_eval=0)
    lerl.run_experiment(lerl.Experiment(**vars(stock) | {"agent": agent}), tmp_path)
    assert returns_of(tmp_path) == [-3, -3]
    with pytest.raises(lerl.InputError, match="Contrary"):
        lerl.run_experiment(stock, tmp_path)


def test_a_run_that_lacks_parsed_bindings_takes_them_again_but_no_other_change(tmp_path):
    lerl.run_gin(tmp_path, [], [*BASE, "Biased.width=3"])
    RunDirectory(tmp_path).update(records_gin=None)
    gin.parse_config(["bias.value=100", "prize.amount=7"])
    assert lerl.evaluate(tmp_path, episodes=1).returns == (7,)
    gin.parse_config("Biased.width=4")
    changed = r"gamma was 0\.99.*width was 3, and is now 4.*Indexed\.index was unbound"
    with pytest.raises(lerl.InputError, match=changed):
        lerl.run_gin(tmp_path, [], ["JaxDQNAgent.gamma=0.5", "Indexed.index=(1, 1)"])
    gin.parse_config("Biased.width=3")
    lerl.run_gin(tmp_path, [], ["Runner.num_iterations=2"])
    assert returns_of(tmp_path)[1:] == [7, 7]


def test_a_parsed_list_or_array_reaches_its_part_as_it_is(tmp_path):
    bindings = [*BASE, "Runner.create_environment_fn=@own_gin.Indexed"]
    for name, index in (("list", [0, 1]), ("array", np.array([0, 1]))):
        gin.bind_parameter("Indexed.index", index)
        lerl.run_gin(tmp_path / name, [], bindings)
        assert returns_of(tmp_path / name) == [15, 15]
    gin.clear_config()
    assert returns_of(tmp_path / "list") == [15, 15]
    with pytest.raises(lerl.InputError, match=r"a Python object for \S+Indexed\.index"):
        lerl.evaluate(tmp_path / "array")
    with pytest.raises(lerl.InputError, match=r"index was array\(\[0, 1\]\)"):
        lerl.run_gin(tmp_path / "array", [], ["Runner.num_iterations=2"])


def test_a_macro_may_change_only_to_extend_the_run(tmp_path):
    bindings = [*BASE, "N=1", "Runner.num_iterations=%N", "PRIZE=7", "prize.amount=%PRIZE"]
    lerl.run_gin(tmp_path, [], bindings)
    with pytest.raises(lerl.InputError, match="PRIZE was 7, and is now 8"):
        lerl.run_gin(tmp_path, [], ["PRIZE=8"])
    lerl.run_gin(tmp_path, [], [*bindings, "N=2"])
    assert Run.read(tmp_path).num_iterations == 2


def test_a_subclass_takes_its_parents_gin_names():
    bindings = [*BASE, "create_agent.agent_name=@own_gin.Contrary", "JaxDQNAgent.gamma=0.5"]
    agent = load_gin([], bindings).experiment.agent
    assert (type(agent), agent.gamma) == (own_gin.Contrary, 0.5)


def test_what_an_import_binds_lies_beneath_the_files(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "eager.py").write_text("import gin\ngin.parse_config('prize.amount = 3')")
    (tmp_path / "stored.gin").write_text("import eager\nprize.amount = 7")
    for _ in range(2):
        bindings = load_gin([tmp_path / "stored.gin", PARSED], BASE).experiment.bindings
        assert bindings[-1].endswith("prize.amount = 7")
