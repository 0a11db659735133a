import pytest

import lerl
from lerl.config import load_gin, to_gin
from lerl.records import Run
from tests.lerl.config.test_dopamine_files import SHORT

CARTPOLE = """
import tests.lerl.config.own_agents
Runner.create_environment_fn = @create_gym_environment
create_gym_environment.environment_name = 'CartPole'
create_runner.schedule = 'continuous_train'
"""


def with_agent(name, *bindings):
    return [CARTPOLE, f"create_agent.agent_name = {name}", *bindings]


@pytest.mark.usefixtures("only_training")
def test_a_subclass_that_only_passes_settings_on_runs_and_is_extended(tmp_path):
    own = ["NarrowAgent.width = 3", "JaxDQNAgent.gamma = 0.9", "JaxDQNAgent.min_replay_history = 4"]
    bindings = with_agent("@NarrowAgent", SHORT, "Evolution.cycle = None", *own)
    lerl.run_gin(tmp_path, [], bindings)
    lerl.run_gin(tmp_path, [], [*bindings, "Runner.num_iterations = 3"])
    assert Run.read(tmp_path).num_iterations == 3
    assert lerl.load_weights(tmp_path)["params"]["final_layer"]["kernel"].shape == (3, 2)
    agent = load_gin([tmp_path / "config.gin"]).experiment.agent
    assert (type(agent), agent.gamma, agent.min_replay_history) == (lerl.DQN, 0.5, 4)
    assert "stored as 'jax_dqn', with the network, gamma" in (tmp_path / "train.log").read_text()


def test_a_subclass_of_rainbow_is_a_rainbow_and_is_told_the_number_of_actions():
    agent = load_gin([], with_agent("@own_agents.FewAtoms")).experiment.agent
    assert (type(agent), agent.num_atoms) == (lerl.Rainbow, 3)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("OwnUpdate", "overrides _train_step"),
        ("FromOwnUpdate", "overrides _train_step"),
        ("ReplacesOptimizer", "__init__ sets self.optimizer"),
        ("Preprocesses", "__init__ passes preprocess_fn"),
        ("ReadsWeights", "__init__ fails .*online_params"),
    ],
)
def test_any_other_is_refused_with_what_is_in_the_way(name, cause):
    with pytest.raises(lerl.InputError, match=f"is {name}, .*{cause}.*Porting an agent"):
        load_gin([], with_agent(f"@{name}"))


def test_a_name_from_the_users_own_runner_is_answered_with_the_class():
    with pytest.raises(lerl.InputError, match="or your own @NarrowAgent"):
        load_gin([], with_agent("'narrow'"))


def test_no_binding_of_a_subclass_or_of_its_network_is_dropped():
    own = "Renamed.seed = 7", "Renamed.gamma = 0.25"
    experiment = load_gin([], with_agent("@Renamed", *own)).experiment
    assert (experiment.seed, experiment.agent.gamma) == (7, 0.25)
    assert "Renamed" not in to_gin(experiment)
    assert load_gin([], with_agent("@Renamed", *own), seed=1).experiment.seed == 1
    assert "the agent is not @Renamed" in load_gin([], [to_gin(experiment), *own]).notes[0]
    with pytest.raises(lerl.InputError, match=r"Renamed, .*gamma that it passes on must be"):
        load_gin([], with_agent("@Renamed", "Renamed.gamma = 2"))

    layers = "ClassicControlDQNNetwork.num_layers = 5", "ClassicControlDQNNetwork.hidden_units = 9"
    network = load_gin([], with_agent("@NarrowAgent", *layers)).experiment.agent.network
    assert network.keywords == {"num_layers": 5, "hidden_units": 64}
