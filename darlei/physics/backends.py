"""Chooses and opens a back end by name."""

import contextlib
import importlib.util
from collections.abc import Sequence
from contextlib import AbstractContextManager

import jax
import mujoco

from darlei.physics.interface import Backend
from darlei.physics.mujoco_backend import open_mujoco
from darlei.physics.second_pass import part_size
from darlei.physics.variants import Variants
from darlei.physics.world import substeps
from darlei.settings import BackendName, Physics
from lerl.common.errors import InputError, in_one_line


def choose_backend(name: BackendName, platform: str | None = None) -> BackendName:
    """Returns `name`, unless it cannot run on `platform`, which by default is this machine's.

    `auto` is the back end that suits the platform. A run also weighs its sizes and the cores.
    """
    has_warp, platform = importlib.util.find_spec("warp") is not None, platform or _platform()
    if name == "warp" and not has_warp:
        raise InputError("Physics.backend = 'warp' needs its extra: pip install '.[warp]'.")
    if name == "warp" and platform not in ("cpu", "cuda"):
        raise InputError(f"Physics.backend = 'warp' cannot run on {platform}. Use 'mjx'.")
    if name != "auto":
        return name
    if platform == "cpu":
        return "mujoco"
    return "warp" if has_warp and platform == "cuda" else "mjx"


def open_backend(
    physics: Physics, world: mujoco.MjSpec, worlds: int, threads: int = 1
) -> AbstractContextManager[Backend]:
    """Opens a back end for up to `worlds` of `world`. Fetch every result within the block."""
    return open_variants(physics, [world], worlds, threads)


def open_variants(
    physics: Physics, variants: Sequence[mujoco.MjSpec], worlds: int, threads: int = 1
) -> AbstractContextManager[Backend]:
    """Opens a back end for variants of one world. With several, it must be told `choosing`."""
    name = choose_backend(physics.backend)
    if name == "mujoco":
        return open_mujoco(variants, threads)
    room = worlds if len(variants) == 1 else part_size(worlds)
    try:
        backends = [_on_device(name, physics, world, room) for world in variants]
        return contextlib.nullcontext(backends[0] if len(backends) == 1 else Variants.of(backends))
    except NotImplementedError as error:
        raise InputError(
            f"Physics.backend = {name!r} cannot simulate this task: {in_one_line(error)}. "
            "Use 'mujoco'."
        ) from None


def _on_device(name: BackendName, physics: Physics, world: mujoco.MjSpec, worlds: int) -> Backend:
    if world.option.noslip_iterations:  # Both would ignore it.
        raise NotImplementedError("it has no noslip_iterations")
    steps = substeps(world.compile())
    # These take seconds to import.
    if name == "warp":
        from darlei.physics.warp_backend import WarpBackend

        return WarpBackend.of(world, steps, worlds)
    is_implicit = world.option.integrator == mujoco.mjtIntegrator.mjINT_IMPLICIT
    if is_implicit and physics.model != "implicit":  # Only that model may take RK4 in its place.
        raise NotImplementedError("it has no `implicit` integrator")
    from darlei.physics.mjx_backend import MjxBackend

    return MjxBackend.of(world, steps)


def _platform() -> str:
    """Returns this machine's platform, with `cuda` for NVIDIA's. JAX also calls AMD's `gpu`."""
    is_cuda = "cuda" in jax.devices()[0].client.platform_version.lower()
    return "cuda" if is_cuda else jax.default_backend()
