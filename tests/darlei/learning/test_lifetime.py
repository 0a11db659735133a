import dataclasses
import itertools
import json
from pathlib import Path

import jax
import numpy as np
import pytest

import darlei
from darlei.learning import fitness, lifetime, loop
from darlei.learning.agent import Agent
from darlei.learning.inheritance import inherit
from darlei.learning.job import Job
from darlei.learning.loop import predicted_return
from darlei.physics import mujoco_backend
from darlei.settings import Lifetime, LifetimeConfig
from darlei.tasks.environment import start_episodes

pytestmark = pytest.mark.usefixtures("unoptimised")


def with_lifetime(settings, **changes):
    return dataclasses.replace(settings, lifetime=dataclasses.replace(settings.lifetime, **changes))


@pytest.fixture(scope="module")
def job():
    """An evolved body on the paper's task and reward, with a small PPO in a shorter lifetime."""
    body = darlei.read_body(Path(__file__).parents[3] / "benchmarks/results/laptop_champion.xml")
    experiment = darlei.from_gin(
        "gin_configs/darlei/common/small.gin", "Lifetime.num_steps = 400_000"
    )
    assert experiment.task == darlei.Task()
    return Job(0, 0, body, experiment.lifetime_config)


@pytest.fixture(scope="module")
def trained(job):
    """It is set up before `unoptimised`, so these long lifetimes keep their quick code."""
    return lifetime.train_lifetime(job)


def test_a_body_learns_to_move_toward_the_target(job, trained):
    one_update = with_lifetime(job.settings, num_steps=1)
    untrained = lifetime.train_lifetime(dataclasses.replace(job, settings=one_update))
    assert trained.measures.fitness > 500 > untrained.measures.fitness
    assert untrained.measures.distance < 1
    # About one such lifetime in six only learns to stand, and a CPU's rounding decides which.
    others = (lifetime.train_lifetime(dataclasses.replace(job, seed=seed)) for seed in (1, 2, 3))
    assert any(result.measures.distance > 5 for result in itertools.chain([trained], others))
    assert (trained.status, trained.steps, trained.blow_ups) == ("ok", 196 * 2048, 0)


def test_a_child_that_inherits_starts_where_its_parent_ended(job, trained):
    settings = with_lifetime(job.settings, inherited_steps=1)
    child = dataclasses.replace(job.genotype, head_density=900)
    assert child != job.genotype
    start = inherit(trained.policy, job.genotype, child, settings.ppo)
    warm_started = lifetime.train_lifetime(Job(1, 1, child, settings, start))
    stranger = lifetime.train_lifetime(Job(1, 1, child, with_lifetime(job.settings, num_steps=1)))
    assert warm_started.steps == 2048
    assert warm_started.measures.fitness > 300 > stranger.measures.fitness


def test_a_body_below_the_bar_stops_after_a_third(quadruped, small):
    job = Job(0, 0, quadruped, small)
    whole = lifetime.train_lifetime(job)
    above, below = (
        lifetime.train_lifetime(dataclasses.replace(job, threshold=whole.measures.promise + margin))
        for margin in (-1, 1)
    )
    assert (above.measures, above.steps) == (whole.measures, 2048)
    assert (below.status, below.steps) == ("ok", 512)
    assert below.measures.promise == whole.measures.promise


@pytest.mark.parametrize(("death", "steps"), [(0.0, 100), (1 / 100, 63.4), (1.0, 1)])
def test_predicted_return_worked_out_by_hand(small, death, steps):
    # Of 18 updates, the fifth and sixth count. One death in 100 steps gives 100 × (1 − 0.99¹⁰⁰).
    metrics = {"step_reward": np.arange(18.0), "termination_rate": np.full(18, death)}
    found = predicted_return(metrics, with_lifetime(small, num_steps=18 * 512))
    assert found == pytest.approx(4.5 * steps, rel=1e-3)


def test_a_fitness_that_is_not_a_number_fails_the_lifetime(pogo, small):
    result = lifetime.train_lifetime(
        Job(0, 0, pogo, with_lifetime(small, fitness=lambda *_: np.nan))
    )
    assert (result.status, result.measures.fitness) == ("its fitness is nan", None)


def height(body, before, after, action):
    return after.head_position[..., 2]


def test_a_lifetime_compiles_one_rollout_reports_updates_and_logs_each_term(pogo, small, caplog):
    reports, task = [], dataclasses.replace(small.task, rewards=(height,))
    job = Job(0, 0, pogo, dataclasses.replace(small, task=task))
    with jax.log_compiles():
        trained = lifetime.train_lifetime(job, report=reports.append)
    assert reports == [512, 1024, 1536, 2048]
    # The fitness episodes need no program of their own.
    assert sum("Compiling jit(_rollout)" in line for line in caplog.messages) == 1
    names = {"progress", "alive", "upright", "heading", "action", "effort", "joint_limit", "death"}
    names.add("height")
    assert trained.reward_terms.keys() == names | {"forfeit"}
    assert sum(trained.reward_terms.values()) == pytest.approx(trained.measures.episode_return)
    for row in trained.curve:
        assert sum(row[f"reward/{n}"] for n in names) == pytest.approx(row["step_reward"], abs=1e-4)


def test_the_saved_policy_earns_the_same_fitness_again(job, trained):
    settings, key = job.settings, lifetime.lifetime_keys(job)[1]
    agent = Agent.from_arrays(trained.policy, settings.ppo)
    with lifetime.open_trainer(job) as trainer:
        played = trainer.evaluate(agent, key, 8)
    assert played.total_reward.mean() == trained.measures.fitness


def test_a_job_goes_through_json_and_gives_the_same_result(pogo, small):
    job = Job(3, 7, pogo, small)
    copy = Job.from_dict(json.loads(json.dumps(job.to_dict())))
    assert copy == job
    assert (
        lifetime.train_lifetime(copy, threads=2).measures == lifetime.train_lifetime(job).measures
    )
    assert (
        lifetime.train_lifetime(dataclasses.replace(job, seed=8)).measures
        != lifetime.train_lifetime(job).measures
    )


def test_a_new_body_compiles_nothing(quadruped, pogo, small, caplog):
    lifetime.train_lifetime(Job(0, 0, quadruped, small))
    with jax.log_compiles():
        lifetime.train_lifetime(Job(1, 1, pogo, small))
    assert [line for line in caplog.messages if "Compiling" in line] == []


def test_fitness_episodes_match_a_slow_tally_and_may_outnumber_the_environments(pogo, small):
    key = jax.random.key(0)
    with lifetime.open_trainer(Job(0, 0, pogo, small)) as trainer:
        agent = trainer.init(key).learner.agent
        played = trainer.evaluate(agent, key, 40)
        key, start_key = jax.random.split(jax.random.fold_in(key, 0))
        episodes = start = start_episodes(trainer.environment, start_key, 32)
        first = {}
        while len(first) < 32:
            episodes, steps, key = trainer.rollout(agent, episodes, key, np.ones(32, bool))
            timestep = jax.device_get(steps.timestep)
            for at in map(tuple, np.argwhere(timestep.ended)):
                first.setdefault(at[1], (timestep.total_reward[at], timestep.length[at]))
    returns, lengths = np.transpose([first[world] for world in range(32)])
    assert len(set(lengths)) > 3
    np.testing.assert_allclose(played.total_reward[:32], returns, atol=1e-3)
    np.testing.assert_array_equal(played.length[:32], lengths)
    assert len(set(played.total_reward)) == 40
    # The walk is that of the median episode, from its start to the pose before its last step.
    median = np.argsort(played.total_reward[:32])[15]
    assert played.walk.shape == (lengths[median], 27)
    np.testing.assert_array_equal(played.walk[0], start.creatures.qpos[median, 0])


def test_collisions_count_only_within_each_creatures_first_episode(pogo, small):
    with lifetime.open_trainer(Job(0, 0, pogo, small)) as trainer:
        key = jax.random.key(0)
        agent = trainer.init(key).learner.agent

        def always_colliding(*arguments):
            episodes, steps, key = trainer.rollout(agent, *arguments)
            timestep = steps.timestep._replace(collided=np.ones_like(steps.timestep.collided))
            return episodes, steps._replace(timestep=timestep), key

        played = fitness.play_episodes(always_colliding, trainer.environment, key, 8, 32)
    assert len(set(played.length)) > 1
    np.testing.assert_array_equal(played.collisions, played.length)


@pytest.mark.parametrize(
    ("name", "expected"),
    [("episode_return", 60), ("step_reward", 0.8), ("distance", 1.5), ("last_steps", 2.5)],
)
def test_the_measures_of_fitness(name, expected, pogo):
    played = fitness.EpisodeResults(
        total_reward=np.array([122.0, -2.0]),
        terms={},
        length=np.array([120, 30]),
        advance=np.array([3.0, 9.0]),
        collisions=np.array([4.0, 0.0]),
        blew_up=np.array([False, True]),
        effort=np.array([12.0, 3.0]),
        seconds=np.array([2.0, 0.5]),
        energy=np.array([400.0, 100.0]),
        peak_torque=np.array([90.0, 120.0]),
    )
    job = Job(0, 0, pogo, LifetimeConfig(lifetime=Lifetime(num_envs=50_000, fitness=name)))
    measures = fitness.measure(played, np.array([9.0, 2.0, 3.0]), job)
    assert (measures.fitness, measures.collisions, measures.effort) == (expected, 2, 0.1)
    assert (measures.speed, measures.episode_length, measures.fitness_blow_ups) == (0.75, 75, 1)
    # It weighs 4.581 kg, and only the three metres of the episode that did not blow up count.
    assert measures.cost_of_transport == pytest.approx(500 / (4.581 * 9.81 * 3), rel=1e-3)
    assert (measures.power, measures.peak_torque) == (200, 120)


def test_a_simulator_that_hurls_bodies_at_the_target_earns_them_no_fitness(
    quadruped, small, monkeypatch
):
    real_step = mujoco_backend._Engine.step

    def step_with_a_growing_fault(engine, out, inputs, awake):
        inputs[1] = qvel = inputs[1].copy()
        qvel[..., 0] = 1 + 2 * qvel[..., 0]
        real_step(engine, out, inputs, awake)

    monkeypatch.setattr(mujoco_backend._Engine, "step", step_with_a_growing_fault)
    # Five plausible steps and a blow-up, sixteen times over, so learning ends with an episode.
    result = lifetime.train_lifetime(
        Job(0, 0, quadruped, with_lifetime(small, num_steps=32 * 6 * 16))
    )
    measures = result.measures
    assert result.reward_terms["progress"] > 50
    assert measures.episode_return == pytest.approx(-2, abs=1e-4)
    assert max(measures.mean_step_reward, measures.last_steps_reward) < 0
    assert (measures.speed, measures.fitness_blow_ups, result.blow_ups) == (0, 4, 32 * 16)


def test_a_lifetime_whose_weights_diverge_fails_at_once(pogo, small, monkeypatch):
    real_init = loop.ppo.init

    def init_with_nan(*arguments):
        learner = real_init(*arguments)
        params = jax.tree.map(lambda weights: weights * np.nan, learner.agent.params)
        return learner._replace(agent=learner.agent._replace(params=params))

    monkeypatch.setattr(loop.ppo, "init", init_with_nan)
    result = lifetime.train_lifetime(Job(0, 0, pogo, small))
    assert result.status.startswith("diverged")
    assert (result.measures.fitness, result.policy, result.steps) == (None, {}, 512)
