"""A user's off-policy algorithm, with actions that are not integers."""

import dataclasses
import functools

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import lerl
from lerl.branching import repeat_if, where
from lerl.records import Run
from lerl.training.iteration import Trainer
from lerl.training.setup import set_up
from tests.lerl.envs.quirky import Dial
from tests.lerl.training.recorded import records_of

pytestmark = pytest.mark.usefixtures("only_training")
PAIR = lerl.Evolution(cycle=None, num_general=0, num_mutants=0, num_crossovers=0)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Imitator(lerl.OffPolicy):
    """Explores at random, and moves its own action toward the best of each batch."""

    min_replay_history: int = 20
    target_update_period: int = 20
    action_spaces = (gymnasium.spaces.Box,)
    is_prioritised = True

    def init(self, key):
        weights = {"dial": {"action": jnp.zeros(self.action_space.shape)}}
        return lerl.MemberState(weights, weights, jnp.int32(0), key, jnp.int32(0))

    def act(self, state, observations, eval_mode):
        key, drawing = jax.random.split(state.key)
        shape = (len(observations), *self.action_space.shape)
        own = jnp.broadcast_to(state.online["dial"]["action"], shape)
        drawn = jax.random.uniform(drawing, shape, minval=-1)
        return state._replace(key=key), own if eval_mode else drawn, None

    def update(self, state, batch, key):
        best = batch.actions[batch.rewards.argmax()]
        online = jax.tree.map(lambda own: own + 0.2 * (best - own), state.online)
        counted = state._replace(online=online, optimizer_state=state.optimizer_state + 1)
        return counted, jnp.exp(4 * batch.rewards)


def experiment_on(create, iterations=2, **runner):
    schedule = lerl.Runner(
        schedule="continuous_train", num_iterations=iterations, training_steps=100, **runner
    )
    return lerl.Experiment(
        create,
        agent=Imitator(),
        replay=lerl.Replay(max_capacity=600),
        runner=dataclasses.replace(schedule, clip_rewards=False),
        evolution=dataclasses.replace(PAIR, shared_replay=True),
    )


@pytest.mark.parametrize("num_envs", [1, 2])
def test_it_gets_priorities_a_shared_replay_and_an_exact_resume(num_envs, tmp_path):
    for folder, iterations in (("long", 2), ("extended", 1), ("extended", 2)):
        experiment = experiment_on(Dial, iterations, num_envs=num_envs, export_replay=True)
        lerl.run_experiment(experiment, tmp_path / folder)
    assert records_of(tmp_path / "extended") == records_of(tmp_path / "long")
    assert np.load(tmp_path / "long/replay.npz")["actions"].shape == (2 * 200, 2)
    policy = lerl.load_policy(tmp_path / "long", experiment=experiment)
    assert_allclose(policy(np.float32([1])), [0.5, -0.25], atol=0.15)
    assert np.isfinite(Run.read(tmp_path / "long").metrics["loss"]).all()


def test_it_updates_and_syncs_as_dopamine_would_also_on_gymnax():
    pendulum = functools.partial(lerl.create_gymnax_environment, "Pendulum-v1")
    trainer = Trainer(set_up(experiment_on(pendulum, max_steps_per_episode=50)))
    members = trainer.iterate(trainer.found(), lambda steps: None)[0].population.members
    # Before its steps 24, 28, ..., 96. The sync at step 80 has four updates after it.
    assert members.optimizer_state.tolist() == [19, 19]
    assert 0 != members.target["dial"]["action"][0] != members.online["dial"]["action"][0]


def test_priorities_need_a_loss_for_each_transition():
    class Careless(Imitator):
        def update(self, state, batch, key):
            return state, jnp.zeros(())

    with pytest.raises(lerl.InputError, match="a loss for each transition"):
        set_up(dataclasses.replace(experiment_on(Dial), agent=Careless()))


def test_a_fraction_is_refused_as_a_discrete_action():
    class Fractional(Imitator):
        action_spaces = (gymnasium.spaces.Discrete,)

    cartpole = functools.partial(lerl.create_gym_environment, "CartPole")
    with pytest.raises(lerl.InputError, match="an action must be an integer, not float32"):
        set_up(dataclasses.replace(experiment_on(cartpole), agent=Fractional()))


def test_members_branch_under_vmap_as_they_do_alone_and_skip_what_none_needs():
    entered = []

    def change(number, value, flag):
        jax.debug.callback(entered.append, number)
        return where(flag, 2 * value + number, value)

    def member(flag, value):
        return repeat_if(flag, 3, change, value)

    assert [member(jnp.array(flag), 1) for flag in (True, False)] == [12, 1]
    assert jax.vmap(member)(jnp.array([True, False]), jnp.ones(2, int)).tolist() == [12, 1]
    assert jax.vmap(member)(jnp.zeros(2, bool), jnp.ones(2, int)).tolist() == [1, 1]
    jax.effects_barrier()
    assert entered == [0, 1, 2] * 2
