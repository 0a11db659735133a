"""Runs that need all of the time for themselves, and so are made only when they are named."""

import time
from functools import partial

from benchmarks.gpu.checks import lifetime_bindings, needs_of
from benchmarks.gpu.rates import PAPERS_RATE
from benchmarks.speed.comparison import Comparison, Figures, Ratio, Side
from benchmarks.speed.lerl_rates import RATE


def founders(count: int, bindings: list[str]) -> Figures:
    """Trains that many founders with `paper_gpu.gin`. The time includes their compilation."""
    import darlei

    alone = [f"Tournament.population_size = {count}", "Tournament.size = 1"]
    alone += ["Tournament.tournaments_per_generation = 1", "Tournament.num_generations = 0"]
    experiment = darlei.from_gin("gin_configs/darlei/paper_gpu.gin", [*bindings, *alone])
    lines, started = [], time.monotonic()

    def note(line: dict) -> None:
        lines.append(line | {"at": time.monotonic() - started})

    darlei.run_experiment(experiment, "run", callbacks=[note])
    assert all(line["status"] == "ok" for line in lines), [line["status"] for line in lines]
    seconds = lines[-1]["at"]
    return {
        RATE: count * experiment.lifetime.steps_taken / seconds,
        "hours for 600 bodies": 600 / count * seconds / 3600,
        "blow-ups": sum(line["blow_ups"] for line in lines),
        "best speed": max(line["speed"] for line in lines),
    }


def whole_runs(is_small: bool) -> list[Comparison]:
    bindings = lifetime_bindings("mjx", is_small) if is_small else ["Physics.backend = 'mjx'"]
    # Six end within nine minutes at a third of the paper's rate.
    side = Side(partial(founders, 1 if is_small else 6, bindings), needs=needs_of("mjx"))
    return [
        Comparison(
            "whole_darlei",
            "Whole lifetimes of paper_gpu.gin, with their compilation",
            {"mjx": side},
            [Ratio(RATE, "mjx", at_least=PAPERS_RATE)],
        )
    ]
