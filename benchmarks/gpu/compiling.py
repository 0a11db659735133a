"""Compiles each system's hot program for an H100, on a machine that need not have a GPU.

It prints each one's peak memory, and fails on a copy of the replay, a large copy in a loop, a call
of the host other than the environment's, or more memory than the card has. It needs the `cuda13`
extra, or just these, beside the same version of JAX:

    pip install --no-deps jax-cuda13-plugin jax-cuda13-pjrt nvidia-cuda-nvcc nvidia-nvvm
"""

import argparse
import os
import sys
import time
from pathlib import Path

from benchmarks.studies.study import read_rows
from lerl.common import files

TABLE = Path(__file__).parents[1] / "results/gpu_compiled.csv"


def main() -> int:
    os.environ.update(JAX_PLATFORMS="cpu", JAX_SKIP_CUDA_CONSTRAINTS_CHECK="1")
    from benchmarks.gpu import h100
    from benchmarks.gpu.programs import PROGRAMS

    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", help=f"how they begin, of: {'; '.join(PROGRAMS)}")
    parser.add_argument("--table", type=Path, default=TABLE)
    flags = parser.parse_args()
    chosen = [name for name in PROGRAMS if name.startswith(tuple(flags.names) or "")]
    if not chosen:
        parser.error("No program's name begins so.")
    try:
        device = h100.device()
    except (NotImplementedError, RuntimeError) as error:
        parser.error(f"JAX has no compiler for CUDA here ({error}). --help says what to install.")

    rows, status = {row["program"]: row for row in read_rows(flags.table)}, 0
    for name in chosen:
        started = time.process_time()
        program = PROGRAMS[name](device)
        reading = h100.read(program.lowered.compile(), program.replay, program.stack_bytes)
        peak = program.copies * (reading.held_bytes + reading.scratch_bytes)
        faults = h100.faults(reading, peak, program.host_calls)
        rows[name] = {
            "program": name,
            "copies": program.copies,
            "peak_gigabytes": round(peak / 1e9, 2),
            **reading._asdict(),
            "cpu_seconds": round(time.process_time() - started),
            "faults": "; ".join(faults),
        }
        files.write_csv(flags.table, [rows[known] for known in PROGRAMS if known in rows])
        print(f"{name:40}{peak / 1e9:6.2f} GB  {'; '.join(faults) or 'ok'}", flush=True)
        status |= bool(faults)
    return status


if __name__ == "__main__":
    sys.exit(main())
