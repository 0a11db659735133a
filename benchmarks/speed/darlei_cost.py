"""What a DARLEI run costs beside its learning, and how that grows."""

import time
from functools import partial
from unittest import mock

from benchmarks.speed.comparison import Comparison, Figures, Ratio, Side
from benchmarks.speed.meters import peak_megabytes

BODIES = 600  # In the paper's run.


def whole_run(lifetimes: int) -> Figures:
    """Real lifetimes of one small update each, so that all else shows."""
    import psutil

    import darlei
    from darlei.training import coordinator, recorder

    bindings = [
        "Tournament.population_size = 20",
        "Tournament.tournaments_per_generation = 10",
        f"Tournament.num_generations = {(lifetimes - 20) // 10}",
        "Lifetime.num_steps = 512",
        "Lifetime.num_envs = 16",
        "Task.episode_steps = 32",
        "Workers.count = 1",
    ]
    experiment = darlei.from_gin(["gin_configs/darlei/common/small.gin"], bindings)
    finished, marks = recorder.Recorder.finished, []

    def noted(*arguments, **keywords):
        line = finished(*arguments, **keywords)
        worker = max(child.memory_info().rss for child in psutil.Process().children(True))
        marks.append((time.monotonic(), time.process_time(), worker / 1e6))
        return line

    with mock.patch.object(recorder.Recorder, "finished", noted):
        coordinator.train(experiment, "run")
    # By the tenth lifetime everything has been compiled.
    (start, busy_before, _), (end, busy, worker), counted = marks[9], marks[-1], len(marks) - 10
    darlei.write_report("run")
    return {
        "ms a lifetime": 1000 * (end - start) / counted,
        "coordinator's ms a lifetime": 1000 * (busy - busy_before) / counted,
        "seconds for the report": time.monotonic() - end,
        "coordinator's peak MB": peak_megabytes(),
        "worker's MB at the end": worker,
    }


def compilations() -> Figures:
    """The programs that MJX needs for the bodies of one run at the paper's P and T.

    Breeding and models are real. Fitness is drawn: half is the parent's, and the rest is luck.
    """
    import jax
    import numpy as np

    import darlei
    from darlei.evolution import Individual
    from darlei.morphology.anatomy import express
    from darlei.physics.mjx_backend import MjxBackend
    from darlei.physics.world import world_spec
    from darlei.training.agenda import Breeder

    breeder, random, population = Breeder(darlei.Experiment()), np.random.default_rng(0), []
    for id in range(BODIES):
        birth = breeder.birth(id, population)
        inherited = 0 if birth.parent is None else population[birth.parent].fitness / 2
        population.append(Individual(birth, inherited + random.normal()))
    bodies, traces = {one.birth.genotype for one in population}, []
    traced = jax.jit(lambda backend: traces.append(1))
    for body in bodies:
        traced.trace(MjxBackend.of(world_spec(body), substeps=2))

    def joints(part):
        return part.parent and part.parent.index, *(joint.axis for joint in part.limb.joints)

    return {
        "distinct bodies": len(bodies),
        "distinct trees of joints": len({tuple(map(joints, express(body))) for body in bodies}),
        "compilations": len(traces),
    }


COMPARISONS = [
    Comparison(
        "darlei_growth",
        "600 lifetimes beside 60",
        {str(count): Side(partial(whole_run, count)) for count in (600, 60)},
        [
            Ratio("ms a lifetime", "600", "60"),
            Ratio("seconds for the report", "600", "60", at_most=10),
            Ratio("coordinator's peak MB", "600", "60", at_most=10),
            Ratio("worker's MB at the end", "600", "60", at_most=1.1),
        ],
        repeats=1,
    ),
    Comparison(
        "darlei_compilations",
        "How often MJX compiles in a run of 600 bodies",
        {"mjx": Side(compilations)},
        [],
        repeats=1,
    ),
]
