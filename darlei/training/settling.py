"""Settles what a run's settings leave to the machine, and tries the user's own parts."""

import dataclasses
import os

from darlei.settings import Experiment, Founders, Physics
from lerl.experiment.text_files import lasting_path


def on_this_machine(experiment: Experiment) -> tuple[Experiment, str]:
    """The experiment with `auto` settled and absolute paths, and the device that will run it.

    What cannot work is refused here, before anything is written.
    """
    # Workers inherit this. Otherwise the first process to start takes most of the GPU's memory.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    import jax

    from darlei.physics.backends import choose_backend
    from darlei.training.rehearsal import rehearse

    if experiment.workers.executor == "ray":  # Its head need not have what its workers ask for.
        platform, device = ("cuda", "Ray's GPUs") if experiment.workers.gpus else ("cpu", "cpu")
    else:
        platform, device = None, jax.devices()[0].device_kind
    backend = choose_backend(experiment.physics.backend, platform)
    rehearse(experiment)
    files = tuple(map(lasting_path, experiment.founders.files))
    settled = dataclasses.replace(experiment, physics=Physics(backend), founders=Founders(files))
    return settled, "cpu" if backend == "mujoco" else device
