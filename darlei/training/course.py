"""What conducting a run needs to know of DARLEI."""

import dataclasses
from pathlib import Path

from darlei import run_files
from darlei.config import reread, to_gin
from darlei.settings import Experiment
from darlei.training.needs import needs_of
from darlei.training.settling import on_this_machine
from lerl.experiment import files
from lerl.experiment.conducting import Course
from lerl.experiment.run_directory import RunDirectory, holds_run

_LIBRARIES = (
    "jax",
    "jaxlib",
    "flax",
    "optax",
    "brax",
    "mujoco",
    "mujoco-mjx",
    "warp-lang",
    "numpy",
)


def settled(experiment: Experiment, folder: Path) -> tuple[Experiment, Course]:
    """The experiment as it will be run in `folder`, where `auto` stays what it first chose."""
    if experiment.physics.backend == "auto" and holds_run(folder):
        chosen = RunDirectory.open(folder, run_files.SYSTEM).describe().get("backend", "auto")
        physics = dataclasses.replace(experiment.physics, backend=chosen)
        experiment = dataclasses.replace(experiment, physics=physics)
    experiment, device = on_this_machine(experiment)
    lifetimes, lines = experiment.tournament.num_lifetimes, folder / run_files.INDIVIDUALS
    return experiment, Course(
        folder=folder,
        system=run_files.SYSTEM,
        seed=experiment.run.seed,
        config=to_gin(experiment),
        device=device,
        libraries=_LIBRARIES,
        details={
            "backend": experiment.physics.backend,
            "num_lifetimes": lifetimes,
        },
        writes=(run_files.INDIVIDUALS, run_files.BODIES, run_files.LOG),
        needs=needs_of(experiment, device),
        length="Tournament.num_generations",
        free=("Workers.",),
        reread=reread,
        is_complete=lambda _: (
            len(files.read_json_lines(lines)) == lifetimes and not files.torn_bytes(lines)
        ),
    )
