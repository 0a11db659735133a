"""A recorded walk and its scenery, which the video and the report's viewer both draw."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import NamedTuple

import mujoco
import numpy as np
from matplotlib.colors import to_hex
from scipy.ndimage import map_coordinates

from darlei.analysis.render.portraits import colour_of
from darlei.learning.job import Job
from darlei.morphology.genotype import MAX_JOINTS
from darlei.morphology.solids import Capsule, capsules_of
from darlei.morphology.spaces import AnyGenotype, space_of
from darlei.physics.world import heads, world_spec
from darlei.settings import Arena

FRAMES_PER_SECOND = 30
_SMOOTHING_FRAMES = 15
_HEAD_POSITIONS = 7
_ROUND = [int(mujoco.mjtGeom.mjGEOM_SPHERE), int(mujoco.mjtGeom.mjGEOM_CAPSULE)]
# In metres: how far the camera looks aside, and how far it backs off, to hold other creatures.
_MOST_ASIDE, _MOST_DISTANCE = 3.0, 12.0
_GOAL_COLOUR, _GOAL_HEIGHT, _GOAL_RADIUS = "#009E73", 0.8, 0.03
_SLOPE_CORNER, _SLOPE_POINTS = np.array([-20.0, -30.0]), (121, 61)
# A box's six faces, each as four corners in turn.
_SQUARE = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)])
_FACES = np.array([np.insert(_SQUARE, axis, side, 1) for axis in range(3) for side in (-1, 1)])


class Terrain(NamedTuple):
    """The height of the ground.

    `heights` is indexed by (x, y), in steps of `cell` from `corner`. Beyond it is the floor.
    """

    corner: np.ndarray
    cell: np.ndarray
    heights: np.ndarray

    @classmethod
    def of(cls, model: mujoco.MjModel) -> Terrain | None:
        """Reads the model's first height field, or its floor if that is tilted."""
        fields = np.flatnonzero(model.geom_type == mujoco.mjtGeom.mjGEOM_HFIELD)
        if not fields.size:
            return cls._of_floor(model)
        centre, field = model.geom_pos[fields[0]], model.hfield(model.geom_dataid[fields[0]])
        heights = np.maximum(centre[2] + field.size[2] * field.data.T, 0)
        cell = 2 * field.size[:2] / np.subtract(heights.shape, 1)
        return cls(centre[:2] - field.size[:2], cell, heights)

    @classmethod
    def _of_floor(cls, model: mujoco.MjModel) -> Terrain | None:
        up = np.array([0.0, 0, 1])
        for plane in np.flatnonzero(model.geom_type == mujoco.mjtGeom.mjGEOM_PLANE)[:1]:
            mujoco.mju_rotVecQuat(up, up.copy(), model.geom_quat[plane])
        if not up[:2].any():
            return None
        points = _SLOPE_CORNER + np.moveaxis(np.indices(_SLOPE_POINTS), 0, -1)
        return cls(_SLOPE_CORNER, np.ones(2), -points @ up[:2] / up[2])

    def under(self, points: np.ndarray) -> np.ndarray:
        """Returns the height of the ground at each point."""
        cells = np.moveaxis((points[..., :2] - self.corner) / self.cell, -1, 0)
        return map_coordinates(self.heights, cells, order=1)


class _Solids(NamedTuple):
    ends: np.ndarray
    radii: np.ndarray
    colours: list[str]


class Motion(NamedTuple):
    """The solids of an episode, frame by frame.

    `ends` is shaped (frame, solid, 2, xyz). The head's first solid comes first of all. The
    first `own` solids are the recorded creature's, and the first `living` are those of all
    creatures. Balls and a goal's pole follow. `faces` is shaped (frame, face, 4, xyz), and has the
    sides of the scenery's boxes.
    """

    ends: np.ndarray
    radii: np.ndarray
    colours: list[str]
    faces: np.ndarray
    face_colours: list[str]
    terrain: Terrain | None
    own: int | None = None
    living: int | None = None

    @classmethod
    def of(
        cls,
        genotype: AnyGenotype,
        model: mujoco.MjModel,
        walk: np.ndarray,
        scene: Mapping[str, np.ndarray] | None = None,
        opponent: AnyGenotype | None = None,
    ) -> Motion:
        """Poses `model`, the body in its surroundings, by the padded `qpos` at each step of `walk`.

        The `scene` may have a `goal`, and `others`, which are the `opponent` or else copies.
        """
        scene, terrain, poses = scene or {}, Terrain.of(model), _Poses(genotype, model, walk)
        parts = [poses.creature(is_other=False)]
        if "others" in scene:
            other = opponent or genotype
            alone, walks = world_spec(other).compile(), scene["others"].swapaxes(0, 1)
            parts += [_Poses(other, alone, each).creature(is_other=True) for each in walks]
        own, living = len(parts[0].radii), sum(len(part.radii) for part in parts)
        parts.append(poses.balls())
        if "goal" in scene:
            parts.append(_pole(scene["goal"][poses.steps.astype(int)], terrain))
        ends, radii, colours = zip(*parts, strict=True)
        solids = np.concatenate(ends, axis=1), np.concatenate(radii), list(chain(*colours))
        return cls(*solids, *poses.boxes(), terrain, own, living)

    @property
    def has_others(self) -> bool:
        return self.own != self.living

    @property
    def tilt(self) -> float:
        """The camera's tilt in degrees. From higher up, one creature hides less of another."""
        return 30 if self.has_others else 14

    @property
    def track(self) -> np.ndarray:
        """Where a camera looks in each frame: at the creatures' middle, without their sway."""
        own, everyone = (self.ends[:, :end].mean(axis=(1, 2)) for end in (self.own, self.living))
        aside = np.linalg.norm(everyone - own, axis=-1, keepdims=True)
        middle = own + (everyone - own) / np.maximum(aside / _MOST_ASIDE, 1)
        # An odd reflection continues the travel, so the camera does not lag at either end.
        margin = ((_SMOOTHING_FRAMES, _SMOOTHING_FRAMES), (0, 0))
        extended = np.pad(middle, margin, "reflect", reflect_type="odd")
        windows = np.lib.stride_tricks.sliding_window_view(extended, 2 * _SMOOTHING_FRAMES + 1, 0)
        return windows.mean(axis=-1)

    @property
    def footing(self) -> np.ndarray:
        """The track's (x, y), and over terrain how far it has risen. The camera rides on this."""
        track = self.track
        rise = np.zeros(len(track)) if self.terrain is None else track[:, 2] - track[0, 2]
        return np.column_stack([track[:, :2], rise])

    @property
    def height(self) -> float:
        """The height of the point that the camera looks at, above its footing."""
        return float(np.mean(self.track[:, 2] - self.footing[:, 2]))

    @property
    def reach(self) -> float:
        """The radius around the track that holds every creature throughout."""
        offsets = self.ends[:, : self.living] - self.track[:, None, None]
        return float((np.linalg.norm(offsets, axis=-1) + self.radii[: self.living, None]).max())

    @property
    def distance(self) -> float:
        """The camera's distance, from which the body is seen whole with some of its scenery."""
        has_solids = len(self.radii[: self.living]) < len(self.radii)
        has_scenery = self.terrain is not None or self.faces.size > 0 or has_solids
        whole = 3.2 * max(self.reach, 1.2 if has_scenery else 0.7)
        return min(whole, _MOST_DISTANCE) if self.has_others else whole


class _Poses:
    """Where each geom of a model is in each frame. `steps` has the control step of each."""

    def __init__(self, genotype: AnyGenotype, model: mujoco.MjModel, walk: np.ndarray) -> None:
        self._model, data, places, turns = model, mujoco.MjData(model), [], []
        space = space_of(genotype)
        stride = round(1 / (space.control_step(genotype) * FRAMES_PER_SECOND), 9)
        self.steps = stride * np.arange(int((len(walk) - 1) / stride) + 1)
        padding = np.s_[
            _HEAD_POSITIONS + space.count_joints(genotype) : _HEAD_POSITIONS + MAX_JOINTS
        ]
        columns = np.delete(walk, padding, axis=1).T
        # A robot's frames may fall between its steps.
        between = [np.interp(self.steps, np.arange(len(walk)), column) for column in columns]
        for qpos in np.transpose(between):
            data.qpos = qpos
            mujoco.mj_kinematics(model, data)
            places.append(data.geom_xpos.copy())
            turns.append(data.geom_xmat.reshape(-1, 3, 3).copy())
        self._places, self._turns = np.array(places), np.array(turns)
        # A task may give the creature a load, which is drawn as scenery is.
        own = {geom.name for geom in space.spec(genotype).geoms}
        is_limb = [model.geom(id).name in own for id in range(model.ngeom)]
        self._is_own = (model.body_rootid[model.geom_bodyid] == heads(model)[0]) & is_limb

    def creature(self, is_other: bool) -> _Solids:
        model, data, head = self._model, mujoco.MjData(self._model), heads(self._model)[0]
        mujoco.mj_kinematics(model, data)
        centres, colours = data.geom_xpos - data.xpos[head], []
        for id in np.flatnonzero(self._is_own).tolist():
            at_rest = Capsule(centres[id], centres[id], 0, is_head=model.geom_bodyid[id] == head)
            colours += [colour_of(at_rest, is_other)] * len(capsules_of(model, id))
        return self._capsules(self._is_own, colours)

    def balls(self) -> _Solids:
        chosen = ~self._is_own & np.isin(self._model.geom_type, _ROUND)
        return self._capsules(chosen, list(map(to_hex, self._model.geom_rgba[chosen])))

    def boxes(self) -> tuple[np.ndarray, list[str]]:
        model = self._model
        boxes = np.flatnonzero(~self._is_own & (model.geom_type == mujoco.mjtGeom.mjGEOM_BOX))
        corners = _FACES * model.geom_size[boxes, None, None]
        turned = np.einsum("tbij,bfcj->tbfci", self._turns[:, boxes], corners)
        faces = self._places[:, boxes, None, None] + turned
        paints = [to_hex(model.geom_rgba[box]) for box in boxes for _ in _FACES]
        return faces.reshape(len(faces), len(paints), 4, 3), paints

    def _capsules(self, chosen: np.ndarray, colours: Sequence[str]) -> _Solids:
        found = [
            (id, one)
            for id in np.flatnonzero(chosen).tolist()
            for one in capsules_of(self._model, id)
        ]
        geoms, own = [id for id, _ in found], np.reshape([one[:2] for _, one in found], (-1, 2, 3))
        ends = self._places[:, geoms, None] + np.einsum(
            "tgij,gej->tgei", self._turns[:, geoms], own
        )
        return _Solids(ends, np.array([one.radius for _, one in found]), list(colours))


def _pole(goal: np.ndarray, terrain: Terrain | None) -> _Solids:
    foot = np.column_stack([goal, terrain.under(goal) if terrain else np.zeros(len(goal))])
    ends = foot[:, None, None] + np.array([[0, 0, 0], [0, 0, _GOAL_HEIGHT]])
    return _Solids(ends, np.array([_GOAL_RADIUS]), [_GOAL_COLOUR])


def motion_of(job: Job, walk: np.ndarray, scene: Mapping[str, np.ndarray]) -> Motion:
    """Returns the motion of an episode that no run has stored, by building its world again."""
    from darlei.tasks.building import build_world  # It loads JAX.

    model = build_world(job.genotype, job.settings.task, Arena()).compile()
    opponent = job.opponents[0].genotype if job.opponents else None
    return Motion.of(job.genotype, model, walk, scene, opponent)
