"""Copies a robot out of a user's model, into one plain text that a run can store and resize.

The copy moves as the original does. It has no classes, frames, includes or files. Every part has a
name, and lies in its body's own frame. A mesh becomes the convex hull by which MuJoCo collides it.
Scenery, textures, cameras and sensors are left behind.
"""

import math
from typing import Any

import mujoco
import numpy as np

from darlei.morphology import mechanism
from darlei.morphology.genotype import MAX_LIMBS
from darlei.morphology.mechanism import HINGE, ON_A_JOINT, ROOT
from darlei.morphology.resizing import rotation

HOME = "home"  # The keyframe that gives the rest pose, as in MuJoCo Menagerie.
_GEOM, _WRAP = mujoco.mjtGeom, mujoco.mjtWrap
# These refer to what is left behind, or are other spellings of a pose.
_NOT_COPIED = {
    *("classname", "info", "plugin", "material", "userdata"),
    *("alt", "fromto", "meshname", "hfieldname", "fitscale", "inheritrange"),
}
_VOLUMES = {
    _GEOM.mjGEOM_SPHERE: lambda r, *_: 4 / 3 * math.pi * r**3,
    _GEOM.mjGEOM_CAPSULE: lambda r, half, _: math.pi * r**2 * (2 * half + 4 / 3 * r),
    _GEOM.mjGEOM_CYLINDER: lambda r, half, _: math.pi * r**2 * 2 * half,
    _GEOM.mjGEOM_ELLIPSOID: lambda *halves: 4 / 3 * math.pi * math.prod(halves),
    _GEOM.mjGEOM_BOX: lambda *halves: 8 * math.prod(halves),
}


def standalone(source: mujoco.MjSpec, model: mujoco.MjModel, root: int) -> str:
    """Returns the MJCF of the robot whose root is that body of `model`, compiled from `source`."""
    spec = _Copier(source, model, root).copy()
    spec.compile()
    spec.compiler.savecompiled = spec.compiler.savecanonical = False  # So no digit is lost.
    return spec.to_xml()


def _copy_fields(source: Any, target: Any, **changes: Any) -> Any:
    """Gives an element of one spec the values of an element of another, and returns it."""
    for name in _fields(type(source)):
        setattr(target, name, getattr(source, name))
    for name, value in changes.items():
        setattr(target, name, value)
    return target


def _fields(kind: type) -> list[str]:
    settable = (name for name, field in vars(kind).items() if getattr(field, "fset", None))
    return [name for name in settable if name not in _NOT_COPIED]


def floor_of(model: mujoco.MjModel) -> int | None:
    """Returns the id of the first plane that anything can touch."""
    is_plane = (model.geom_type == _GEOM.mjGEOM_PLANE) & (model.body_weldid[model.geom_bodyid] == 0)
    return next(iter(np.flatnonzero(is_plane & _collides(model)).tolist()), None)


def _collides(model: mujoco.MjModel) -> np.ndarray:
    is_paired = np.isin(np.arange(model.ngeom), (model.pair_geom1, model.pair_geom2))
    return ((model.geom_contype | model.geom_conaffinity) != 0) | is_paired


class _Copier:
    def __init__(self, source: mujoco.MjSpec, model: mujoco.MjModel, root: int) -> None:
        self._source, self._model, self._root = source, model, root
        self._spec = mujoco.MjSpec()
        keys = (key for key in range(model.nkey) if model.key(key).name == HOME)
        self._qpos = next((model.key_qpos[key] for key in keys), model.qpos0)
        first = model.jnt_qposadr[model.body_jntadr[root]]
        self._turn = self._qpos[first + 3 : first + 7]

    def copy(self) -> mujoco.MjSpec:
        source, model, spec = self._source, self._model, self._spec
        spec.modelname, spec.option = source.modelname, source.option
        spec.option.enableflags &= ~mujoco.mjtEnableBit.mjENBL_SLEEP.value
        floor = self._add_floor()
        self._add_body(next(one for one in source.bodies if one.id == self._root), spec.worldbody)
        for tendon in source.tendons:
            self._add_tendon(tendon)
        for motor in source.actuators:
            self._add_motor(motor)
        for link in source.equalities:
            if any(find(link.name1) for find in (spec.body, spec.site, spec.joint, spec.tendon)):
                _copy_fields(link, spec.add_equality())
        for pair in source.pairs:
            names = ["floor" if x == floor else x for x in (pair.geomname1, pair.geomname2)]
            if all(map(spec.geom, names)):
                _copy_fields(pair, spec.add_pair(), geomname1=names[0], geomname2=names[1])
        for pair in source.excludes:
            if spec.body(pair.bodyname1) and spec.body(pair.bodyname2):
                _copy_fields(pair, spec.add_exclude())
        for foot in [body for body in spec.bodies[2:] if not body.bodies][:MAX_LIMBS]:
            name = _unused(f"{foot.name}_foot", spec.site)
            mechanism.add_foot_sensors(spec, foot, name, (0, 0, 0))

        joints = np.flatnonzero(model.body_rootid[model.jnt_bodyid] == self._root)[1:]
        limits = mechanism.joint_ranges(model, joints).T
        rest = self._qpos[model.jnt_qposadr[joints]].clip(*limits)
        mechanism.set_numeric(spec, mechanism.REST_POSE, rest)
        mechanism.set_numeric(spec, mechanism.LEAST_UPRIGHT, 0)
        return spec

    def _add_floor(self) -> str | None:
        """Adds the file's own plane, level and at the origin, or else MuJoCo's default one.

        It returns the name that the file gave to that plane.
        """
        floor, id = self._spec.worldbody.add_geom(), floor_of(self._model)
        own = next((geom for geom in self._source.geoms if geom.id == id), None)
        if own is not None:
            _copy_fields(own, floor, pos=(0, 0, 0), quat=(1, 0, 0, 0))
        floor.name, floor.type, floor.size = "floor", _GEOM.mjGEOM_PLANE, (0, 0, 1)
        return own and own.name

    def _pose(
        self, parent: int, pos: np.ndarray, quat: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns a pose within a body of the copy, whose root has the world's axes at rest."""
        if parent != self._root:
            return pos, quat
        turned = np.zeros(4)
        mujoco.mju_mulQuat(turned, self._turn, quat)
        return rotation(self._turn) @ pos, turned

    def _add_body(self, source: mujoco.MjsBody, parent: mujoco.MjsBody) -> None:
        model, id = self._model, source.id
        others = [part.name for part in (*source.geoms, *source.joints) if part.name != ROOT]
        name = source.name or self._name(next(filter(None, others), f"body{id}"), "body")
        body = parent.add_body(name=name, gravcomp=source.gravcomp)
        if id != self._root:
            pose = model.body_pos[id], model.body_quat[id]
            body.pos, body.quat = self._pose(model.body_parentid[id], *pose)
        for joint in source.joints:
            self._add_joint(joint, body)
        if not self._weighs_as_its_geoms(source):
            body.explicitinertial, body.mass = True, model.body_mass[id]
            body.ipos, body.iquat = self._pose(id, model.body_ipos[id], model.body_iquat[id])
            body.inertia = model.body_inertia[id]
        for geom in source.geoms:
            self._add_geom(geom, body)
        for site in filter(lambda site: site.name, source.sites):
            pos, quat = self._pose(id, model.site_pos[site.id], model.site_quat[site.id])
            body.add_site(name=site.name, pos=pos, quat=quat, group=site.group)
        for child in source.bodies:
            self._add_body(child, body)

    def _name(self, wanted: str, kind: str) -> str:
        """Returns a name for a part that has none, which no other part of its kind has."""
        finders = getattr(self._source, kind), getattr(self._spec, kind)
        return _unused(wanted, lambda name: any(find(name) for find in finders))

    def _weighs_as_its_geoms(self, body: mujoco.MjsBody) -> bool:
        """Says whether a body's inertia follows from the densities of plain solids."""
        options, choices = self._source.compiler, mujoco.mjtInertiaFromGeom
        is_inferred = options.inertiafromgeom == choices.mjINERTIAFROMGEOM_TRUE or (
            options.inertiafromgeom == choices.mjINERTIAFROMGEOM_AUTO and not body.explicitinertial
        )
        is_adjusted = max(options.settotalmass, options.boundmass, options.boundinertia) > 0
        are_plain = all(
            geom.type in _VOLUMES
            and geom.typeinertia == mujoco.mjtGeomInertia.mjINERTIA_VOLUME
            and max(options.inertiagrouprange[0], 0) <= geom.group
            and geom.group <= min(options.inertiagrouprange[1], 5)
            for geom in body.geoms
        )
        return is_inferred and are_plain and bool(body.geoms) and not is_adjusted

    def _add_joint(self, source: mujoco.MjsJoint, body: mujoco.MjsBody) -> None:
        found = self._model.joint(source.id)
        unit = 180 / math.pi if source.type == HINGE else 1
        joint = _copy_fields(source, body.add_joint(), pos=found.pos, axis=found.axis)
        if source.type == mechanism.FREE:
            joint.name, joint.align = ROOT, mujoco.mjtAlignFree.mjALIGNFREE_AUTO
            return
        joint.name = source.name or self._name(f"{body.name}_joint", "joint")
        joint.range = unit * found.range
        joint.ref, joint.springref = unit * found.qpos0[0], unit * found.qpos_spring[0]

    def _add_geom(self, source: mujoco.MjsGeom, body: mujoco.MjsBody) -> None:
        model, id = self._model, source.id
        owner, collides = model.geom_bodyid[id], _collides(model)
        is_mesh = source.type == _GEOM.mjGEOM_MESH
        if is_mesh and not collides[id]:
            solid = model.geom_rbound[(model.geom_bodyid == owner) & collides].max(initial=0)
            if model.geom_rbound[id] < 2 * solid:  # The body can be drawn without it.
                return
        pos, quat = self._pose(owner, model.geom_pos[id], model.geom_quat[id])
        name = source.name or self._name(f"{body.name}_geom", "geom")
        geom = _copy_fields(source, body.add_geom(), name=name, pos=pos, quat=quat)
        geom.size, geom.mass = model.geom_size[id], math.nan
        if model.geom_matid[id] >= 0:
            geom.rgba = model.mat_rgba[model.geom_matid[id]]
        if is_mesh and collides[id]:
            points = pos + _hull(model, model.geom_dataid[id]) @ rotation(quat).T
            hull = mujoco.mjtMeshInertia.mjMESH_INERTIA_CONVEX
            self._spec.add_mesh(name=name, uservert=points.ravel(), inertia=hull)
            geom.meshname, geom.pos, geom.quat = name, (0, 0, 0), (1, 0, 0, 0)
        elif is_mesh:
            geom.type, geom.size = _GEOM.mjGEOM_BOX, np.maximum(model.geom_aabb[id, 3:], 1e-4)
            geom.pos = pos + rotation(quat) @ model.geom_aabb[id, :3]
        elif not math.isnan(source.mass):  # As a density, it follows the geom's size.
            geom.density = source.mass / _VOLUMES[geom.type](*geom.size)

    def _add_tendon(self, source: mujoco.MjsTendon) -> None:
        model, spec = self._model, self._spec
        path = model.tendon_adr[source.id] + np.arange(model.tendon_num[source.id])
        is_fixed = model.wrap_type[path[0]] == _WRAP.mjWRAP_JOINT
        owners = model.jnt_bodyid if is_fixed else model.site_bodyid
        if model.body_rootid[owners[model.wrap_objid[path[0]]]] != self._root:
            return
        tendon = _copy_fields(source, spec.add_tendon())
        for step in path:
            kind, id, number = model.wrap_type[step], model.wrap_objid[step], model.wrap_prm[step]
            if kind == _WRAP.mjWRAP_JOINT:
                tendon.wrap_joint(model.joint(id).name, number)
            elif kind == _WRAP.mjWRAP_SITE:
                tendon.wrap_site(model.site(id).name)
            elif kind == _WRAP.mjWRAP_PULLEY:
                tendon.wrap_pulley(number)
            else:
                side = model.site(round(number)).name if number >= 0 else ""
                tendon.wrap_geom(model.geom(id).name, side)

    def _add_motor(self, source: mujoco.MjsActuator) -> None:
        found = self._model.actuator(source.id)
        name = source.name or self._name(source.target, "actuator")
        motor = _copy_fields(source, self._spec.add_actuator(), name=name)
        # The compiler has worked out a servo's inherited range, and its damping from a ratio.
        motor.ctrlrange, motor.biasprm = found.ctrlrange, found.biasprm
        motor.ctrllimited = int(found.ctrllimited[0])
        if motor.trntype in ON_A_JOINT:
            motor.trntype = mujoco.mjtTrn.mjTRN_JOINT


def _hull(model: mujoco.MjModel, mesh: int) -> np.ndarray:
    """Returns the corners of a mesh's convex hull, which MuJoCo lists in `mesh_graph`."""
    points = model.mesh_vert[model.mesh_vertadr[mesh] :][: model.mesh_vertnum[mesh]]
    if (start := model.mesh_graphadr[mesh]) < 0:
        return points
    count = model.mesh_graph[start]
    return points[model.mesh_graph[start + 2 + count :][:count]]


def _unused(wanted: str, is_taken: Any) -> str:
    names = (wanted, *(f"{wanted}{number}" for number in range(2, 10_000)))
    return next(name for name in names if not is_taken(name))
