"""gymnax environments, which run inside the compiled loop.

gymnax is imported only for its own environments, since it loads seaborn and pandas.
"""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np

from lerl.branching import where
from lerl.common.errors import InputError, in_one_line, suggestion
from lerl.common.settings import LARGEST_COUNT
from lerl.envs.infos import MASK, WITHOUT_MASKS, mask_in, wrong_size
from lerl.envs.spec import EnvBatch, Spec, TimeStep, match_name
from lerl.population import take

_WRAPPER_ADVICE = "A wrapper's `step` must return six values, with `final_observation` in the last."

_GYMNAX_INFOS = ("discount", "final_observation", "terminated", "truncated")


class EnvState(NamedTuple):
    """One member's environment, with its own random stream."""

    state: Any
    key: jax.Array
    last_action: jax.Array  # The one that was carried out.
    last_choice: jax.Array | None = None  # The one that was asked for, where that may be repeated.


@dataclasses.dataclass(frozen=True, eq=False)
class _Wrapped:
    """A gymnax wrapper, which changes `reset` and `step`, in the terms of a bare environment."""

    wrapper: Any
    name = "wrapped"

    def reset_env(self, key: jax.Array, params: Any) -> tuple[jax.Array, Any]:
        frame, state = self.wrapper.reset(key, params)
        return frame, (state, False)

    def step_env(self, key: jax.Array, state: Any, action: Any, params: Any) -> tuple[Any, ...]:
        frame, inner, reward, terminated, truncated, info = self.wrapper.step(
            key, state[0], action, params
        )
        # At an episode's end, `step` gives the first frame of the next.
        ended, lasts = jnp.logical_or(terminated, truncated), info["final_observation"]
        frame = jax.tree.map(
            lambda first, last: jnp.where(ended, jnp.reshape(last, jnp.shape(first)), first),
            frame,
            jax.tree.unflatten(jax.tree.structure(frame), jax.tree.leaves(lasts)),
        )
        return frame, (inner, truncated), reward, terminated, info

    def is_truncated(self, state: Any, params: Any) -> jax.Array:
        return state[1]


@dataclasses.dataclass(frozen=True, eq=False)
class CompiledEnvironment:
    """Pure functions of one member's `EnvState`."""

    environment: Any
    params: Any
    spec: Spec
    is_flattened: bool  # Whether its own observations are not arrays.
    # What gymnax's own time limit does to an episode.
    time_limit: Literal["truncates", "terminates", "ignored"] = "truncates"
    repeat_probability: float = 0.0  # MinAtar's own, of `last_action`.
    stickiness: float = 0.0  # Dopamine's, of `last_choice`.

    @classmethod
    def of(cls, environment: Any, params: Any = None, **options: Any) -> "CompiledEnvironment":
        from gymnax.environments.environment import Environment

        params = environment.default_params if params is None else params
        actions = _action_space(environment.action_space(params), environment.name)
        name, is_bare = environment.name, isinstance(environment, Environment)
        environment = environment if is_bare else _Wrapped(environment)

        def first_frame(key: jax.Array) -> jax.Array:
            frame, state = environment.reset_env(key, params)
            if not is_bare:
                environment.step_env(key, state, jnp.asarray(actions.sample()), params)
            return frame

        try:
            frame = jax.eval_shape(first_frame, jax.random.PRNGKey(0))
        except Exception as error:  # An environment is anyone's code.
            cause = in_one_line(error).rstrip(".")
            advice = "" if is_bare else f" {_WRAPPER_ADVICE}"
            raise InputError(f"{name} failed to start: {cause}.{advice}") from error
        is_flattened = not isinstance(frame, jax.ShapeDtypeStruct)
        frame = jax.eval_shape(flattened, frame)
        is_minatar = name.endswith("-MinAtar") and frame.ndim == 3
        spec = Spec(
            name=name,
            kind="minatar" if is_minatar else "vector",
            frame_shape=frame.shape or (1,),
            frame_dtype=np.dtype(np.uint8 if is_minatar and is_bare else np.float32),
            action_space=actions,
            time_limit=int(min(getattr(params, "max_steps_in_episode", 0), LARGEST_COUNT)) or None,
        )
        return cls(environment, params, spec, is_flattened, **options)

    @property
    def earliest_truncation(self) -> int | None:
        """Returns the first step that it may truncate, or None if it never does."""
        if self.time_limit != "truncates":
            return None
        counts_steps = type(self.environment).__module__.startswith("gymnax.")
        return max(int(self.params.max_steps_in_episode), 1) if counts_steps else 1

    def offers_masks(self) -> bool:
        """Tells whether its observations say which actions are legal."""
        observation, info = self._shapes
        mask = mask_in(observation, None)
        if not self.spec.choices or mask_in(observation, info) is None:
            return False
        if mask is None:
            raise InputError(
                f"{self.spec.name} has an {MASK} in `info`, which gymnax's reset does not give. "
                f"Put it in a dictionary observation. {WITHOUT_MASKS}"
            )
        if (size := jax.eval_shape(flattened, mask).size) != sum(self.spec.choices):
            raise InputError(wrong_size(self.spec, size))
        return True

    def with_masks(self) -> "CompiledEnvironment":
        return dataclasses.replace(self, spec=dataclasses.replace(self.spec, has_masks=True))

    @property
    def info_names(self) -> list[str]:
        return list(_numbers(self._shapes[1]))

    @functools.cached_property
    def _shapes(self) -> tuple[Any, Any]:
        """Returns those of an observation and of an `info`, as the environment gives them."""

        def one_step(key: jax.Array) -> tuple[Any, Any]:
            frame, state = self.environment.reset_env(key, self.params)
            action = jnp.asarray(self.spec.blank_action)
            return frame, self.environment.step_env(key, state, action, self.params)[4]

        return jax.eval_shape(one_step, jax.random.PRNGKey(0))

    def start(self, key: jax.Array) -> tuple[EnvState, jax.Array]:
        """Returns a new state, and the first frame of its first episode."""
        return self.restart(EnvState(None, key, jnp.asarray(self.spec.blank_action)))

    def restart(self, env_state: EnvState) -> tuple[EnvState, jax.Array]:
        key, reset_key = jax.random.split(env_state.key)
        frame, state = self.environment.reset_env(reset_key, self.params)
        # gymnax starts from Python numbers, whose types would change after a step.
        action = env_state.last_action
        like = jax.eval_shape(self.environment.step_env, key, state, action, self.params)[1]
        no_choice = jnp.zeros_like(action) if self.stickiness else None
        return EnvState(_typed(state, like), key, action, no_choice), self._stored(frame)

    def step(self, env_state: EnvState, action: jax.Array) -> tuple[EnvState, TimeStep]:
        key, repeat_key, step_key = jax.random.split(env_state.key, 3)
        choice = None
        if (last_choice := env_state.last_choice) is not None:
            sticks = jax.random.bernoulli(jax.random.fold_in(repeat_key, 1), self.stickiness)
            choice, action = action, jnp.where(sticks & (last_choice != 0), last_choice, action)
        if self.repeat_probability:
            repeats = jax.random.bernoulli(repeat_key, self.repeat_probability)
            action = jnp.where(repeats, env_state.last_action, action)
        frame, state, reward, terminal, info = self.environment.step_env(
            step_key, env_state.state, action, self.params
        )
        is_late = jnp.asarray(self.environment.is_truncated(state, self.params), bool)
        timestep = TimeStep(
            frame=self._stored(frame),
            reward=jnp.asarray(reward, jnp.float32).reshape(()),
            terminated=jnp.asarray(terminal, bool) | (is_late & (self.time_limit == "terminates")),
            truncated=is_late & (self.time_limit == "truncates"),
            info={name: jnp.float32(value).reshape(()) for name, value in _numbers(info).items()},
        )
        return EnvState(_typed(state, env_state.state), key, action, choice), timestep

    def _stored(self, observation: Any) -> jax.Array:
        frame = flattened(observation)
        if self.spec.has_masks:
            frame = jnp.append(frame, flattened(observation[MASK]))
        return frame.astype(self.spec.frame_dtype).reshape(self.spec.packed_shape)


@dataclasses.dataclass(frozen=True)
class CompiledBatch(EnvBatch):
    """A member's gymnax environments. Its simulators are their `EnvState`s."""

    environment: CompiledEnvironment
    num_envs: int

    def reset(self, simulators: None, seed: jax.Array) -> tuple[EnvState, jax.Array]:
        key = jax.random.PRNGKey(seed)
        keys = key[None] if self.num_envs == 1 else jax.random.split(key, self.num_envs)
        return self._each(self.environment.start, keys)

    def step(
        self, simulators: EnvState, actions: jax.Array, is_last: jax.Array, is_taken: Any
    ) -> tuple[EnvState, TimeStep, jax.Array]:
        def step_one(env_state: EnvState, action: jax.Array, is_last: jax.Array) -> Any:
            env_state, timestep = self.environment.step(env_state, action)
            env_state, frame = jax.lax.cond(
                timestep.terminated | timestep.truncated | is_last,
                lambda: self.environment.restart(env_state),
                lambda: (env_state, timestep.frame),
            )
            return env_state, timestep, frame

        stepped, timestep, frames = self._each(step_one, simulators, actions, is_last)
        return where(is_taken, stepped, simulators), timestep, frames

    def info_names(self) -> list[str]:
        return self.environment.info_names

    def _each(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Maps over the environments. One alone can branch, and so restarts only when it must."""
        if self.num_envs > 1:
            return jax.vmap(function)(*arguments)
        return jax.tree.map(lambda leaf: jnp.asarray(leaf)[None], function(*take(arguments, 0)))


def create_gymnax_environment(
    environment_name: str, params: Mapping[str, Any] | None = None
) -> CompiledEnvironment:
    """Returns a registered gymnax environment, with its time limit.

    Args:
        environment_name: Such as `'Catch-bsuite'`.
        params: Values that replace its default parameters, by name.
    """
    import gymnax

    name = gymnax_name(environment_name)
    environment, defaults = gymnax.make(name)
    if not isinstance(params, Mapping | None):
        raise InputError(f"create_gymnax_environment.params must be a dictionary, not {params!r}.")
    for key in params or {}:
        if key not in vars(defaults):
            hint = suggestion(str(key), vars(defaults))
            raise InputError(f"create_gymnax_environment.params: {name} has no {key!r}.{hint}")
    return CompiledEnvironment.of(environment, defaults.replace(**params or {}))


def gymnax_name(given: Any) -> str:
    """Returns the registry's spelling of an environment's name."""
    import gymnax

    return match_name(given, gymnax.registered_envs, "create_gymnax_environment.environment_name")


def flattened(observation: Any) -> jax.Array:
    """Joins a dictionary or tuple of arrays into one vector, with keys in order. An array stays."""
    leaves, structure = jax.tree.flatten(observation)
    if jax.tree_util.treedef_is_leaf(structure):
        return jnp.asarray(observation)
    return jnp.concatenate([jnp.ravel(jnp.asarray(leaf, jnp.float32)) for leaf in leaves])


def _numbers(info: Any) -> dict[str, Any]:
    """Returns the single numbers in an `info` by name, but for those that gymnax itself adds."""
    named = (
        (jax.tree_util.keystr(path, simple=True, separator="/"), leaf)
        for path, leaf in jax.tree.leaves_with_path(info)
    )
    return {
        name: leaf
        for name, leaf in named
        if getattr(leaf, "size", 1) == 1 and name.partition("/")[0] not in _GYMNAX_INFOS
    }


def _action_space(space: Any, name: str) -> gymnasium.Space:
    from gymnax.environments import spaces

    if isinstance(space, spaces.Discrete):
        return gymnasium.spaces.Discrete(int(space.n))
    if isinstance(space, spaces.Box):
        low, high = (np.full(space.shape, end, np.float32) for end in (space.low, space.high))
        return gymnasium.spaces.Box(low, high)
    raise InputError(
        f"{name}'s actions are a {type(space).__name__}, and LERL needs gymnax's Box or Discrete."
    )


def _typed(state: Any, like: Any) -> Any:
    return jax.tree.map(
        lambda leaf, model: jnp.asarray(leaf).astype(model.dtype).reshape(model.shape), state, like
    )
