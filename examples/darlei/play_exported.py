"""Plays what `darlei export` wrote, on the flat task: python play_exported.py MODEL POLICY"""

import sys

import mujoco
import numpy as np
import onnxruntime

model, policy = mujoco.MjModel.from_xml_path(sys.argv[1]), onnxruntime.InferenceSession(sys.argv[2])
control_step = float(policy.get_modelmeta().custom_metadata_map["control_step"])
low, high = np.where(model.jnt_limited[1:, None], model.jnt_range[1:], (-np.pi, np.pi)).T
data, rng, speeds = mujoco.MjData(model), np.random.default_rng(0), []


def observe(last_action):
    mujoco.mj_kinematics(model, data)
    forward, left, up = axes = data.xmat[1].reshape(3, 3).T
    yaw, course = np.arctan2(forward[1], forward[0]), np.arctan2(-data.qpos[1], 1000 - data.qpos[0])
    head = [data.qpos[2], *(axes @ data.qvel[:3]), *data.qvel[3:6], yaw, np.arctan2(left[2], up[2])]
    head += [(course - yaw + np.pi) % (2 * np.pi) - np.pi, up[2]]
    head += [forward[0] * np.cos(course) + forward[1] * np.sin(course)]
    angles = (2 * data.qpos[7:] - high - low) / (high - low)
    angles -= np.where(model.jnt_limited[1:], 0, 2 * np.round(angles / 2))
    seen = np.zeros((1, 132), np.float32)
    parts = head, angles, 0.2 * data.qvel[6:], 0.1 * data.sensordata, last_action[0]
    for first, part in zip((0, 12, 32, 52, 112), parts, strict=True):
        seen[0, first : first + len(part)] = part
    return seen


for _ in range(50):
    mujoco.mj_resetDataKeyframe(model, data, model.key("home").id)
    data.qpos[7:] = start = (data.qpos[7:] + rng.uniform(-0.2, 0.2, len(low))).clip(low, high)
    last_action = np.zeros((1, 20))
    for _ in range(1000):
        _, [data.ctrl], last_action = policy.run(None, {"observation": observe(last_action)})
        mujoco.mj_step(model, data, nstep=round(control_step / model.opt.timestep))
        if data.qpos[2] < model.qpos0[2] / 2:  # It has fallen.
            break
    speeds.append(data.qpos[0] / data.time)
print(f"{np.mean(speeds):.3f} m/s over {len(speeds)} episodes")
