"""Runs dopamine-rl's own trainer, as the peer of a benchmark.

    python benchmarks/stock_dopamine.py BASE_DIR SEED GIN_FILE [BINDING ...]

Its imports that fail on this JAX are stood in for; its DQN and Rainbow call none of them. No
checkpoint is written. As a command it seeds the game, which must be MinAtar. To run another version
of Dopamine, put it first on PYTHONPATH.
"""

import importlib.util
import sys
from unittest import mock

import numpy as np

BROKEN = (
    "baselines",
    "baselines.common",
    "tensorflow_probability",
    "tensorflow_probability.substrates",
)


def create_runner(base_dir, gin_file, bindings):
    sys.modules.update({name: mock.MagicMock() for name in BROKEN})
    from dopamine.discrete_domains import run_experiment

    run_experiment.load_gin_configs([str(gin_file)], bindings)
    runner = run_experiment.create_runner(base_dir)
    runner._checkpoint_experiment = lambda iteration: None
    return runner


def stand_in_for_tensorflow():
    """Lets Dopamine be imported where TensorFlow is absent. It needs that only for its files."""
    sys.modules.update({name: mock.MagicMock() for name in BROKEN})
    tensorflow = mock.MagicMock(__spec__=None)
    tensorflow.keras.Model = tensorflow.keras.layers.Layer = object
    sys.modules["tensorflow"] = tensorflow
    sys.modules["flax.metrics.tensorboard"] = mock.MagicMock()
    if importlib.util.find_spec("gym") is None:  # Only its classic tasks need the real one.
        sys.modules["gym"] = mock.MagicMock()


def create_runner_without_tensorflow(gin_file, bindings):
    stand_in_for_tensorflow()
    unlogged = ["Runner.use_legacy_logger = False", "CollectorDispatcher.collectors = []"]
    checkpointer = "dopamine.discrete_domains.checkpointer.get_latest_checkpoint_number"
    with mock.patch(checkpointer, return_value=-1):
        return create_runner("run", gin_file, [*bindings, *unlogged])


def main(base_dir, seed, gin_file, *bindings):
    np.random.seed(int(seed))  # noqa: NPY002 - the replay of 4.0.9 uses the global generator.
    runner = create_runner(base_dir, gin_file, [*bindings, f"JaxDQNAgent.seed = {seed}"])
    runner._environment.env.seed(int(seed))
    runner.run_experiment()


if __name__ == "__main__":
    main(*sys.argv[1:])
