"""The one process that owns the population: it hands out jobs, and records what comes back."""

from pathlib import Path

from darlei import run_files
from darlei.config import to_gin
from darlei.evolution import Birth, Individual, champion
from darlei.learning.job import OK, Result
from darlei.morphology.importing import read_body
from darlei.settings import Experiment
from darlei.training.records import Recorder
from darlei.training.schedule import Schedule
from darlei.training.settling import on_this_machine
from darlei.training.workers import LocalWorkers, open_workers
from lerl.experiment import stopping
from lerl.experiment.errors import RunError
from lerl.experiment.progress import Progress
from lerl.experiment.run_directory import RunDirectory, refuse_occupied

_WRITES = (run_files.INDIVIDUALS, run_files.BODIES, run_files.LOG)
_LIBRARIES = ("jax", "jaxlib", "flax", "optax", "brax", "mujoco", "mujoco-mjx", "numpy")
_POLL_SECONDS = 0.2


def train(experiment: Experiment, base_dir: str | Path) -> list[Individual]:
    """Evolves a population in `base_dir`, and returns it in the order of finishing.

    Workers are spawned, so a script must call this under `if __name__ == "__main__":`.
    """
    refuse_occupied(base_dir, _WRITES)
    imported = [read_body(file) for file in experiment.founders.files]
    experiment, device = on_this_machine(experiment)
    settings, backend = experiment.tournament, experiment.physics.backend
    schedule = Schedule(experiment, imported)
    run = RunDirectory.create(
        base_dir,
        system=run_files.SYSTEM,
        seed=experiment.run.seed,
        config=to_gin(experiment),
        device=device,
        libraries=_LIBRARIES,
        writes=_WRITES,
        backend=backend,
        num_lifetimes=settings.num_lifetimes,
        fitness=experiment.lifetime.fitness,
    )
    steps_each = experiment.lifetime.steps_taken
    num_workers = min(experiment.workers.count, settings.num_lifetimes)
    with (
        run.recording_status(),
        open_workers(experiment.workers, num_workers) as workers,
        Recorder(run.path) as recorder,
        Progress(settings.num_lifetimes * steps_each, run.path / run_files.LOG) as progress,
    ):
        progress.say(
            f"Lifetimes: {settings.num_lifetimes:,} of {steps_each:,} steps. "
            f"Workers: {num_workers}. Physics: {backend} on {device}."
        )
        return _evolve(experiment, schedule, workers, run, recorder, progress)


def _evolve(
    experiment: Experiment,
    schedule: Schedule,
    workers: LocalWorkers,
    run: RunDirectory,
    recorder: Recorder,
    progress: Progress,
) -> list[Individual]:
    settings = experiment.tournament
    births: list[Birth] = []
    population: list[Individual] = []
    while len(population) < settings.num_lifetimes:
        stopping.stop_if_asked()
        while workers.has_room and (birth := schedule.birth(len(births), population)):
            births.append(birth)
            job = schedule.job(birth)
            recorder.started(job)
            workers.submit(job)
        for job, result in workers.collect(_POLL_SECONDS):
            birth = births[job.id]
            recorder.finished(birth, result, place=len(population))
            population.append(Individual(birth, result.measures.fitness))
            progress.say(f"[{len(population)}/{settings.num_lifetimes}] {_news(birth, result)}")
            if best := champion(population):
                run.update(champion=best.birth.id)
            elif len(population) == settings.population_size:
                raise RunError(f"Every founder's lifetime failed. The last: {result.status}")
        progress.update(len(population) * experiment.lifetime.steps_taken + workers.steps_under_way)
    return population


def _news(birth: Birth, result: Result) -> str:
    origin = "a founder" if birth.parent is None else f"{birth.mutation} of {birth.parent}"
    if result.status != OK:
        return f"Body {birth.id}, {origin}, failed: {result.status}"
    measures = result.measures
    return (
        f"Body {birth.id}, {origin}: fitness {measures.fitness:.4g}, {measures.speed:.2f} m/s "
        f"for {measures.episode_length:.0f} steps ({result.seconds:.0f} s)"
    )
