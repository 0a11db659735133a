"""A recorded walk as moving capsules, which the video and the report's viewer both draw."""

from __future__ import annotations

from typing import NamedTuple

import mujoco
import numpy as np

from darlei.analysis.portraits import HEAD_COLOUR, limb_colour
from darlei.morphology import Genotype
from darlei.morphology.anatomy import express
from darlei.morphology.mjcf import body_spec
from darlei.physics.world import CONTROL_STEP

FRAMES_PER_SECOND = 30
_SMOOTHING_FRAMES = 15


class Motion(NamedTuple):
    """`ends` is shaped (frame, solid, 2, xyz). The head comes first, as a capsule of no length."""

    ends: np.ndarray
    radii: np.ndarray
    colours: list[str]

    @classmethod
    def of(cls, genotype: Genotype, walk: np.ndarray) -> Motion:
        """`walk` has the `qpos` at each control step."""
        model = body_spec(genotype).compile()
        data, frames = mujoco.MjData(model), []
        for qpos in walk[:: round(1 / (CONTROL_STEP * FRAMES_PER_SECOND))]:
            data.qpos = qpos[: model.nq]
            mujoco.mj_kinematics(model, data)
            half_axes = data.geom_xmat[:, 2::3] * model.geom_size[:, 1:2]
            frames.append(np.stack([data.geom_xpos + half_axes, data.geom_xpos - half_axes], 1))
        colours = [HEAD_COLOUR, *map(limb_colour, express(genotype))]
        return cls(np.array(frames), model.geom_size[:, 0].copy(), colours)

    @property
    def track(self) -> np.ndarray:
        """Where a camera looks in each frame: at the body's middle, without its sway."""
        middle = self.ends.mean(axis=(1, 2))
        # An odd reflection continues the travel, so the camera does not lag at either end.
        margin = ((_SMOOTHING_FRAMES, _SMOOTHING_FRAMES), (0, 0))
        extended = np.pad(middle, margin, "reflect", reflect_type="odd")
        windows = np.lib.stride_tricks.sliding_window_view(extended, 2 * _SMOOTHING_FRAMES + 1, 0)
        return windows.mean(axis=-1)

    @property
    def reach(self) -> float:
        """The radius around the track that holds the body throughout."""
        offsets = self.ends - self.track[:, None, None]
        return float((np.linalg.norm(offsets, axis=-1) + self.radii[:, None]).max())
