"""What saving and loading cost with full Atari replays: `python benchmarks/checkpoint_cost.py`.

The population is that of `rainbow_atari.gin`. Its replays repeat a stretch of random play, which
saves the hours of filling them. It takes about 10 GB of memory, and as much in `TMPDIR`.
"""

import itertools
import resource
import tempfile
import time
from pathlib import Path

import numpy as np

from lerl.common.runs.checkpoints import Checkpoints
from lerl.config import load_gin
from lerl.replay.frames import CompressedFrames, pages
from lerl.training.checkpoint import Records, Snapshot, from_arrays, to_arrays
from lerl.training.iteration import Trainer
from lerl.training.setup import Setup, set_up

PLAYED = 1000


def full_store(setup: Setup):
    """A function that gives the arrays of a full frame store, by name."""
    game, spec, chance = setup.environment, setup.spec, np.random.default_rng(0)
    played = CompressedFrames(1, PLAYED, spec.frame_shape, spec.frame_dtype)
    game.reset(0)
    for slot in range(PLAYED):
        game.send(int(chance.integers(spec.num_actions)))
        played.put(0, np.array([slot]), game.receive().frame[None])
    (_, sizes), (_, packed) = played.to_arrays(0)
    repeats = setup.algorithm.buffer.capacity // PLAYED
    sizes, packed = np.tile(sizes, repeats), np.tile(packed, repeats)
    names, lengths = zip(*((name, sizes[slots].sum()) for name, slots in pages(sizes)), strict=True)
    arrays = zip(names, np.split(packed, list(itertools.accumulate(lengths))), strict=False)
    return {"sizes": sizes, **dict(arrays)}.get


def peak_gigabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def main() -> None:
    compressed = ["Runner.replay_frames = 'host'"]
    setup = set_up(load_gin(["gin_configs/lerl/rainbow_atari.gin"], compressed).experiment)
    trainer, read = Trainer(setup), full_store(setup)
    size = setup.evolution.population_size
    replays = trainer.phases.empty_replays(size)
    for index, store in replays.values():
        for row in range(len(index.stored)):
            store.restore(row, read)
    state = trainer.found()

    with tempfile.TemporaryDirectory() as folder:
        checkpoints, before = Checkpoints(Path(folder)), peak_gigabytes()
        wall, cpu = time.monotonic(), time.process_time()
        checkpoints.save(1, to_arrays(Snapshot(state, replays, {}, Records(None, {}, [])), setup))
        wall, cpu = time.monotonic() - wall, time.process_time() - cpu
        written = sum(path.stat().st_size for path in Path(folder).rglob("*")) / 1e9
        print(f"Saved {written:.1f} GB in {wall:.0f} s, of which {cpu:.0f} s on a CPU.")
        print(f"Peak memory: {before:.1f} GB before, and {peak_gigabytes():.1f} GB after.")

        replays.clear()
        wall, cpu = time.monotonic(), time.process_time()
        from_arrays(checkpoints.open(1), trainer, setup)
        wall, cpu = time.monotonic() - wall, time.process_time() - cpu
        print(f"Loaded in {wall:.0f} s, of which {cpu:.0f} s on a CPU.")
        print(f"Peak memory: {peak_gigabytes():.1f} GB.")


if __name__ == "__main__":
    main()
