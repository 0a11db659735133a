"""One group of tests for each row of the table of the paper's PPO in docs/papers.md."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from darlei.config import from_gin
from darlei.learning import ppo
from darlei.learning.agent import ActorCritic, Gaussian, with_feedback
from darlei.physics.interface import Body
from darlei.physics.world import world_spec
from darlei.settings import PPO, Experiment, Tournament
from darlei.tasks.environment import TimeStep, Trajectory

pytestmark = pytest.mark.usefixtures("unoptimised")

PAPER = from_gin(["gin_configs/darlei/paper.gin"])
AUTHORS = from_gin(["gin_configs/darlei/paper.gin", "gin_configs/darlei/authors_code.gin"])
TWO_JOINTS = np.arange(20) < 2
STEPS, WORLDS, OBSERVATION_SIZE = 6, 4, 5


@pytest.fixture(scope="module")
def learner():
    return ppo.init(jax.random.key(0), OBSERVATION_SIZE, PAPER.ppo)


@pytest.fixture(scope="module")
def trajectory():
    rng, shape = np.random.default_rng(0), (STEPS, WORLDS, 1)
    died, timed_out = np.zeros(shape, bool), np.zeros(shape, bool)
    died[2, 0] = timed_out[3, 1] = timed_out[-1, 2] = True
    timestep = TimeStep(*[None] * len(TimeStep._fields))._replace(
        reward=rng.normal(1, 20, shape),
        died=died,
        succeeded=np.zeros_like(died),
        timed_out=timed_out,
    )
    observation, action = (
        rng.normal(3, 2, (*shape, OBSERVATION_SIZE)),
        rng.normal(size=(*shape, 20)),
    )
    return Trajectory(observation, action, timestep, qpos=np.zeros((*shape, 27)))


@pytest.fixture(scope="module")
def updated(learner, trajectory):
    return update(learner, trajectory)


@functools.partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})
def update(learner, trajectory):
    last = trajectory.observation[0]
    return ppo.update(learner, trajectory, last, TWO_JOINTS, jax.random.key(1), PAPER.ppo)


def loss(ratio=1.0, advantage=0.0, value=0.0, target=0.0, mean=0.0, settings=PAPER.ppo):
    """The loss of one sample whose value was 0 when it was taken."""
    policy, action = Gaussian(jnp.full((1, 20), mean), jnp.zeros(20)), jnp.zeros((1, 20))
    before = policy.log_probability(action, TWO_JOINTS) - np.log(ratio)
    samples = ppo.Samples(None, action, before, None, 0.0, target, advantage)
    return float(ppo.loss(policy, jnp.array([value]), samples, TWO_JOINTS, settings)[0])


def test_the_defaults_are_the_papers_but_for_the_arena_and_the_playoff():
    no_playoff = Tournament(playoff_episodes=0, playoff_refinement=1)
    assert Experiment(arena=PAPER.arena, tournament=no_playoff) == PAPER


def test_budget():
    lifetime = PAPER.lifetime
    assert (lifetime.num_steps, lifetime.num_envs, lifetime.horizon) == (30_000_000, 8192, 16)
    assert (lifetime.num_updates, lifetime.steps_taken) == (229, 229 * 131_072)


def test_network_is_one_elu_mlp_with_a_log_std_of_its_own(learner):
    params = jax.device_get(learner.agent.params["params"])
    observation = features = np.random.default_rng(0).normal(size=(3, OBSERVATION_SIZE))
    for index, width in enumerate((256, 128, 64)):
        layer = params[f"hidden{index}"]
        features = features @ layer["kernel"] + layer["bias"]
        features = np.where(features > 0, features, np.expm1(features))
        assert features.shape == (3, width)
    policy, value = learner.agent.predict(observation, PAPER.ppo)
    np.testing.assert_allclose(policy.mean, features @ params["mean"]["kernel"], atol=1e-6)
    np.testing.assert_allclose(value[:, None], features @ params["value"]["kernel"], atol=1e-6)
    assert policy.log_std.tolist() == [0] * 20


def test_network_learns_the_log_std_and_means_of_real_joints_only(learner, updated):
    before, after = learner.agent.params["params"], updated[0].agent.params["params"]
    assert (after["log_std"] != 0).tolist() == TWO_JOINTS.tolist()
    changed = (after["mean"]["kernel"] != before["mean"]["kernel"]).any(axis=0)
    assert changed.tolist() == TWO_JOINTS.tolist()


def test_network_distribution_matches_scipy():
    policy = Gaussian(jnp.full(20, 0.5), jnp.full(20, np.log(2)))
    reference = stats.norm(0.5, 2)
    assert policy.log_probability(jnp.ones(20), TWO_JOINTS) == pytest.approx(
        2 * reference.logpdf(1)
    )
    assert policy.entropy(TWO_JOINTS) == pytest.approx(2 * reference.entropy())
    kl = -reference.entropy() - reference.expect(stats.norm.logpdf)
    assert policy.kl_to(Gaussian(jnp.zeros(20), jnp.zeros(20)), TWO_JOINTS) == pytest.approx(2 * kl)


def test_update_makes_four_epochs_of_four_minibatches():
    indices = np.asarray(ppo.minibatches(jax.random.key(0), PAPER.lifetime.batch_size, PAPER.ppo))
    assert indices.shape == (4, 4, 32_768)
    assert (np.sort(indices.reshape(4, -1)) == np.arange(131_072)).all()
    assert len({tuple(epoch[0, :5]) for epoch in indices}) == 4


def test_update_takes_a_small_batch_whole(updated):
    assert updated[0].optimizer_state[-1].count == 4


@pytest.mark.parametrize(
    ("ratio", "advantage", "expected"),
    [(1.1, 1, -1.1), (1.5, 1, -1.2), (0.5, 1, -0.5), (0.5, -1, 0.8), (1.5, -1, 1.5)],
)
def test_update_clips_the_ratio(ratio, advantage, expected):
    assert loss(ratio, advantage) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(("value", "error"), [(0.1, 0.9), (0.9, 0.8), (-0.5, 1.5)])
def test_update_clips_the_value_and_weighs_its_halved_square_by_two(value, error):
    assert loss(value=value, target=1.0) == pytest.approx(2 * error**2 / 2, abs=1e-6)


def test_update_has_no_entropy_bonus_unless_asked():
    assert loss() == 0
    with_bonus = dataclasses.replace(PAPER.ppo, entropy_coefficient=0.5)
    assert loss(settings=with_bonus) == pytest.approx(-stats.norm.entropy())


@pytest.mark.parametrize(("mean", "excess"), [(1.1, 0), (3.1, 2), (-2.1, 1)])
def test_update_penalises_means_beyond_the_bound(mean, excess):
    assert loss(mean=mean) == pytest.approx(1e-4 * 2 * excess**2, abs=1e-9)


@pytest.mark.parametrize(
    ("kl", "expected"), [(0.0039, 4.5e-4), (0.0041, 3e-4), (0.0159, 3e-4), (0.0161, 2e-4)]
)
def test_step_size_follows_the_kl(learner, kl, expected):
    adapted = ppo.adapt_learning_rate(learner.optimizer_state, kl, PAPER.ppo.target_kl)
    assert adapted[-1].hyperparams["learning_rate"] == pytest.approx(expected)
    assert learner.optimizer_state[-1].hyperparams["learning_rate"] == pytest.approx(3e-4)


def test_step_size_adapts_after_each_epoch(learner, trajectory):
    blind = trajectory._replace(
        observation=0 * trajectory.observation
    )  # So the policy barely moves.
    _, metrics = update(learner, blind)
    assert metrics["kl"] < 0.001
    # The first epoch's one minibatch meets the policy unchanged, which says nothing of the step.
    assert 3e-4 * 1.5**3 * 0.99 < metrics["learning_rate"] < 3e-4 * 1.5**4 * 1.01


@pytest.mark.parametrize(
    ("age", "discount", "target_kl"),
    [(0, 0.9, 0.04), (100, 0.9, 0.04), (400, 0.975, 0.01), (4000, 0.99, 0.001)],
)
def test_annealing_worked_out_by_hand(age, discount, target_kl):
    settings = PPO(discount=0.9, target_kl=0.04, anneal_after=100, final_discount=0.99)
    assert ppo.annealed(settings, age) == pytest.approx((discount, target_kl))
    assert ppo.annealed(dataclasses.replace(settings, anneal_after=None), age) == (0.9, 0.04)
    assert ppo.annealed(dataclasses.replace(settings, final_discount=0.5), age)[0] == pytest.approx(
        0.9
    )


def test_an_update_anneals_by_the_steps_that_it_has_learned_from(updated, trajectory):
    # One batch of 24 steps is four times this age.
    annealing = dataclasses.replace(PAPER.ppo, anneal_after=6, final_discount=1, target_kl=0.08)
    fixed = dataclasses.replace(PAPER.ppo, discount=0.9975, target_kl=0.02)
    learn = jax.jit(ppo.update, static_argnames="settings")
    arguments = updated[0], trajectory, trajectory.observation[0], TWO_JOINTS, jax.random.key(2)
    metrics = [jax.tree.map(float, learn(*arguments, each)[1]) for each in (annealing, fixed)]
    assert metrics[0] == pytest.approx(metrics[1], rel=1e-4)


def test_annealing_needs_a_target():
    assert ppo.annealed(PPO(anneal_after=100, target_kl=None), 1000) == (0.99, None)


def test_as_in_rl_games_the_step_size_adapts_to_each_minibatchs_own_divergence(trajectory):
    authors = dataclasses.replace(AUTHORS.ppo, hidden_sizes=(64,))  # Quicker to compile.
    first = ppo.init(jax.random.key(0), OBSERVATION_SIZE, authors)
    features = first.agent.features(trajectory.observation, authors)

    def learned(**changes):
        settings = dataclasses.replace(authors, **changes)
        arguments = trajectory, trajectory.observation[0], TWO_JOINTS, jax.random.key(1), settings
        learner, metrics = jax.jit(ppo.update, static_argnums=5)(first, *arguments)
        return ActorCritic(settings).apply(learner.agent.params, features)[0], metrics

    # Four minibatches, of which the first meets the policy unchanged.
    rate = learned(minibatch_size=6, epochs=1, target_kl=1e3)[1]["learning_rate"]
    assert 3e-4 * 1.5**3 * 0.99 < rate < 3e-4 * 1.5**4 * 1.01

    # With one minibatch, the third pass is measured from the second and not from the rollout.
    (one, _), (two, early), (_, late) = (learned(epochs=n, target_kl=None) for n in (1, 2, 3))
    expected = one.kl_to(two, TWO_JOINTS).mean()
    assert 3 * late["kl"] - 2 * early["kl"] == pytest.approx(float(expected), rel=0.02)


def test_as_in_rl_games_normalised_values_can_be_clipped(learner, trajectory):
    settings = dataclasses.replace(PAPER.ppo, max_normalised_value=0.01)
    arguments = trajectory, trajectory.observation[0], TWO_JOINTS, settings
    samples, _ = jax.jit(ppo.prepare, static_argnums=4)(learner.agent, *arguments)
    _, predicted = jax.jit(learner.agent.predict, static_argnums=1)(
        trajectory.observation, settings
    )
    for values in (samples.value, samples.target, predicted):
        assert np.abs(values).max() == pytest.approx(0.01)


def test_returns_match_a_slow_gae_and_are_normalised(learner, trajectory):
    # A value scale other than the initial one, so that forgetting to undo it would show.
    agent = learner.agent._replace(values=learner.agent.values.replace(mean=0.5, std=3.0))
    last, timestep = trajectory.observation[0], trajectory.timestep
    observations = np.concatenate([trajectory.observation, last[None]])
    values = 0.5 + 3 * np.asarray(learner.agent.predict(observations, PAPER.ppo)[1])
    advantages = np.zeros((STEPS + 1, WORLDS, 1))
    for at in reversed(list(np.ndindex(STEPS, WORLDS, 1))):
        following = (at[0] + 1, *at[1:])
        if timestep.died[at]:
            future = 0
        elif timestep.timed_out[at]:
            future = values[at]
        else:
            future = values[following] + 0.95 * advantages[following]
        advantages[at] = 0.01 * timestep.reward[at] + 0.99 * future - values[at]
    advantages, values = advantages[:-1].ravel(), values[:-1].ravel()
    returns = advantages + values

    prepare = jax.jit(ppo.prepare, static_argnames="settings")
    samples, statistics = prepare(agent, trajectory, last, TWO_JOINTS, PAPER.ppo)
    assert statistics.mean == pytest.approx(returns.mean(), abs=1e-5)
    np.testing.assert_allclose(samples.advantage, stats.zscore(advantages), atol=1e-4)
    np.testing.assert_allclose(samples.target, stats.zscore(returns), atol=1e-3)
    np.testing.assert_allclose(samples.value, (values - returns.mean()) / returns.std(), atol=1e-3)


@pytest.mark.parametrize(("age", "share"), [(0, 0), (250, 0.25), (5000, 1)])
def test_the_cost_of_power_is_phased_in(learner, trajectory, age, share):
    def targets(reward, settings):
        timestep = trajectory.timestep._replace(reward=reward, terms={"power": power})
        given = trajectory._replace(timestep=timestep), trajectory.observation[0], TWO_JOINTS
        return jax.jit(ppo.prepare, static_argnums=4)(learner.agent, *given, settings, age)[
            0
        ].target

    rest, power = trajectory.timestep.reward, -np.abs(30 * trajectory.action[..., 0])
    phased = targets(rest + power, PPO(phase_in_power=1000))
    np.testing.assert_allclose(phased, targets(rest + share * power, PPO()), atol=1e-4)


def test_returns_see_observations_normalised_by_all_earlier_ones(updated, trajectory):
    features = (
        updated[0].agent.features(trajectory.observation, PAPER.ppo).reshape(-1, OBSERVATION_SIZE)
    )
    expected = stats.zscore(trajectory.observation.reshape(-1, OBSERVATION_SIZE))
    np.testing.assert_allclose(features, expected, atol=1e-4)
    assert (
        updated[0].agent.features(np.full(OBSERVATION_SIZE, 1e6), PAPER.ppo).tolist()
        == [5] * OBSERVATION_SIZE
    )


def test_a_kinematic_network_sees_the_head_the_joints_and_what_a_task_adds():
    settings = PPO(hidden_sizes=(4,), observation="kinematic")
    agent = ppo.init(jax.random.key(0), 134, settings).agent
    seen = agent.features(np.arange(134) / 100, settings)
    assert np.round(100 * seen).tolist() == [*range(52), 132, 133]
    assert agent.params["params"]["hidden0"]["kernel"].shape == (54, 4)


def test_a_proprioceptive_network_sees_only_the_head_and_the_joints():
    settings = PPO(hidden_sizes=(4,), observation="proprioceptive")
    agent = ppo.init(jax.random.key(0), 134, settings).agent
    seen = agent.features(np.arange(134) / 100, settings)
    assert np.round(100 * seen).tolist() == [*range(52)]


def test_feedback_worked_out_by_hand(quadruped):
    """The first joint's range is ±30°, and the second's -30° to 60°."""
    body = Body.of(world_spec(quadruped).compile())
    rest = body.at_rest
    creature = rest._replace(qpos=rest.qpos.at[7].set(np.pi / 12), qvel=rest.qvel.at[7].set(2))
    control = with_feedback(
        np.full(20, 0.1), body, creature, PPO(position_gain=0.6, velocity_gain=0.05)
    )
    assert control[:2].tolist() == pytest.approx([0.1 - 0.6 / 2, 0.1 + 0.6 / 3 - 0.1], abs=1e-6)
