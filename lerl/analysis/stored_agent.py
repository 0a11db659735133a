"""A stored run's algorithm and weights, set up again to play."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import jax
import numpy as np

from lerl.common.errors import InputError
from lerl.common.runs.directory import RunDirectory
from lerl.common.runs.stored_gin import stored_config_in_force, stored_gin_files
from lerl.config import load_gin, with_parsed_gin
from lerl.config.setup import Setup, set_up
from lerl.config.table import VOCABULARY
from lerl.envs.adapt import closing_environments
from lerl.population import Params
from lerl.records import weights_by_name
from lerl.settings import Experiment


@contextlib.contextmanager
def stored_setup(run: RunDirectory, experiment: Experiment | None) -> Iterator[Setup]:
    """With the run's Gin in force for the block. `experiment` stands in for its `config.gin`."""
    experiment = experiment and with_parsed_gin(experiment)
    with (
        stored_config_in_force(run, VOCABULARY, keeps_parsed=bool(experiment)),
        closing_environments(),
    ):
        experiment = experiment or _stored_experiment(run.path)
        yield set_up(experiment, for_training=False)


def fitted_weights(setup: Setup, weights: Params, folder: Path) -> Params:
    """The `weights` in the network's own structure, whose keys may hold a slash."""
    shapes = setup.algorithm.weight_shapes()
    expected, stored = weights_by_name(shapes), weights_by_name(weights)
    if jax.tree.map(np.shape, expected) != jax.tree.map(np.shape, stored):
        raise InputError(f"The weights in {folder} do not fit the network that its settings name.")
    return jax.tree.unflatten(jax.tree.structure(shapes), [stored[name] for name in expected])


def _stored_experiment(folder: Path) -> Experiment:
    try:
        return load_gin(stored_gin_files(folder / "config.gin")).experiment
    except InputError as error:
        raise InputError(
            f"{error} Run this where the run's own parts can be imported, or from Python as "
            "lerl.evaluate(run, experiment=...). lerl.load_policy takes that argument too."
        ) from None
