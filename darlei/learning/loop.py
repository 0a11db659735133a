"""The learning loop: a rollout collects a batch, and then PPO learns from it.

The two are compiled apart. So one update serves every body, and JAX's cache can keep it. One
rollout serves both learning and the fitness episodes.
"""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from darlei.learning import fitness, ppo
from darlei.learning.agent import Agent, with_feedback
from darlei.morphology.anatomy import Joints
from darlei.morphology.genotype import MAX_JOINTS
from darlei.settings import PPO, LifetimeConfig
from darlei.tasks.environment import Environment, Episodes, TimeStep, Trajectory, start_episodes

RECORDED_CREATURES = 32
# On a CPU, XLA's newer library is slower than its own loops for arrays as small as ours.
COMPILER_OPTIONS = {"xla_cpu_experimental_ynn_fusion_type": ""}


class LifetimeState(NamedTuple):
    """All that the loop carries from one update to the next."""

    learner: ppo.Learner
    episodes: Episodes
    key: jax.Array


class UpdateInfo(NamedTuple):
    """What one update saw: a row of the learning curve, and the mean reward at each step."""

    metrics: dict[str, Any]
    step_rewards: Any


@dataclasses.dataclass(frozen=True)
class Trainer:
    """Trains and evaluates a policy in one environment.

    Attributes:
        learner_device: The device that makes the updates, if that is not the default one.
    """

    environment: Environment
    settings: LifetimeConfig
    learner_device: Any = None

    def init(self, key: jax.Array, joints: Joints | None = None) -> LifetimeState:
        """Returns a random policy at the start of its first episodes."""
        key, start_key, weights_key = jax.random.split(key, 3)
        episodes = start_episodes(self.environment, start_key, self.settings.lifetime.num_envs)
        learner = ppo.init(weights_key, episodes.observation.shape[-1], self.settings.ppo, joints)
        return LifetimeState(learner, episodes, key)

    def train(
        self,
        state: LifetimeState,
        updates: int,
        report: Callable[[int], None],
        threshold: float | None = None,
    ) -> tuple[LifetimeState, list[UpdateInfo]]:
        """Makes that many `updates`, and returns the last state with what each update saw.

        Learning stops early if the weights diverge, or if the predicted return is below
        `threshold`. After each update, `report` is told the steps taken in this call.
        """
        settings, device = self.settings, self.learner_device
        has_joint = self.environment.body.has_motor
        infos: list[UpdateInfo] = []
        collected = self.collect(state)
        for done in range(1, updates + 1):
            with jax.default_device(device) if device else contextlib.nullcontext():
                state, info, is_sound = learn(*collected, has_joint, settings.ppo)
            if done < updates:  # A device gets its next work before the host waits for this.
                collected = self.collect(state)
            infos.append(jax.device_get(info))
            report(done * settings.lifetime.batch_size)
            is_hopeless = (
                threshold is not None
                and done == early_stop_update(settings)
                and predicted_return(stacked(infos).metrics, settings) < threshold
            )
            if not is_sound or is_hopeless:
                break
        return state, infos

    def evaluate(self, agent: Agent, key: jax.Array, count: int) -> fitness.EpisodeResults:
        """Plays `count` whole episodes with the policy's mean action."""
        play, num_envs = functools.partial(self.rollout, agent), self.settings.lifetime.num_envs
        return fitness.play_episodes(play, self.environment, key, count, num_envs)

    def collect(self, state: LifetimeState) -> tuple[LifetimeState, Trajectory]:
        """Collects one batch to learn from, with actions drawn from the policy."""
        learner, episodes, key = state
        all_worlds = np.ones(len(episodes.length), bool)
        episodes, trajectory, key = self.rollout(learner.agent, episodes, key, all_worlds, True)
        return LifetimeState(learner, episodes, key), trajectory

    def rollout(
        self, agent: Agent, episodes: Episodes, key: jax.Array, awake: Any, explore: bool = False
    ) -> tuple[Episodes, Trajectory, jax.Array]:
        """Plays one horizon in the `awake` worlds, and also returns the key to go on with.

        Without `explore`, actions are the policy's mean. It and `awake` are traced, so that
        evaluating does not compile the physics again.
        """
        settings = self.settings
        static = settings.ppo, settings.lifetime.horizon, settings.lifetime.num_envs
        return _rollout(agent, self.environment, episodes, key, explore, awake, *static)


@functools.partial(
    jax.jit, static_argnames=("settings", "horizon", "num_envs"), compiler_options=COMPILER_OPTIONS
)
def _rollout(
    agent: Agent,
    environment: Environment,
    episodes: Episodes,
    key: jax.Array,
    explore: jax.Array,
    awake: jax.Array,
    settings: PPO,
    horizon: int,
    num_envs: int,
) -> tuple[Episodes, Trajectory, jax.Array]:
    environment = environment.with_buffers(len(episodes.length))
    key, noise_key, reset_key = jax.random.split(key, 3)
    noise = explore * jax.random.normal(noise_key, (horizon, *episodes.length.shape, MAX_JOINTS))

    def step(now: Episodes, chance: tuple[jax.Array, jax.Array]) -> tuple[Episodes, Trajectory]:
        noise, key = chance
        policy, _ = agent.predict(now.observation, settings)
        action = policy.mean + jnp.exp(policy.log_std) * noise
        control = with_feedback(action, environment.body, now.creatures, settings)
        following, timestep = environment.step(now, control, key, awake)
        seen = Trajectory(now.observation, action, timestep, now.creatures.qpos)
        seen = _without_padding(seen, num_envs)
        filmed = jax.tree.map(lambda x: x[:RECORDED_CREATURES], now.creatures)
        scene = _without_padding(environment.scene(filmed), min(num_envs, RECORDED_CREATURES))
        return following, seen._replace(qpos=seen.qpos[:RECORDED_CREATURES], scene=scene)

    episodes, steps = jax.lax.scan(step, episodes, (noise, jax.random.split(reset_key, horizon)))
    return episodes, steps, key


@functools.partial(jax.jit, static_argnames="settings", compiler_options=COMPILER_OPTIONS)
def learn(
    state: LifetimeState, trajectory: Trajectory, has_joint: jax.Array, settings: PPO
) -> tuple[LifetimeState, UpdateInfo, jax.Array]:
    """Makes one PPO update on `trajectory`, whose rollout ended in `state`.

    It also says whether the weights are still finite.
    """
    key, shuffle_key = jax.random.split(state.key)
    timestep = trajectory.timestep
    last = _without_padding(state.episodes.observation, timestep.reward.shape[1])
    learner, metrics = ppo.update(state.learner, trajectory, last, has_joint, shuffle_key, settings)
    step_rewards = jnp.mean(timestep.reward - timestep.forfeit, axis=1)
    info = UpdateInfo(_summarise(timestep) | metrics, step_rewards)
    state = LifetimeState(learner, state.episodes, key)
    return state, info, is_finite(state)


@jax.jit
def is_finite(state: LifetimeState) -> jax.Array:
    """Says whether the weights are still finite."""
    return jnp.stack([jnp.isfinite(x).all() for x in jax.tree.leaves(state.learner.agent)]).all()


def _summarise(timestep: TimeStep) -> ppo.Metrics:
    """Returns a row of the learning curve. Means over episodes are NaN if none ended."""
    return {
        "step_reward": timestep.reward.mean(),
        "episodes": timestep.ended.sum(),
        "episode_return": jnp.mean(timestep.total_reward, where=timestep.ended),
        "episode_length": jnp.mean(timestep.length, where=timestep.ended),
        "termination_rate": timestep.terminated.mean(),
        "blow_ups": timestep.blew_up.sum(),
        "collisions": timestep.collided.sum(),
        **{f"reward/{name}": term.mean() for name, term in timestep.terms.items()},
    }


def _without_padding(tree: Any, num_envs: int) -> Any:
    """Flattens (world, creature, ...) to the first `num_envs` creatures. The rest are padding."""
    return jax.tree.map(lambda array: jax.lax.collapse(array, 0, 2)[:num_envs], tree)


def stacked(infos: Sequence[UpdateInfo]) -> UpdateInfo:
    """Joins the infos into one whose arrays have a row for each update."""
    return jax.tree.map(lambda *rows: np.stack(rows), *infos)


def early_stop_update(settings: LifetimeConfig) -> int:
    """Returns the update after which a lifetime may stop early: a third of the way through."""
    return max(settings.lifetime.num_updates // 3, 1)


def predicted_return(metrics: Mapping[str, Any], settings: LifetimeConfig) -> jax.Array:
    """Predicts an episode's return, from the last third of the updates before the early stop.

    It is the reward per step times the length that the rate of terminations implies. The episodes
    that happened to end would mislead, since all the long ones time out together.
    """
    end = early_stop_update(settings)
    recent = slice(end - max(end // 3, 1), end)
    hazard = jnp.clip(jnp.mean(metrics["termination_rate"][recent]), 1e-9, 1)
    length = -jnp.expm1(settings.task.episode_steps * jnp.log1p(-hazard)) / hazard
    return jnp.mean(metrics["step_reward"][recent]) * length


def pause(state: LifetimeState, infos: Sequence[UpdateInfo]) -> dict[str, np.ndarray]:
    """Returns a lifetime between two stages as named arrays, from which `resume` goes on exactly.

    state/<path in LifetimeState>   the weights, the optimiser, the episodes under way and the key
    infos/<path in UpdateInfo>      a row for each update so far
    """
    tree = {"state": state._replace(key=jax.random.key_data(state.key)), "infos": stacked(infos)}
    return {_name(path): np.asarray(leaf) for path, leaf in jax.tree.leaves_with_path(tree)}


def resume(
    arrays: Mapping[str, np.ndarray], like: LifetimeState
) -> tuple[LifetimeState, list[UpdateInfo]]:
    """Reads the arrays of `pause`. `like` is any state of the lifetime, and gives the structure."""
    state = jax.tree.map_with_path(lambda path, _: arrays[f"state/{_name(path)}"], like)
    state, prefix = jax.device_put(state), "infos/metrics/"
    names = sorted(name for name in arrays if name.startswith(prefix))
    columns = {name.removeprefix(prefix): arrays[name] for name in names}
    infos = [
        UpdateInfo({name: column[row] for name, column in columns.items()}, step_rewards)
        for row, step_rewards in enumerate(arrays["infos/step_rewards"])
    ]
    return state._replace(key=jax.random.wrap_key_data(state.key)), infos


def _name(path: jax.tree_util.KeyPath) -> str:
    return jax.tree_util.keystr(path, simple=True, separator="/")
