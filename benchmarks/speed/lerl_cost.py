"""What a LERL run costs beside its learning, and how that grows."""

import subprocess
import sys
import time
from functools import partial
from unittest import mock

from benchmarks.speed.comparison import Comparison, Figures, Ratio, Side
from benchmarks.speed.meters import peak_megabytes

PAPER_GAMES = ("Asterix", "Assault", "ChopperCommand", "KungFuMaster")
OVERHEAD = "% for evolution, logs and report"


def whole_run(gin_file: str, *bindings: str) -> Figures:
    """A shipped file, from the first import to the report."""
    started = time.monotonic()
    import lerl
    from lerl.records import Run
    from lerl.training.iteration import Trainer

    iterate, spans = Trainer.iterate, []

    def timed(*arguments: object) -> object:
        before = time.monotonic(), time.process_time()
        result = iterate(*arguments)
        spans.append((before[0], time.monotonic(), time.process_time() - before[1]))
        return result

    with mock.patch.object(Trainer, "iterate", timed):
        lerl.run_gin("run", [f"gin_configs/lerl/{gin_file}"], bindings)
    ended = time.monotonic()
    starts, ends, busy = zip(*spans, strict=True)
    between, report = sum(starts[1:]) - sum(ends[:-1]), ended - ends[-1]
    # The first iteration compiles.
    playing = sum(ends[1:]) - sum(starts[1:])
    return {
        "seconds": ended - started,
        "seconds between iterations": between,
        "seconds for the report": report,
        OVERHEAD: 100 * (between + report) / (ended - started),
        "steps a second": Run.read("run").metrics["steps"][1:].sum() / playing,
        "busy cores": sum(busy[1:]) / playing,
        "peak MB": peak_megabytes(),
    }


def replay_size(game: str, frames: int = 3_000) -> Figures:
    """Frames of random play go through the real store. A full replay is worked out from them."""
    import jax
    import numpy as np

    import lerl
    from lerl.replay import ReplayBuffer
    from lerl.replay.frames import CompressedFrames

    environment, random = lerl.create_atari_environment(game), np.random.default_rng(0)
    spec, frame = environment.spec, environment.reset(0)
    store = CompressedFrames(1, frames, spec.frame_shape, spec.frame_dtype)
    for slot in range(frames):
        store.put(0, np.array([slot]), frame[None])
        environment.send(int(random.integers(spec.num_actions)))
        outcome = environment.receive()
        frame = environment.reset() if outcome.terminated else outcome.frame
    places = [table.nbytes for table in vars(store).values() if isinstance(table, np.ndarray)]
    stored = (store.sizes(0).sum() + sum(places)) / frames
    capacity = lerl.Replay().max_capacity
    index = jax.eval_shape(ReplayBuffer(capacity, 4, 3, 0.99, prioritised=True).empty)
    index_bytes = sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(index))
    return {
        "share of the raw size": stored / frame.nbytes,
        "GB for seven full replays": 7 * (capacity * stored + index_bytes) / 1e9,
    }


def command_time(*arguments: str) -> Figures:
    started = time.monotonic()
    subprocess.run([sys.executable, "-m", *arguments], check=True)
    return {"seconds": time.monotonic() - started}


def _cartpole(members: int, iterations: int) -> Side:
    shares = {"elite": 2, "general": 2, "mutants": 1, "crossovers": 2}
    counts = [f"Evolution.num_{role} = {n * members // 7}" for role, n in shares.items()]
    length = f"Runner.num_iterations = {iterations}"
    return Side(partial(whole_run, "dqn_cartpole.gin", length, *counts))


_COMMANDS = ("lerl --help", "lerl configs", "lerl.train --help")

COMPARISONS = [
    Comparison(
        "lerl_cost_growth",
        "Ten times the members or the iterations of dqn_cartpole.gin",
        {
            "7 × 20": _cartpole(7, 20),
            "70 × 20": _cartpole(70, 20),
            "7 × 200": _cartpole(7, 200),
        },
        [
            *(
                Ratio(figure, larger, "7 × 20", at_most=10)
                for larger in ("70 × 20", "7 × 200")
                for figure in ("seconds", "peak MB")
            ),
            Ratio("steps a second", "70 × 20", "7 × 20"),
            Ratio("steps a second", "7 × 200", "7 × 20"),
            Ratio(OVERHEAD, "7 × 200", at_most=5),
        ],
        repeats=1,
    ),
    Comparison(
        "lerl_cost_overhead",
        "Evolution, logs and report in a run of rainbow_minatar.gin",
        {"lerl": Side(partial(whole_run, "rainbow_minatar.gin"))},
        [Ratio(OVERHEAD, "lerl", at_most=5)],
        repeats=1,
    ),
    Comparison(
        "lerl_cost_replay",
        "The size of an Atari replay",
        {game: Side(partial(replay_size, game)) for game in PAPER_GAMES},
        [
            *(Ratio("share of the raw size", game, at_most=0.2) for game in PAPER_GAMES),
            *(Ratio("GB for seven full replays", game, at_most=10) for game in PAPER_GAMES),
        ],
        repeats=1,
    ),
    Comparison(
        "lerl_cost_commands",
        "Commands that must answer at once",
        {command: Side(partial(command_time, *command.split())) for command in _COMMANDS},
        [Ratio("seconds", command, at_most=1) for command in _COMMANDS],
    ),
]
