"""Has XLA compile for an H100 that is only described, and reads the optimised program."""

import math
import re
from typing import Any, NamedTuple

import jax
from jax.experimental import topologies

# JAX takes three quarters of the card's 80 GiB.
USABLE_BYTES = 0.75 * 80 * 2**30
_DESCRIPTION = f"""
platform_name: "CUDA"
device_description_str: "NVIDIA H100 80GB HBM3"
dnn_version_info {{ major: 9 minor: 12 }}
gpu_device_info {{
  cuda_compute_capability {{ major: 9 minor: 0 }}
  core_count: 132  fpus_per_core: 128  clock_rate_ghz: 1.98
  device_memory_size: {80 * 2**30}  memory_bandwidth: 3350000000000  l2_cache_size: {50 * 2**20}
  threads_per_warp: 32  threads_per_block_limit: 1024  threads_per_core_limit: 2048
  registers_per_core_limit: 65536  registers_per_block_limit: 65536
  shared_memory_per_block: {48 * 1024}  shared_memory_per_block_optin: {227 * 1024}
  shared_memory_per_core: {228 * 1024}
  block_dim_limit_x: {2**31 - 1}  block_dim_limit_y: 65535  block_dim_limit_z: 65535
}}
"""
_INSTRUCTION = re.compile(r"= \w+\[([\d,]+)\]\S* (?:copy|transpose|select|pad|concatenate)\(")
_COMPUTATION = re.compile(r"(?ms)^(?:ENTRY )?%?([\w.-]+) \([^\n]*\{$(.*?)^\}")
_COPY = re.compile(r"= \(?[a-z]+(\d*)\[([\d,]+)\][^=]* copy(?:-start)?\(")
LARGE_BYTES = 1 << 20


class Reading(NamedTuple):
    held_bytes: int  # Arguments and results.
    scratch_bytes: int
    replay_copies: int
    large_copies_in_loops: int
    host_callbacks: int
    grouped_convolutions: int
    bfloat16_operations: int


def device() -> Any:
    described = {"target_config": _DESCRIPTION, "topology": "1x1x1"}
    return topologies.get_topology_desc("h100", "cuda", **described).devices[0]


def read(
    compiled: Any, replay: jax.ShapeDtypeStruct | None = None, stack_bytes: int = 0
) -> Reading:
    """Reads what the optimised program holds and does.

    Args:
        compiled: The program.
        replay: The array of frames, which it may only read and change in place.
        stack_bytes: The size of the observations. A stack of frames cannot shift in place.
    """
    text, memory = compiled.as_text(), compiled.memory_analysis()
    sizes = [math.prod(map(int, shape.split(","))) for shape in _INSTRUCTION.findall(text)]
    results = memory.output_size_in_bytes - memory.alias_size_in_bytes
    copies = 0 if replay is None else sizes.count(replay.size)
    return Reading(
        held_bytes=memory.argument_size_in_bytes + results,
        scratch_bytes=memory.temp_size_in_bytes,
        replay_copies=copies,
        large_copies_in_loops=sum(
            LARGE_BYTES <= size != stack_bytes for size in _copies_in_loops(text)
        ),
        host_callbacks=len(
            re.findall(r'custom_call_target="[^"]*callback|\b(?:in|out)feed\(', text)
        ),
        grouped_convolutions=len(re.findall(r"(?:feature|batch)_group_count=", text)),
        bfloat16_operations=len(
            re.findall(r"(?m)^.*bf16.* (?:dot|custom-call)\(|algorithm=dot_bf16|ALG_DOT_BF16", text)
        ),
    )


def _copies_in_loops(text: str) -> list[int]:
    """Returns the bytes of each copy in a loop's body, or in anything that one calls."""
    computations = dict(_COMPUTATION.findall(text))
    waiting, reached = set(re.findall(r"body=%?([\w.-]+)", text)), set()
    while waiting:
        reached.add(name := waiting.pop())
        waiting |= (computations.keys() & re.findall(r"[\w.-]+", computations[name])) - reached
    return [
        math.prod(map(int, shape.split(","))) * int(bits or 8) // 8
        for name in reached
        for bits, shape in _COPY.findall(computations[name])
    ]


def faults(reading: Reading, peak_bytes: float, host_calls: int = 0) -> list[str]:
    """Names what would slow the program. Its environment may make `host_calls`."""
    found = {
        "it copies the replay": reading.replay_copies,
        "it makes a large copy in a loop": reading.large_copies_in_loops,
        "it calls back to the host": reading.host_callbacks > host_calls,
        "it needs more memory than the card has": peak_bytes > USABLE_BYTES,
    }
    return [fault for fault, is_there in found.items() if is_there]
