"""A stored run's algorithm and weights, set up again to play."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from lerl.common.errors import InputError
from lerl.common.runs.directory import RunDirectory
from lerl.common.runs.stored_gin import stored_config_in_force, stored_gin_files
from lerl.config import load_gin, with_parsed_gin
from lerl.config.stored_choices import with_stored_choices
from lerl.config.table import VOCABULARY
from lerl.envs.opening import closing_environments
from lerl.settings import Experiment
from lerl.training.setup import Setup, set_up


@contextlib.contextmanager
def stored_setup(run: RunDirectory, experiment: Experiment | None) -> Iterator[Setup]:
    """With the run's Gin in force for the block. `experiment` stands in for its `config.gin`."""
    experiment = experiment and with_parsed_gin(with_stored_choices(experiment, run.path))
    with (
        stored_config_in_force(run, VOCABULARY, keeps_parsed=bool(experiment)),
        closing_environments(),
    ):
        experiment = experiment or _stored_experiment(run.path)
        yield set_up(experiment, for_training=False)


def _stored_experiment(folder: Path) -> Experiment:
    try:
        return load_gin(stored_gin_files(folder / "config.gin")).experiment
    except InputError as error:
        raise InputError(
            f"{error} Run this where the run's own parts can be imported, or from Python as "
            "lerl.evaluate(run, experiment=...). load_policy and load_weights take that too."
        ) from None
