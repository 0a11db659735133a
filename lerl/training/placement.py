"""How a group of members is placed on the machine: one member alone, or all under `vmap`."""

import abc
import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from lerl import cpu
from lerl.common.machine import available_cores
from lerl.population import take
from lerl.replay.frames import DeviceFrames

Tree = TypeVar("Tree")
Function = Callable[..., Any]


class Placement(abc.ABC):
    """Arrays come and go with a leading member axis. Once placed, they may lack it."""

    @abc.abstractmethod
    def place(self, tree: Tree, padding: int = 0) -> Tree:
        """Puts arrays on the devices, and uses them up. Rows that it adds hold `padding`."""

    @abc.abstractmethod
    def fetch(self, tree: Tree, members: int) -> Tree:
        """Placed arrays on the host, with a row for each of the `members`."""

    def release(self, tree: Tree) -> Tree:
        """Placed arrays with a member axis, still on the devices, and perhaps with added rows."""
        return tree

    def place_frames(self, frames: DeviceFrames | None) -> DeviceFrames | None:
        """A store keeps its member axis, since it is addressed by member."""
        return self.place(frames)

    def cores_per_group(self, members: int) -> int:
        """The cores that one group's emulators may use, in a population of `members`."""
        return available_cores()

    @abc.abstractmethod
    def share(self, array: np.ndarray) -> jax.Array:
        """Puts a copy on each device, to be a keyword argument of a compiled function."""

    @abc.abstractmethod
    def jit(self, function: Function, donate: tuple[int, ...] = ()) -> Function:
        """Compiles a function of placed arrays. The methods below are for use within it."""

    def each(self, function: Function) -> Function:
        """Applies a function of one member to each."""
        return jax.vmap(function)

    def when(self, flags: jax.Array, change: Callable[[Tree, Any], Tree], tree: Tree) -> Tree:
        """`change(tree, flags)`, which must spare the members without a flag."""
        return change(tree, flags)

    def knowing_any(self, flags: jax.Array) -> Any:
        """The `flags`, given that one of them is set."""
        return flags

    def repeat(self, count: int, step: Function, tree: Tree, done: jax.Array) -> Tree:
        """`lax.fori_loop` from 0 to `count`, which may be skipped if all members are `done`."""
        return jax.lax.fori_loop(0, count, step, tree)


class PerMember(Placement):
    """One member, without a member axis. So it can branch, and no mask copies weights."""

    def __init__(self, options: dict[str, Any], device: Any = None) -> None:
        self._options, self._device = options, device

    def place(self, tree: Tree, padding: int = 0) -> Tree:
        if any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(tree)):
            return _without_axis(self._moved(tree))
        return jax.device_put(take(tree, 0), self._device)

    def fetch(self, tree: Tree, members: int) -> Tree:
        return take(jax.device_get(tree), None)

    def release(self, tree: Tree) -> Tree:
        return _with_axis(tree)

    def place_frames(self, frames: DeviceFrames | None) -> DeviceFrames | None:
        return self._moved(frames)

    def share(self, array: np.ndarray) -> jax.Array:
        return jax.device_put(array, self._device)

    def cores_per_group(self, members: int) -> int:
        return -(-available_cores() // members)

    def jit(self, function: Function, donate: tuple[int, ...] = ()) -> Function:
        return jax.jit(function, donate_argnums=donate, compiler_options=self._options)

    def each(self, function: Function) -> Function:
        return function

    def when(self, flags: jax.Array, change: Callable[[Tree, Any], Tree], tree: Tree) -> Tree:
        return jax.lax.cond(flags, lambda tree: change(tree, True), lambda tree: tree, tree)

    def knowing_any(self, flags: jax.Array) -> Any:
        return True

    def repeat(self, count: int, step: Function, tree: Tree, done: jax.Array) -> Tree:
        return cpu.while_loop(
            lambda loop: loop[0] < count,
            lambda loop: (loop[0] + 1, step(*loop)),
            (jnp.where(done, count, 0), tree),
        )[1]

    def _moved(self, tree: Tree) -> Tree:
        return tree if self._device is None else jax.device_put(tree, self._device)


class Sharded(Placement):
    """An equal share of the members on each device, under `vmap`. Devices exchange nothing."""

    def __init__(self, options: dict[str, Any], devices: Sequence[Any] = ()) -> None:
        self._options = options
        self._mesh = Mesh(np.array(devices or jax.local_devices()), "members")
        self._by_member = NamedSharding(self._mesh, PartitionSpec("members"))

    def place(self, tree: Tree, padding: int = 0) -> Tree:
        def padded(leaf: Any) -> Any:
            missing = -len(leaf) % self._mesh.size
            if not missing:
                return leaf
            added = np.full((missing, *leaf.shape[1:]), padding, leaf.dtype)
            return np.concatenate([jax.device_get(leaf), added])

        return jax.device_put(jax.tree.map(padded, tree), self._by_member)

    def fetch(self, tree: Tree, members: int) -> Tree:
        return take(jax.device_get(tree), slice(members))

    def share(self, array: np.ndarray) -> jax.Array:
        return jax.device_put(array, NamedSharding(self._mesh, PartitionSpec()))

    def jit(self, function: Function, donate: tuple[int, ...] = ()) -> Function:
        @functools.wraps(function)
        def on_each_device(*arguments: Any, **shared: Any) -> Any:
            return jax.shard_map(
                lambda arguments, shared: function(*arguments, **shared),
                mesh=self._mesh,
                in_specs=(self._by_member.spec, PartitionSpec()),
                out_specs=self._by_member.spec,
                check_vma=False,
            )(arguments, shared)

        return jax.jit(
            on_each_device,
            donate_argnums=donate,
            out_shardings=self._by_member,
            compiler_options=self._options,
        )


_without_axis = jax.jit(lambda tree: take(tree, 0), donate_argnums=0)
_with_axis = jax.jit(lambda tree: take(tree, None), donate_argnums=0)
