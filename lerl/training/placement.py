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
from lerl.population import take

Tree = TypeVar("Tree")
Function = Callable[..., Any]


class Placement(abc.ABC):
    """Arrays come and go with a leading member axis. Once placed, they may lack it."""

    @abc.abstractmethod
    def place(self, tree: Tree) -> Tree:
        """Puts arrays on the devices, and uses them up. Rows that it adds hold zeros."""

    @abc.abstractmethod
    def fetch(self, tree: Tree, members: int) -> Tree:
        """Placed arrays on the host, with a row for each of the `members`."""

    def release(self, tree: Tree) -> Tree:
        """Placed arrays with a member axis, still on the devices, and perhaps with added rows."""
        return tree

    @abc.abstractmethod
    def share(self, array: np.ndarray) -> jax.Array:
        """Puts a copy on each device, to be a keyword argument of a compiled function."""

    @abc.abstractmethod
    def jit(self, function: Function, donate: tuple[int, ...] = ()) -> Function:
        """Compiles a function of one member, for the placed arrays of a group."""

    @abc.abstractmethod
    def scan(
        self, step: Function, tree: Tree, length: int, is_taken: Function, is_uniform: bool
    ) -> tuple[Tree, Any]:
        """Repeats `step(tree, is_taken)` in compiled code, and stacks its second results.

        Args:
            step: It must leave the tree as it is where its flag is not set.
            tree: What is passed from step to step.
            length: The most steps.
            is_taken: From a step's number and the tree to a flag. Once unset, it must stay so.
            is_uniform: Whether it is known that every step is taken.
        """

    def fused(self, step: Function, is_true: jax.Array, tree: Tree, *arguments: Any) -> Any:
        """Returns `step(tree, *arguments)`, as one kernel if that can be. See `cpu.once`."""
        return step(tree, *arguments)


class PerMember(Placement):
    """One member, without a member axis. So it can branch, and no mask copies weights."""

    def __init__(self, options: dict[str, Any], device: Any = None) -> None:
        self._options, self._device = options, device

    def place(self, tree: Tree) -> Tree:
        if any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(tree)):
            return _without_axis(self._moved(tree))
        return jax.device_put(take(tree, 0), self._device)

    def fetch(self, tree: Tree, members: int) -> Tree:
        return take(jax.device_get(tree), None)

    def release(self, tree: Tree) -> Tree:
        return _with_axis(tree)

    def share(self, array: np.ndarray) -> jax.Array:
        return jax.device_put(array, self._device)

    def jit(self, function: Function, donate: tuple[int, ...] = ()) -> Function:
        return jax.jit(function, donate_argnums=donate, compiler_options=self._options)

    def scan(
        self, step: Function, tree: Tree, length: int, is_taken: Function, is_uniform: bool
    ) -> tuple[Tree, Any]:
        one_step = jax.jit(lambda tree: step(tree, True), inline=True)  # So it is traced once.
        if one_step.eval_shape(tree)[1] is not None:
            return jax.lax.scan(lambda tree, _: one_step(tree), tree, length=length)
        _, tree = cpu.while_loop(
            lambda loop: is_taken(*loop),
            lambda loop: (loop[0] + 1, one_step(loop[1])[0]),
            (jnp.where(is_taken(0, tree), 0, length), tree),  # XLA must not know the first number.
        )
        return tree, None

    def fused(self, step: Function, is_true: jax.Array, tree: Tree, *arguments: Any) -> Any:
        return cpu.once(step, is_true, tree, *arguments)

    def _moved(self, tree: Tree) -> Tree:
        return tree if self._device is None else jax.device_put(tree, self._device)


class Sharded(Placement):
    """An equal share of the members on each device, under `vmap`. Devices exchange nothing."""

    def __init__(self, options: dict[str, Any], devices: Sequence[Any] = ()) -> None:
        self._options = options
        self._mesh = Mesh(np.array(devices or jax.local_devices()), "members")
        self._by_member = NamedSharding(self._mesh, PartitionSpec("members"))

    def place(self, tree: Tree) -> Tree:
        def padded(leaf: Any) -> Any:
            missing = -len(leaf) % self._mesh.size
            if not missing:
                return leaf
            added = np.zeros((missing, *leaf.shape[1:]), leaf.dtype)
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
                lambda arguments, shared: jax.vmap(functools.partial(function, **shared))(
                    *arguments
                ),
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

    def scan(
        self, step: Function, tree: Tree, length: int, is_taken: Function, is_uniform: bool
    ) -> tuple[Tree, Any]:
        # With a fixed count, a GPU need not report to the host after each step.
        def masked(tree: Tree, number: jax.Array) -> tuple[Tree, Any]:
            return step(tree, is_uniform or is_taken(number, tree))

        return jax.lax.scan(masked, tree, jnp.arange(length))


_without_axis = jax.jit(lambda tree: take(tree, 0), donate_argnums=0)
_with_axis = jax.jit(lambda tree: take(tree, None), donate_argnums=0)
