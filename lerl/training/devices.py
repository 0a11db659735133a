"""Decides how a run uses its devices: the placement of members, and where replays' frames lie."""

import math

import jax

from lerl import cpu
from lerl.algorithms.dopamine import Agent
from lerl.config.setup import Setup
from lerl.envs import HostEnvironment
from lerl.training.placement import PerMember, Placement, Sharded

# The rest of a device's memory is for weights, activations and the libraries' scratch space.
_SHARE_FOR_FRAMES, _RESERVED_BYTES = 0.85, 2e9


def on_accelerator() -> bool:
    return jax.default_backend() != "cpu"


def maps_members_separately(setup: Setup) -> bool:
    """Whether each member runs alone, rather than all under `vmap`.

    With emulators, one member's can step while the device works for another, and no convolution is
    a grouped one. A compiled environment's kernels are too small to fill a device one at a time.
    """
    if (mapping := setup.experiment.runner.member_mapping) != "auto":
        return mapping == "separate"
    if setup.evolution.halvings:
        return True
    if on_accelerator():
        return isinstance(setup.environment, HostEnvironment) and setup.data is None
    return jax.local_device_count() == 1


def choose_placements(setup: Setup) -> list[Placement]:
    """One for all members, or one for each device, which the members then take in turn."""
    options = setup.experiment.runner.compiler_options
    if not maps_members_separately(setup):
        return [Sharded(options)]
    options |= cpu.training_options(large_batch=not isinstance(setup.algorithm, Agent))
    devices = jax.local_devices()
    return [PerMember(options, device if len(devices) > 1 else None) for device in devices]


def raw_frame_bytes(setup: Setup) -> int:
    """Of one member's replay, if its environment runs on the host. Otherwise 0."""
    agent, spec = setup.algorithm, setup.spec
    if not (isinstance(agent, Agent) and isinstance(setup.environment, HostEnvironment)):
        return 0
    frame = math.prod(spec.frame_shape) * spec.frame_dtype.itemsize
    return 0 if setup.data else agent.buffer.num_frames * frame


def mirrors_frames(setup: Setup) -> bool:
    """Whether the frames that the host holds compressed also lie raw on the devices."""
    choice, each = setup.experiment.runner.replay_frames, raw_frame_bytes(setup)
    if choice != "auto" or not each or not on_accelerator():
        return choice == "device" and each > 0
    devices = jax.local_devices()
    memory = min((device.memory_stats() or {}).get("bytes_limit", 0) for device in devices)
    members = math.ceil(setup.evolution.population_size / len(devices))
    return members * each <= _SHARE_FOR_FRAMES * memory - _RESERVED_BYTES


def describe_devices(setup: Setup) -> list[str]:
    """Sentences for the log, where an accelerator left something to choose."""
    if not on_accelerator():
        return []
    mapping = "separately" if maps_members_separately(setup) else "together, under vmap"
    sentences = [f"The members run {mapping}."]
    if size := raw_frame_bytes(setup) * setup.evolution.population_size:
        place = "on the device" if mirrors_frames(setup) else "compressed on the host"
        sentences.append(f"The replays' frames, {size / 1e9:.1f} GB when raw, lie {place}.")
    return sentences
