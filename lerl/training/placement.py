"""Places members on the machine, each alone or all under `vmap`, and decides where frames lie."""

import abc
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from lerl import cpu
from lerl.common.machine import available_cores
from lerl.population import take
from lerl.training.setup import Setup

Tree = TypeVar("Tree")
Function = Callable[..., Any]
# The rest of a device's memory is for weights, activations and the libraries' scratch space.
_SHARE_FOR_FRAMES, _RESERVED_BYTES = 0.85, 2e9
# Compression saves nothing on a frame of so few numbers, and too little on such a replay.
_SMALL_FRAME, _SMALL_REPLAY_BYTES = 64, 32 << 20


class Placement(abc.ABC):
    """Arrays come and go with a leading member axis. Once placed, they may lack it."""

    @abc.abstractmethod
    def place(self, tree: Tree) -> Tree:
        """Puts arrays on the devices, and uses them up. Rows that it adds hold zeros."""

    @abc.abstractmethod
    def fetch(self, tree: Tree, members: int) -> Tree:
        """Brings placed arrays to the host, with a row for each of the `members`."""

    def release(self, tree: Tree) -> Tree:
        """Gives placed arrays a member axis. They stay on the devices, perhaps with added rows."""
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


def on_accelerator() -> bool:
    return jax.default_backend() != "cpu"


def maps_members_separately(setup: Setup) -> bool:
    """Tells whether each member runs alone, rather than all under `vmap`.

    One member's kernels are too small to fill a device, so there the members share theirs. The
    exception is an algorithm that learns from large rollouts of emulators. Then one member's can
    step while the device works for another, and no convolution is a grouped one.
    """
    if (mapping := setup.experiment.runner.member_mapping) != "auto":
        return mapping == "separate"
    if setup.evolution.halvings:
        return True
    if on_accelerator():
        return setup.source is not None and not setup.algorithm.has_replay
    return jax.local_device_count() == 1


def choose_placements(setup: Setup) -> list[Placement]:
    """Returns one placement for all members, or one for each device, which they take in turn."""
    options = setup.experiment.runner.compiler_options
    if not maps_members_separately(setup):
        return [Sharded(options)]
    options |= cpu.training_options(setup.algorithm.has_large_batches)
    devices = jax.local_devices()
    return [PerMember(options, device if len(devices) > 1 else None) for device in devices]


def cores_per_member(setup: Setup) -> int:
    """Returns the cores that one member's emulators may use."""
    evolution = setup.evolution  # After the last halving, one member has them all.
    return -(-available_cores() // (1 if evolution.halvings else evolution.population_size))


def raw_frame_bytes(setup: Setup) -> int:
    """Returns the size of one member's frames, if they come from the host and are large. Else 0."""
    if not (setup.algorithm.has_replay and setup.source) or setup.data:
        return 0
    frame = math.prod(setup.spec.frame_shape)
    replay = setup.algorithm.buffer.num_frames * frame * setup.spec.frame_dtype.itemsize
    return 0 if frame <= _SMALL_FRAME or replay <= _SMALL_REPLAY_BYTES else replay


def compresses_frames(setup: Setup) -> bool:
    """Tells whether the replays' frames lie compressed on the host, and not raw on the devices."""
    choice, each = setup.experiment.runner.replay_frames, raw_frame_bytes(setup)
    if choice != "auto":
        return choice == "host" and setup.algorithm.has_replay and setup.source is not None
    if not (each and on_accelerator()):
        return each > 0
    devices = jax.local_devices()
    memory = min((device.memory_stats() or {}).get("bytes_limit", 0) for device in devices)
    members = math.ceil(setup.evolution.population_size / len(devices))
    return members * each > _SHARE_FOR_FRAMES * memory - _RESERVED_BYTES


def describe_devices(setup: Setup) -> list[str]:
    """Returns sentences for the log, where an accelerator left something to choose."""
    if not on_accelerator():
        return []
    mapping = "separately" if maps_members_separately(setup) else "together, under vmap"
    sentences = [f"The members run {mapping}."]
    if size := raw_frame_bytes(setup) * setup.evolution.population_size:
        place = "compressed on the host" if compresses_frames(setup) else "on the device"
        sentences.append(f"The replays' frames, {size / 1e9:.1f} GB when raw, lie {place}.")
    return sentences
