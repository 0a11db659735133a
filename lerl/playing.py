"""A trained member as a function from observations to actions, outside any run."""

import functools
import math
from typing import Any

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import batch_space, iterate

from lerl import cpu
from lerl.algorithms import Algorithm
from lerl.algorithms.base import push_frame
from lerl.common.errors import InputError
from lerl.common.settings import Natural, checked_argument
from lerl.envs.atari import SCREEN_WIDTH, frame_of_screen
from lerl.envs.compiled import flattened
from lerl.envs.infos import checked_mask, mask_in
from lerl.envs.interface import Interface
from lerl.envs.wrappers import (
    Statistics,
    give_statistics,
    has_observations,
    normalisers_of,
    read_statistics,
    with_ppo_preprocessing,
)
from lerl.population import MemberState, Params, take

Arrays = dict[str, Any]


def blank_past(algorithm: Algorithm) -> Arrays:
    """Returns what a policy carries through an episode, by name: earlier frames, and memory."""
    memory = jax.tree.leaves(take(algorithm.blank_memory(), 0))
    past = {f"memory_{place}" if place else "memory": leaf for place, leaf in enumerate(memory)}
    stack = algorithm.blank_observation()
    return past | ({"frames": np.zeros(stack.shape, stack.dtype)} if stack.shape[-1] > 1 else {})


def one_step(
    algorithm: Algorithm,
    actions: Any,
    online: Params,
    key: jax.Array,
    past: Arrays,
    frame: jax.Array,
    mask: jax.Array | None,
) -> tuple[jax.Array, Arrays, Arrays]:
    """Plays one observation as evaluation does, in the environment's own space of `actions`.

    Returns:
        The next key, the next past, and the `action` with what `Algorithm.readings` gives.
    """
    stack = push_frame(past.get("frames", algorithm.blank_observation()), frame)
    names = [name for name in blank_past(algorithm) if name != "frames"]
    structure = jax.tree.structure(algorithm.blank_memory())
    memory = jax.tree.unflatten(structure, [past[name][None] for name in names])
    masks = algorithm.actions.masks(take(mask, None))
    member = MemberState(online, None, None, key, jnp.int32(0), memory=memory, action_masks=masks)
    readings = algorithm.readings(member, stack[None])
    member, chosen, _ = algorithm.choose(member, stack[None], masks, True)
    action = algorithm.actions.for_environment(chosen).reshape(actions.shape)
    if hasattr(actions, "start"):
        action += actions.start
    after = dict(zip(names, jax.tree.leaves(take(member.memory, 0)), strict=True))
    after |= {"frames": stack} if "frames" in past else {}
    return member.key, after, {"action": action, **take(readings, 0)}


class Policy:
    """Chooses actions for observations as the environment gives them, singly or in a batch.

    It keeps the frames and the memory of the episodes under way. It can be pickled, and then needs
    neither the run nor the code of its network.
    """

    def __init__(
        self,
        algorithm: Algorithm,
        interface: Interface,
        weights: Params,
        statistics: Statistics,
        has_ppo_preprocessing: bool = False,
    ) -> None:
        self._has_ppo_preprocessing = has_ppo_preprocessing
        self._awaits_wrappers = has_observations(statistics)
        self._interface, self._statistics, self._label = interface, statistics, algorithm.label
        self._weights, self._blank = jax.device_put(weights), blank_past(algorithm)
        spec, (batch,) = interface.spec, jax.export.symbolic_shape("batch")
        frame = np.zeros(spec.frame_shape, spec.frame_dtype)
        mask = np.ones(sum(spec.choices), bool) if spec.choices else None
        rows = jax.tree.map(
            lambda one: jax.ShapeDtypeStruct((batch, *one.shape), one.dtype),
            (jax.random.PRNGKey(0), self._blank, frame, mask),
        )
        one = functools.partial(one_step, algorithm, interface.actions)
        step = jax.jit(jax.vmap(one, in_axes=(None, 0, 0, 0, 0)))
        # Traced now for any batch, while the Gin that a user's network may read is in force.
        platforms = dict.fromkeys(["cpu", "cuda", jax.export.default_export_platform()])
        self._program = jax.export.export(step, platforms=[*platforms])(weights, *rows).serialize()
        self._past: Arrays = {}
        self.reset(seed=0)

    def __call__(self, observation: Any, action_mask: Any = None) -> Any:
        """Returns the action. It needs the `action_mask`, if the environment's `info` has one."""
        is_batch, (keys, past, action) = self._play("action", observation, action_mask)
        # As NumPy's arrays, which a first step also has. Otherwise the second would compile again.
        self._keys = np.asarray(keys)
        self._past = {name: np.asarray(rows) for name, rows in past.items()}
        space = self._interface.actions
        action = np.asarray(action).astype(space.dtype)
        if is_batch:
            return action
        return action.item() if isinstance(space, spaces.Discrete) else action[0, ...]

    def values(self, observation: Any, action_mask: Any = None) -> np.ndarray:
        """Returns each action's value, or for SAC and PPO the state's. Ask before you act."""
        return self._reading("values", observation, action_mask)

    def probabilities(self, observation: Any, action_mask: Any = None) -> np.ndarray:
        """Returns PPO's for each discrete action, or each choice of a part. Ask before you act."""
        return self._reading("probabilities", observation, action_mask)

    def reset(self, seed: int | None = None, *, where: Any = None) -> None:
        """Forgets the episodes so far.

        Args:
            seed: Restarts the stream of exploring actions.
            where: A flag for each row of a batch. Only the flagged rows' episodes are forgotten.
        """
        if seed is not None:
            key = jax.random.PRNGKey(checked_argument("seed", seed, Natural))
            self._keys = np.asarray(key)[None]
        if where is None or not self._past:
            self._past = {}
            return
        flags = np.asarray(where, bool)
        self._past = {name: np.array(rows) for name, rows in self._past.items()}
        for rows in self._past.values():
            if flags.shape != (len(rows),):
                raise InputError(f"where must have {len(rows)} flags, one for each row.")
            rows[flags] = 0

    def prepare(self, environment: gymnasium.Env) -> gymnasium.Env:
        """Gives the environment's normalising wrappers the member's statistics, and holds them.

        Play the environment that it returns, which has any wrappers of `use_ppo_preprocessing`.
        """
        if self._has_ppo_preprocessing:
            environment = with_ppo_preprocessing(environment)
        normalisers = normalisers_of(environment)
        theirs, ours = (
            jax.tree.map(np.shape, s) for s in (read_statistics(normalisers), self._statistics)
        )
        if theirs != ours:
            raise InputError(
                "That environment does not have the normalising wrappers of "
                f"{self._interface.spec.name}, as the member was trained with them."
            )
        give_statistics([normalisers], self._statistics, frozen=True)
        self._awaits_wrappers = False
        return environment

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_step"}

    @functools.cached_property
    def _step(self) -> Any:
        """Returns the compiled program, which works out only the output that is asked for."""
        program = jax.export.deserialize(self._program)

        def step(name: str, *arguments: Any) -> tuple[Any, ...]:
            keys, past, outputs = program.call(*arguments)
            if name not in outputs:
                raise InputError(f"This {self._label} policy has no {name}.")
            return keys, past, outputs[name]

        return jax.jit(step, static_argnums=0, compiler_options=cpu.light_compilation_options())

    def _reading(self, name: str, observation: Any, action_mask: Any) -> np.ndarray:
        is_batch, (_, _, reading) = self._play(name, observation, action_mask)
        return np.array(reading) if is_batch else np.array(reading)[0, ...]

    def _play(self, name: str, observation: Any, action_mask: Any) -> tuple[bool, Any]:
        spec = self._interface.spec
        if self._awaits_wrappers:
            raise InputError(
                "The member learned on observations that a wrapper normalised. Play it in what "
                "policy.prepare(environment) returns."
            )
        try:
            rows = _rows_of(observation, self._interface)
            frames = np.array([_frame(row, self._interface) for row in rows or [observation]])
        except (LookupError, TypeError, ValueError) as error:
            raise InputError(f"That is not one observation of {spec.name}: {error}") from None
        count = len(frames)
        masks = np.ones((count, sum(spec.choices)), bool) if spec.choices else None
        if spec.has_masks or (spec.choices and action_mask is not None):
            given = mask_in(observation, None) if action_mask is None else action_mask
            # A vector environment also hands out each episode's last observation.
            is_batch = rows is not None
            masks = np.stack([checked_mask(mask, spec, is_batch) for mask in _masks(given, rows)])
            if len(masks) != count:
                raise InputError(f"There are {count} observations, and {len(masks)} action masks.")
        past = self._past or {key: np.stack([one] * count) for key, one in self._blank.items()}
        if any(len(each) != count for each in past.values()):
            raise InputError("Call policy.reset() before a batch of another size.")
        keys = self._keys
        if len(keys) != count:
            keys = np.asarray(jax.random.split(keys[0], count))
        return rows is not None, self._step(name, self._weights, keys, past, frames, masks)


def _masks(given: Any, rows: list[Any] | None) -> list[Any]:
    """Returns a mask for each of the `rows` of a batch, or else for the one observation."""
    each = [given]
    if rows is not None:
        each = [mask_in(row, None) for row in rows] if given is None else given
        each = list(zip(*each, strict=True) if isinstance(each, tuple) else each)
    if any(mask is None for mask in each):
        raise InputError(
            "The member learned with legal actions. Give them, as in "
            "policy(observation, action_mask=info['action_mask'])."
        )
    return each


def _rows_of(observation: Any, interface: Interface) -> list[Any] | None:
    """Returns the observations in a batch, as a list or a vector environment gives it, or None."""
    space = interface.observations
    if space is None:
        leaves = jax.tree.leaves(observation)
        if sum(map(np.size, leaves)) <= math.prod(interface.spec.frame_shape):
            return None
        return [take(observation, row) for row in range(len(leaves[0]))]
    is_list = isinstance(observation, list)
    if is_list and isinstance(space, spaces.Dict):
        return observation
    if is_list and isinstance(space, spaces.Tuple) and all(type(o) is tuple for o in observation):
        return observation
    part, value = space, observation
    while isinstance(part, spaces.Dict | spaces.Tuple):
        key: Any = next(iter(part.spaces)) if isinstance(part, spaces.Dict) else 0
        part, value = part[key], value[key]
    shape = np.shape(value)
    if part.shape is None or not shape or shape[1:] != part.shape:
        return None
    if part is space:
        return list(observation)
    return list(iterate(batch_space(space, shape[0]), observation))


def _frame(observation: Any, interface: Interface) -> np.ndarray:
    spec, space, _ = interface
    if space is None:
        observation = flattened(observation)
    elif not isinstance(space, spaces.Box):
        observation = spaces.flatten(space, observation)
    frame = np.asarray(observation, float if spec.kind == "atari" else spec.frame_dtype)
    if spec.kind == "atari" and frame.ndim > 1 and frame.shape[1] == SCREEN_WIDTH:
        frame = frame_of_screen(frame, spec.preprocessing.screen_size)
    if _sides(frame.shape) != _sides(spec.frame_shape):
        raise InputError(
            f"The policy takes an observation of {spec.name}, of the shape {spec.frame_shape}, or "
            f"a batch of those, not {frame.shape}. It stacks the frames itself."
        )
    return frame.astype(spec.frame_dtype).reshape(spec.frame_shape)


def _sides(shape: tuple[int, ...]) -> list[int]:
    return [side for side in shape if side != 1]
