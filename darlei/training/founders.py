"""Reads the bodies that a run is given: a user's robot, or UNIMALs from files."""

from pathlib import Path

import numpy as np

from darlei import run_files
from darlei.morphology import grow_founders
from darlei.morphology.importing import is_genotype_text, read_founder
from darlei.morphology.robot import Robot
from darlei.morphology.robot_file import read_robot, robot_path
from darlei.morphology.spaces import AnyGenotype
from darlei.records import stored_genotype
from darlei.settings import Design, Experiment
from lerl.common.errors import InputError
from lerl.common.runs.directory import holds_run


def given_founders(experiment: Experiment, folder: Path | None = None) -> list[AnyGenotype]:
    """Returns the unchanged robot, or the bodies of `Founders.files`.

    A run in `folder` that has begun needs those files no longer, but they must not have changed.
    """
    if experiment.design.robot:
        return [_robot(experiment.design, folder)]
    bodies = []
    for id, path in enumerate(experiment.founders.files):
        stored = _stored(folder, id)
        is_gone = not (is_genotype_text(path) or Path(path).exists())
        bodies.append(stored if stored and is_gone else read_founder(path))
        if stored and stored != bodies[-1]:
            raise InputError(
                f"{path} holds another body than when the run in {folder} began. "
                "Put the file back, or choose another --base_dir."
            )
    return bodies


def typical_body(experiment: Experiment, folder: Path | None = None) -> AnyGenotype:
    """Returns a body of the run's design space, on which its settings can be tried."""
    if experiment.design.robot:
        return _robot(experiment.design, folder)
    return grow_founders(1, np.random.default_rng(0))[0]


def _robot(design: Design, folder: Path | None) -> Robot:
    assert design.robot
    stored = _stored(folder, 0)
    stored = stored.unchanged if isinstance(stored, Robot) else None
    if stored and not robot_path(design.robot).exists():
        return stored
    robot = read_robot(design.robot, design.parameters, symmetric=design.symmetric)
    if stored and stored.mjcf != robot.mjcf:
        raise InputError(
            f"{design.robot} holds another robot than when the run in {folder} began. To go on "
            "with the run's own, put the file back or move it away. Or choose another --base_dir."
        )
    return robot


def _stored(folder: Path | None, id: int) -> AnyGenotype | None:
    if folder and holds_run(folder) and run_files.body_files(folder, id).job.exists():
        return stored_genotype(folder, id)
    return None
