"""The task as a Brax `Env`."""

import contextlib
import dataclasses
import io
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from darlei.morphology.spaces import AnyGenotype
from darlei.physics.backends import choose_backend
from darlei.physics.interface import Backend, Creatures
from darlei.settings import Physics, Task
from darlei.wrappers import single
from lerl.common.errors import InputError

with contextlib.redirect_stdout(io.StringIO()):  # Brax loads MJX, which misses Warp aloud.
    from brax.envs import Env, State


class BraxEnv(Env):
    """One creature's task. `done` means a fall or success, and the trainer sets the time limit."""

    def __init__(self, body: AnyGenotype, task: Task, physics: Physics, num_envs: int) -> None:
        self._backend = choose_backend(physics.backend)
        if self._backend == "mujoco" and jax.default_backend() != "cpu":
            raise InputError("Brax trains on the accelerator, so it needs 'mjx' or 'warp' there.")
        self._environment = single.open_for(self, body, task, physics, num_envs)
        if self._backend == "mjx":
            merging: Any = _MergingWorlds(self._environment.backend)
            self._environment = dataclasses.replace(self._environment, backend=merging)
        patch_brax_trainers()
        self._motors = self._environment.body.motors.count

    def reset(self, rng: jax.Array) -> State:
        episode, zero = single.reset(self._environment, rng), jnp.zeros(())
        _, timestep = jax.eval_shape(
            single.step, self._environment, episode, jnp.zeros(self._motors)
        )
        return State(episode, episode.observation, zero, zero, dict.fromkeys(timestep.terms, zero))

    def step(self, state: State, action: jax.Array) -> State:
        episode, timestep = single.step(self._environment, state.pipeline_state, action)
        return state.replace(
            pipeline_state=episode,
            obs=episode.observation,
            reward=timestep.reward,
            done=timestep.terminated.astype(float),
            metrics=state.metrics | timestep.terms,
        )

    @property
    def observation_size(self) -> int:
        return jax.eval_shape(single.reset, self._environment, jax.random.key(0)).observation.size

    @property
    def action_size(self) -> int:
        return self._motors

    @property
    def backend(self) -> str:
        return self._backend


def patch_brax_trainers() -> None:
    """Restores `jax.device_put_replicated`, which JAX has dropped and Brax's trainers call."""

    def replicated(tree: Any, devices: list[Any]) -> Any:
        mesh = jax.sharding.Mesh(devices, "devices")
        sharding = jax.NamedSharding(mesh, jax.P("devices"))
        return jax.device_put(jax.tree.map(lambda x: jnp.stack([x] * len(devices)), tree), sharding)

    if not hasattr(jax, "device_put_replicated"):
        vars(jax)["device_put_replicated"] = replicated


class _MergingWorlds(NamedTuple):
    """Treats the axis that Brax's `vmap` adds as more worlds, since `mjx` solves those together."""

    inner: Backend

    def step(self, creatures: Creatures, actions: jax.Array, awake: jax.Array) -> Creatures:
        return _step(self.inner, (creatures, actions, awake))


@jax.custom_batching.custom_vmap
def _step(backend: Backend, inputs: Any) -> Creatures:
    return backend.step(*inputs)


@_step.def_vmap
def _step_merged(size: int, is_batched: Any, backend: Backend, inputs: Any) -> tuple[Any, Any]:
    def merged(array: jax.Array, has_axis: bool) -> jax.Array:
        return jax.lax.collapse(array if has_axis else jax.lax.broadcast(array, (size,)), 0, 2)

    after = _step(backend, jax.tree.map(merged, inputs, is_batched[1]))
    split = jax.tree.map(lambda array: array.reshape(size, -1, *array.shape[1:]), after)
    return split, jax.tree.map(lambda _: True, split)
