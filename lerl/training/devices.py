"""Decides how a run uses its devices: the placement of members, and where replays' frames lie."""

import math

import jax

from lerl import cpu
from lerl.common.machine import available_cores
from lerl.config.setup import Setup
from lerl.training.placement import PerMember, Placement, Sharded

# The rest of a device's memory is for weights, activations and the libraries' scratch space.
_SHARE_FOR_FRAMES, _RESERVED_BYTES = 0.85, 2e9
# Compression saves nothing on such a frame, and too little to matter on such a replay.
_SMALL_FRAME_BYTES, _SMALL_REPLAY_BYTES = 64, 32 << 20


def on_accelerator() -> bool:
    return jax.default_backend() != "cpu"


def maps_members_separately(setup: Setup) -> bool:
    """Whether each member runs alone, rather than all under `vmap`.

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
    """One for all members, or one for each device, which the members then take in turn."""
    options = setup.experiment.runner.compiler_options
    if not maps_members_separately(setup):
        return [Sharded(options)]
    options |= cpu.training_options(large_batch=not setup.algorithm.has_replay)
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
    frame = math.prod(setup.spec.frame_shape) * setup.spec.frame_dtype.itemsize
    replay = setup.algorithm.buffer.num_frames * frame
    return 0 if frame <= _SMALL_FRAME_BYTES or replay <= _SMALL_REPLAY_BYTES else replay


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
    """Sentences for the log, where an accelerator left something to choose."""
    if not on_accelerator():
        return []
    mapping = "separately" if maps_members_separately(setup) else "together, under vmap"
    sentences = [f"The members run {mapping}."]
    if size := raw_frame_bytes(setup) * setup.evolution.population_size:
        place = "compressed on the host" if compresses_frames(setup) else "on the device"
        sentences.append(f"The replays' frames, {size / 1e9:.1f} GB when raw, lie {place}.")
    return sentences
