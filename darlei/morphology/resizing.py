"""Changes a robot's numbers in its `MjSpec`: lengths, thickness, masses, gears and ranges.

A limb is stretched along its axis, from its first joint. Whatever hangs from it moves with it, and
keeps its own size. Density stays, so a longer or thicker limb is heavier.
"""

from collections.abc import Mapping

import mujoco
import numpy as np

from darlei.morphology.mechanism import HINGE, ON_A_JOINT, Motors, joints_of, rest_pose

Factors = Mapping[str, Mapping[str, float]]
"""By kind of parameter, and by the name of a body, an actuator or a joint."""

_GEOM = mujoco.mjtGeom
_ELONGATED = 1.3  # How many times as long as it is wide a geom must be, to show a limb's axis.
_ALIGNED = 0.9  # The cosine above which that geom's axis is taken for the way to the next limb.
_SHORTEST = 1e-3


def resize(spec: mujoco.MjSpec, model: mujoco.MjModel, factors: Factors) -> None:
    """Applies the `factors` to `spec`, which is in the form of `standalone`, and gave `model`."""
    for body in spec.bodies[1:]:
        own = [
            factors.get(kind, {}).get(body.name, 1.0) for kind in ("length", "thickness", "mass")
        ]
        if own != [1, 1, 1]:
            _reshape(spec, model, body, *own)
    for name, factor in factors.get("range", {}).items():
        _widen_range(spec, model, name, factor)
    for name, factor in gear_factors(model, factors).items():
        _strengthen(spec, model, name, factor)


def gear_factors(model: mujoco.MjModel, factors: Factors) -> dict[str, float]:
    """Returns each motor's factor. Those that have a `gear_share` keep their total gear."""
    motors, shares = Motors.of(model, joints_of(model)), factors.get("gear_share", {})
    gears = np.array([motors.gear[motors.rows[model.actuator(name).id]] for name in shares])
    mean = np.average(list(shares.values()), weights=gears) if shares else 1
    return {**factors.get("gear", {}), **{name: share / mean for name, share in shares.items()}}


def limb_axis(model: mujoco.MjModel, id: int) -> np.ndarray | None:
    """Returns the unit vector along a body, in its own frame, or None if it has no length.

    It points toward the limbs that hang from the body, or else along its longest geom. The root's
    length is from back to front.
    """
    if model.body_parentid[id] == 0:
        return np.array([1.0, 0, 0])
    children, along = np.flatnonzero(model.body_parentid == id), _longest_geom_axis(model, id)
    if len(children):
        ends = np.array([_attachment(model, child) for child in children.tolist()])
    elif along is None and model.body_jntnum[id] and model.body_geomnum[id]:
        ends = model.geom_pos[model.geom_bodyid == id]
    else:
        return along
    way = ends.mean(axis=0) - _origin(model, id)
    if (length := np.linalg.norm(way)) < _SHORTEST:
        return along
    return along if along is not None and abs(along @ way) > _ALIGNED * length else way / length


def _longest_geom_axis(model: mujoco.MjModel, id: int) -> np.ndarray | None:
    geoms = np.flatnonzero(model.geom_bodyid == id)
    if not len(geoms):
        return None
    geom = geoms[model.geom_aabb[geoms, 3:].max(axis=1).argmax()]
    halves = model.geom_aabb[geom, 3:]
    is_elongated = halves.max() >= _ELONGATED * np.median(halves)
    return rotation(model.geom_quat[geom])[:, halves.argmax()] if is_elongated else None


def _origin(model: mujoco.MjModel, id: int) -> np.ndarray:
    return model.jnt_pos[model.body_jntadr[id]] if model.body_jntnum[id] else np.zeros(3)


def _attachment(model: mujoco.MjModel, id: int) -> np.ndarray:
    """Returns where a body hangs, in its parent's frame. A fixed ball hangs by its centre."""
    is_ball = not model.body_jntnum[id] and limb_axis(model, id) is None
    own = model.body_ipos[id] if is_ball and model.body_mass[id] else _origin(model, id)
    return model.body_pos[id] + rotation(model.body_quat[id]) @ own


def rotation(quaternion: np.ndarray) -> np.ndarray:
    matrix = np.zeros(9)
    mujoco.mju_quat2Mat(matrix, np.array(quaternion))
    return matrix.reshape(3, 3)


def _reshape(
    spec: mujoco.MjSpec,
    model: mujoco.MjModel,
    body: mujoco.MjsBody,
    length: float,
    thickness: float,
    mass: float,
) -> None:
    id = model.body(body.name).id
    origin, axis = _origin(model, id), limb_axis(model, id)
    along = np.zeros((3, 3)) if axis is None else np.outer(axis, axis)
    stretch = np.eye(3) + (length - 1) * along
    both = length * along + thickness * (np.eye(3) - along)

    def moved(point: np.ndarray) -> np.ndarray:
        return origin + stretch @ (point - origin)

    for child in body.bodies:
        attachment = _attachment(model, model.body(child.name).id)
        child.pos += moved(attachment) - attachment
    for marker in (*body.joints, *body.sites):
        marker.pos = moved(marker.pos)
    for link in spec.equalities:
        if link.type == mujoco.mjtEq.mjEQ_CONNECT and link.name1 == body.name:
            link.data[:3] = moved(link.data[:3])
    for geom in body.geoms:
        geom.density *= mass
        if geom.type == _GEOM.mjGEOM_MESH:  # Its vertices are in the body's frame.
            mesh, centre = spec.mesh(geom.meshname), model.geom(geom.name).pos
            points = np.reshape(list(mesh.uservert), (-1, 3))
            mesh.uservert = (moved(centre) + (points - centre) @ both).ravel()
        else:
            geom.pos = moved(geom.pos)
            _reshape_primitive(geom, stretch, both, thickness)
    if body.explicitinertial:
        body.ipos = moved(body.ipos)
        _reshape_inertia(body, both, mass)


def _reshape_primitive(
    geom: mujoco.MjsGeom, stretch: np.ndarray, both: np.ndarray, thickness: float
) -> None:
    axes = rotation(geom.quat)
    if geom.type in (_GEOM.mjGEOM_BOX, _GEOM.mjGEOM_ELLIPSOID):
        geom.size *= np.linalg.norm(both @ axes, axis=0)
        return
    geom.size[0] *= thickness
    if geom.type != _GEOM.mjGEOM_SPHERE:
        pointing = stretch @ axes[:, 2]
        geom.size[1] *= np.linalg.norm(pointing)
        mujoco.mju_quatZ2Vec(geom.quat, pointing)


def _reshape_inertia(body: mujoco.MjsBody, change: np.ndarray, mass: float) -> None:
    """Gives the body the inertia of its own solid after that linear `change`."""
    axes, heavier = rotation(body.iquat), np.linalg.det(change) * mass
    spread = axes @ np.diag(body.inertia.sum() / 2 - body.inertia) @ axes.T
    moments, axes = np.linalg.eigh(heavier * change @ spread @ change)
    moments = np.maximum(moments, 1e-9 * moments.max())  # A flat plate must survive rounding.
    body.mass, body.inertia = heavier * body.mass, moments.sum() - moments
    mujoco.mju_mat2Quat(body.iquat, (axes * np.linalg.det(axes)).ravel())


def _widen_range(spec: mujoco.MjSpec, model: mujoco.MjModel, name: str, factor: float) -> None:
    """Scales a joint's range about its rest, and with it the range of a servo that drives it."""
    joint, found = spec.joint(name), model.joint(name)
    rest = rest_pose(model, joints_of(model))[found.id - 1]
    limits = rest + factor * (found.range - rest)
    joint.range = np.degrees(limits) if joint.type == HINGE else limits
    for motor in spec.actuators:
        if motor.target == name and motor.trntype in ON_A_JOINT and motor.biasprm[1]:
            length = motor.gear[0] * rest
            motor.ctrlrange = length + factor * (motor.ctrlrange - length)


def _strengthen(spec: mujoco.MjSpec, model: mujoco.MjModel, name: str, factor: float) -> None:
    """Scales a motor's torque. A servo's gear would also change the pose that a control means."""
    motor = spec.actuator(name)
    if model.actuator(name).biastype:
        for numbers in (motor.gainprm, motor.biasprm, motor.forcerange):
            numbers *= factor
    else:
        motor.gear[0] *= factor
    if motor.trntype in ON_A_JOINT:
        spec.joint(motor.target).actfrcrange *= factor
