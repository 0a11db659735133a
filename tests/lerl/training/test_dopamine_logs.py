import json
import shutil
import subprocess
import sys

from numpy.testing import assert_allclose
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from lerl.records import Run

NOTEBOOK = """
import json, sys
from dopamine.colab import utils
frame = utils.read_experiment(sys.argv[1])
print(json.dumps([frame[phase + '_episode_returns'].tolist() for phase in ('train', 'eval')]))
"""


def test_dopamines_notebook_tools_read_the_mean_over_members(cartpole_run, tmp_path):
    shutil.copytree(cartpole_run / "logs", tmp_path / "logs")  # Dopamine reads a name as a glob.
    command = [sys.executable, "-c", NOTEBOOK, tmp_path]
    training, evaluation = json.loads(subprocess.check_output(command).splitlines()[-1])
    metrics = Run.read(cartpole_run).metrics
    assert_allclose(training, metrics["train_return"].mean(axis=1))
    assert_allclose(evaluation, metrics["eval_return"].mean(axis=1))


def test_tensorboard_finds_dopamines_tags(cartpole_run):
    events = EventAccumulator(str(cartpole_run)).Reload()
    metrics = Run.read(cartpole_run).metrics
    for tag, column in [
        ("Train/AverageReturns", "train_return"),
        ("Train/NumEpisodes", "episodes"),
        ("Eval/AverageReturns", "eval_return"),
        ("HuberLoss", "loss"),
    ]:
        assert_allclose([e.value for e in events.Scalars(tag)], metrics[column].mean(1), rtol=1e-6)
    assert [event.step for event in events.Scalars("Train/AverageStepsPerSecond")] == list(range(7))
