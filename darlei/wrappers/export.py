"""Writes a body and its policy as files that need nothing of this package."""

import json
from pathlib import Path

import jax
import mujoco
import numpy as np

from darlei.analysis.history import History
from darlei.analysis.scoring import choose
from darlei.morphology import mechanism
from darlei.morphology.spaces import space_of
from darlei.morphology.standalone import HOME
from darlei.run_files import body_files, naming
from darlei.wrappers.policy import Policy
from lerl.common import files
from lerl.common.errors import InputError
from lerl.common.files import user_path
from lerl.common.onnx import write_onnx


def export(
    run: str | Path,
    *,
    mjcf: str | Path | None = None,
    onnx: str | Path | None = None,
    individual: int | None = None,
) -> None:
    """Writes the model of a run's champion, its whole policy, or both.

    Args:
        run: A run directory.
        mjcf: A file for the body in its task's surroundings, with its start as the keyframe `home`.
        onnx: A file for the policy, with its normalisers and its joints' gains.
        individual: The id of the body. By default it is the champion.
    """
    model, network = (None if path is None else user_path(path) for path in (mjcf, onnx))
    if model == network:
        raise InputError("Give --mjcf, --onnx or both, each with a file of its own.")
    for flag, path in (("--mjcf", model), ("--onnx", network)):
        if path and path.is_dir():
            raise InputError(f"{flag} {path} is a folder.")
        if path:
            files.check_writable(path.parent, f"{flag} {path}")
    history, id = choose(History.read(run), individual)
    text = model and _mjcf(history, id)
    if network:
        _write_policy(history, id, network)
    if model and text:
        files.write_text(model, text)


def _mjcf(history: History, id: int) -> str:
    """Returns the stored model, which needs none of the user's code, with a keyframe."""
    path, body = body_files(history.run.path, id).model, history.genotype(id)
    with naming(path, "a model"):
        spec = mujoco.MjSpec.from_string(path.read_text("utf-8"))
        model = spec.compile()
    joints = 1 + np.arange(space_of(body).count_joints(body))
    qpos = model.qpos0.copy()
    qpos[model.jnt_qposadr[joints]] = mechanism.rest_pose(model, joints)
    spec.add_key(name=HOME, qpos=qpos)
    return spec.to_xml()


def _write_policy(history: History, id: int, path: Path) -> None:
    with history.gin_in_force():
        policy = Policy(history.job(id), body_files(history.run.path, id).policy)
        inputs = {"observation": jax.ShapeDtypeStruct((policy.observation_size,), np.float32)}
        seconds = space_of(policy.genotype).control_step(policy.genotype)
        outputs, metadata = ("action", "ctrl", "last_action"), {"control_step": json.dumps(seconds)}
        write_onnx(policy.outputs, inputs, outputs, path, metadata)
