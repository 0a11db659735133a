import dataclasses

import numpy as np
import pytest

from darlei.config import from_gin, to_gin
from darlei.evolution import Birth, Individual
from darlei.evolution.population import fittest
from darlei.learning.job import Job, Measures, Result
from darlei.settings import Experiment, Run, Tournament
from darlei.tasks.building import model_xml
from darlei.training.agenda import Breeder
from darlei.training.recorder import Recorder
from lerl.common.runs.directory import RunDirectory
from tests.darlei.quick import DEMO, SHAPES


def create_run(path, experiment):
    return RunDirectory.create(
        path,
        system="darlei",
        seed=experiment.run.seed,
        config=to_gin(experiment),
        device="cpu",
        libraries=(),
        num_lifetimes=experiment.tournament.num_lifetimes,
    )


def result_with(fitness, failure="out of luck"):
    if fitness is None:
        return Result(failure, 1.0)
    row = {"step_reward": fitness / 1000, "episodes": 1, "episode_length": abs(fitness)}
    curve = [{"steps": steps} | row for steps in (100, 200)]
    measures = Measures(fitness, fitness, 1.0, 1.0, 0.5, 700.0, 0.0, 1)
    return Result("ok", 1.0, 200, 2, measures, {"progress": fitness}, curve)


@pytest.fixture(scope="session")
def made_up_run():
    def write(path, lifetimes, tournament, failures=None, walk=None):
        """Real breeding and real records, around results that are drawn at random."""
        experiment, failures = Experiment(tournament=tournament), failures or {}
        create_run(path, experiment)
        breeder, rng, population = Breeder(experiment), np.random.default_rng(0), []
        with Recorder(path) as recorder, pytest.MonkeyPatch.context() as patch:
            patch.setattr("darlei.training.recorder.model_xml", lambda *_: "")
            for id in range(lifetimes):
                birth = breeder.birth(id, population)
                fitness = None if id in failures else rng.uniform(0, 1000) + 100 * birth.generation
                result = dataclasses.replace(result_with(fitness, failures.get(id)), walk=walk)
                recorder.started(breeder.job(birth, population, None))
                recorder.finished(birth, result, id)
                population.append(Individual(birth, fitness))
        if population:  # A report reads no other body's model.
            best = fittest(population)
            xml = model_xml(best.genotype, experiment.lifetime_config)
            (path / f"bodies/{best.id}.xml").write_text(xml)
        return population

    return write


@pytest.fixture(scope="session")
def dictated_run(pogo):
    def write(path, records, seed=0, **settings):
        """A finished run. Each record is (fitness, parent, mutation, body), or the first few."""
        settings = {
            "tournament": Tournament(
                population_size=2, tournaments_per_generation=2, num_generations=2, size=2
            )
        } | settings
        experiment = Experiment(run=Run(seed), **settings)
        run = create_run(path, experiment)
        with Recorder(path) as recorder:
            for id, record in enumerate(records):
                fitness, parent, mutation, body = (
                    *record,
                    *(None, "gear", pogo)[len(record) - 1 :],
                )
                origin = () if parent is None else (parent, 1, mutation)
                recorder.started(Job(id, id, body, experiment.lifetime_config))
                recorder.finished(Birth(id, body, *origin), result_with(fitness), id)
        run.update(status="finished", num_lifetimes=len(records))
        return path

    return write


@pytest.fixture(scope="session")
def lived_run(tmp_path_factory, quadruped, pogo):
    """Two real lifetimes and a failed one, recorded as training records them."""
    from darlei.learning.lifetime import train_lifetime

    path = tmp_path_factory.mktemp("lived")
    small = from_gin([DEMO], [*SHAPES, "Lifetime.num_steps=1e3"]).lifetime_config
    create_run(
        path,
        Experiment(
            **vars(small),
            tournament=Tournament(population_size=3, num_generations=0, playoff_episodes=0),
        ),
    )
    with Recorder(path) as recorder:
        for id, body in enumerate((pogo, quadruped, pogo)):
            job = Job(id, id, body, small)
            recorder.started(job)
            recorder.finished(
                Birth(id, body), train_lifetime(job) if id < 2 else result_with(None), id
            )
    return path
