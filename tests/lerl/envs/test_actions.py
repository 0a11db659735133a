"""Legal actions, actions in parts, bounds, and the numbers that episodes end with."""

import dataclasses
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_array_equal

import lerl
from lerl import networks, records
from lerl.algorithms import Context
from lerl.algorithms.actions import Actions
from lerl.analysis.report import refresh_report
from lerl.envs import Spec
from lerl.envs.opening import closing_environments
from lerl.records import Run
from lerl.replay import Batch, ReplayBuffer, Segment
from lerl.training.setup import set_up
from tests.lerl.envs import choosy
from tests.lerl.shortcuts import without_play, without_reports

pytestmark = pytest.mark.usefixtures("only_training")

DENSE = partial(networks.ClassicControlDQNNetwork, hidden_units=16)
DQN = lerl.DQN(
    network=DENSE,
    min_replay_history=50,
    update_period=1,
    target_update_period=50,
    epsilon_decay_period=300,
    epsilon_eval=0,
)
PPO = lerl.PPO(hidden_units=16, update_period=64, batch_size=32, num_epochs=4)
SAC = lerl.SAC(hidden_units=16, min_replay_history=50, reward_scale_factor=30)
ALONE = lerl.Evolution(cycle=None, num_elite=1, num_general=0, num_mutants=0, num_crossovers=0)


def experiment(create, agent, evolution=ALONE, steps=640, **runner):
    settings = {"replay": lerl.Replay(max_capacity=4_000)} if agent.has_replay else {}
    if "optimizer" in agent.run_settings:
        settings["optimizer"] = lerl.Optimizer(
            learning_rate=3e-3 if create is choosy.Thermostat else 1e-2
        )
    runner = lerl.Runner(
        schedule="continuous_train", num_iterations=2, training_steps=steps, **runner
    )
    return lerl.Experiment(create, agent=agent, evolution=evolution, runner=runner, **settings)


def train(folder, *given, **options):
    lerl.run_experiment(experiment(*given, **options), folder)
    return Run.read(folder)


@pytest.fixture(scope="module")
def doors(tmp_path_factory):
    """`Doors` fails at any illegal action, so each run on it shows that none was taken."""
    pair = dataclasses.replace(ALONE, num_elite=2, shared_replay=True)
    with without_reports(), without_play():
        return train(tmp_path_factory.mktemp("doors"), choosy.Doors, DQN, pair, export_replay=True)


def test_a_masked_agent_learns_and_its_policy_keeps_to_the_legal_actions(doors):
    assert lerl.evaluate(doors.directory.path, episodes=5).returns == (3,) * 5
    policy, seen = lerl.load_policy(doors.directory.path), np.float32([0, 1, 0, 1])
    assert policy(seen, action_mask=seen) == 4
    assert [policy(seen, action_mask=np.eye(4)[door]) for door in range(4)] == [1, 2, 3, 4]
    with pytest.raises(lerl.InputError, match=r"action_mask=info\['action_mask'\]"):
        policy(seen)
    with pytest.raises(lerl.InputError, match="leaves no legal action"):
        policy(seen, action_mask=np.zeros(4))


def test_a_shared_replay_keeps_each_steps_next_mask_and_a_data_set_learns_by_it(doors, tmp_path):
    path = doors.directory.path / "replay.npz"
    steps = np.load(path)
    assert len(steps["actions"]) > 2_500
    goes_on = ~steps["terminals"][:-1]
    assert_array_equal(steps["next_action_masks"][:-1][goes_on], steps["observations"][1:][goes_on])
    offline = dataclasses.replace(experiment(choosy.Doors, DQN), dataset=lerl.Dataset(path))
    with closing_environments():
        masks = set_up(offline).data.state.next_masks
    assert_array_equal(masks[: len(steps["actions"])], steps["next_action_masks"])


def test_the_numbers_of_last_infos_reach_the_table_tensorboard_and_the_report(doors, blank_figures):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    infos, folder = doors.infos, doors.directory.path
    assert set(infos) == {"is_success", "tally/paid", "info/=member"}
    assert_allclose(infos["tally/paid"], doors.metrics["train_return"], rtol=1e-6)
    assert_array_equal(infos["info/=member"], 7)  # The mean of the episodes that have it.
    assert infos["is_success"][0].max() < infos["is_success"][1].min() <= 1
    logged = EventAccumulator(str(folder)).Reload().Scalars("Info/is_success")
    assert_allclose([each.value for each in logged], infos["is_success"].mean(axis=1), rtol=1e-6)
    assert "What the episodes ended with" in refresh_report(folder).read_text()


def test_a_new_name_in_an_info_adds_a_column(tmp_path):
    for iteration, means in enumerate([[{}, {}], [{"a": 1}, {}], [{"member": 2}, {"a": 3}]]):
        records.append_infos(tmp_path, iteration, means)
    assert (tmp_path / "infos.csv").read_text().split() == [
        *("iteration,member,a,info/member", "1,0,1,", "1,1,,", "2,0,,2", "2,1,3,")
    ]


PQN = lerl.PQN(network=DENSE, num_steps=8, num_minibatches=2, epsilon_decay_period=500)


@pytest.mark.parametrize(
    ("create", "agent", "runner"),
    [
        (choosy.DoorsInSight, PPO, {"stepping": "process"}),
        (choosy.vector_of_doors, dataclasses.replace(PQN, learning_rate=0.03), {}),
    ],
    ids=["ppo in a process, from the observation", "pqn in a vector"],
)
def test_masks_and_infos_come_by_every_way(create, agent, runner, tmp_path):
    run = train(tmp_path, create, agent, **runner)
    assert run.metrics["train_return"][1, 0] > 2.3  # Random play earns 1.5.
    assert_allclose(run.infos["tally/paid"], run.metrics["train_return"], rtol=1e-6)
    seen = {"action_mask": np.int8([1, 0, 0, 0])}
    mask = {} if agent is PPO else seen
    assert lerl.load_policy(tmp_path)(seen if agent is PPO else np.ones(4), **mask) == 1


def test_a_compiled_environment_has_masks_and_infos_also_under_vmap(tmp_path):
    pair = dataclasses.replace(ALONE, num_elite=2)
    run = train(tmp_path, choosy.CompiledDoors, DQN, pair, 60, member_mapping="vmap", num_envs=2)
    assert_array_equal(run.infos["locked"], 0)
    assert_array_equal(run.infos["time"], 10)
    with pytest.raises(lerl.RunError, match="leaves no legal action"):
        train(tmp_path / "dead", choosy.CompiledDeadEnd, PQN, steps=16)


@pytest.mark.parametrize(
    ("create", "agent", "said"),
    [
        (choosy.DeadEnd, DQN, "DeadEnd's action_mask leaves no legal action"),
        (choosy.TooFewDoors, DQN, "has 2 entries, and must have 4.*Runner.action_masks = False"),
        (choosy.Thermostat, DQN, "DQN cannot act in Thermostat.*continuous.*'sac' or 'ppo'"),
        (choosy.Dials, SAC, "SAC cannot act in Dials.*discrete.*'ppo', 'pqn', 'jax_dqn'"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_is_written(create, agent, said, tmp_path):
    with pytest.raises(lerl.InputError, match=said):
        train(tmp_path / "run", create, agent)
    assert not (tmp_path / "run").exists()


def test_masks_can_be_left_unread():
    taxi = partial(lerl.create_gym_environment, "Taxi", "v4")
    with closing_environments():
        found = [set_up(experiment(taxi, DQN, action_masks=each)).spec for each in (None, False)]
    assert [spec.has_masks for spec in found] == [True, False]


@pytest.mark.parametrize(
    ("create", "agent", "best"),
    [
        (choosy.Dials, DQN, [3, 1]),
        (choosy.Dials, PPO, [3, 1]),
        (choosy.Switches, PPO, [[1, 0], [0, 1]]),
        (choosy.Thermostat, PPO, [900, 0.002]),
        (choosy.Thermostat, SAC, [900, 0.002]),
    ],
)
def test_an_agent_finds_the_best_action_in_the_environments_own_form(create, agent, best, tmp_path):
    """Each of these environments fails at an action outside its space."""
    train(tmp_path, create, agent)
    observation, info = create().reset()
    action = lerl.load_policy(tmp_path)(observation, **info)
    assert create.action_space.contains(action)
    tolerance = (100, 0.001) if create is choosy.Thermostat else 0
    assert np.all(abs(action - best) <= tolerance)


def spec_of(actions, has_masks=True):
    return Spec("test", "vector", (3,), np.dtype(np.float32), actions, has_masks=has_masks)


def test_an_action_stays_within_bounds_that_float32_cannot_hold():
    space = spaces.Box(np.array([-0.1, 0.7]), np.array([0.1, np.inf]), dtype=np.float64)
    actions = Actions(Spec("test", "vector", (1,), np.dtype(np.float32), space), (spaces.Box,))
    given = np.float64(actions.for_environment(np.float32([[-1, -1], [1, 1e9]])))
    assert all(map(space.contains, given))
    assert_allclose(given, [[-0.1, 0.7], [0.1, 1e9]], rtol=1e-6)


def test_a_combination_is_legal_if_all_of_its_parts_are():
    actions = Actions(spec_of(spaces.MultiDiscrete([3, 2])), (spaces.Discrete,))
    masks = actions.masks(jnp.array([[1, 0, 1, 0, 1], [1, 1, 1, 0, 0]], bool))
    assert_array_equal(masks, [[0, 1, 0, 0, 0, 1], [1] * 6])  # The second is an episode's end.
    assert actions.for_environment(jnp.array([1, 5])).tolist() == [[0, 1], [2, 1]]
    too_many = Actions(spec_of(spaces.MultiDiscrete([100, 100])), (spaces.Discrete,))
    assert "10,000 combinations" in too_many.misfit("DQN")


def bound(agent):
    context = Context(spec_of(spaces.Discrete(4)), 1, lerl.Optimizer(), lerl.Replay())
    return agent.bind(context)


def test_exploration_is_uniform_among_the_legal_actions():
    agent, count = bound(dataclasses.replace(DQN, epsilon_eval=1)), 3_000
    masks, member = jnp.tile(jnp.array([1, 0, 1, 1], bool), (count, 1)), agent.init(KEY)
    choose = jax.jit(agent.choose, static_argnums=3)
    actions = choose(member, jnp.ones((count, 3, 1)), masks, True)[1]
    assert_allclose(np.bincount(actions) / count, [1 / 3, 0, 1 / 3, 1 / 3], atol=0.03)


class DoubleDQN(lerl.DQN):
    def targets(self, q, member, batch):
        chosen = q(member.online, batch.next_states).argmax(axis=1)
        return q(member.target, batch.next_states)[jnp.arange(len(chosen)), chosen]


KEY = jax.random.PRNGKey(0)
IMAGE = partial(networks.ClassicControlRainbowNetwork, hidden_units=8)


class Atoms(networks.ImageRainbowNetwork):
    """For the agents that have no network for vectors."""

    noisy: bool = False
    dueling: bool = False
    distributional: bool = True

    def __call__(self, state, support=None, **_):
        return super().__call__(state[..., None], support)


@pytest.mark.parametrize(
    "agent",
    [
        DQN,
        DoubleDQN(network=DENSE),
        lerl.Gapls(network=DENSE),
        lerl.Rainbow(network=IMAGE, num_atoms=5),
        lerl.FullRainbow(network=Atoms, num_atoms=5),
        lerl.Quantile(network=Atoms, num_atoms=5),
        lerl.ImplicitQuantile(quantile_embedding_dim=4),
    ],
    ids=lambda agent: type(agent).__name__,
)
def test_targets_take_the_best_of_the_legal_actions(agent):
    agent = bound(agent)
    member, states = jax.jit(agent.init)(KEY), jnp.tile(jnp.arange(3.0)[:, None], (2, 1, 1))
    batch = Batch(states, jnp.zeros(2, int), -states, jnp.ones(2), jnp.zeros(2), jnp.ones(2))
    loss = jax.jit(lambda mask: agent.td_loss(member, batch._replace(next_action_masks=mask), KEY))
    alone = [float(loss(jnp.stack([row, row]))) for row in jnp.eye(4, dtype=bool)]
    assert len(set(alone)) == 4
    # Each time that the best is taken away, another of the remaining actions gives the target.
    legal = np.ones(4, bool)
    for _ in range(3):
        best = np.argmin(abs(np.array(alone) - float(loss(np.stack([legal] * 2)))))
        assert legal[best]
        legal[best] = False


def test_a_longer_return_has_the_mask_of_its_last_step():
    buffer = ReplayBuffer(8, 1, 2, 0.9, False, mask_size=5)
    state = buffer.empty()
    for age in range(5):
        ends = jnp.array([age == 4])
        step = Segment(
            *jnp.int32([[age], [0]]),
            ends & False,
            jnp.array([age]),
            ends,
            jnp.eye(5)[None, age] > 0,
        )
        state, _ = buffer.add_step(state, step, jnp.array(True))
    sample = jax.jit(buffer.sample, static_argnums=2)(state, KEY, 40)
    assert_array_equal(sample.next_action_masks.argmax(axis=1), np.minimum(sample.actions + 1, 4))
