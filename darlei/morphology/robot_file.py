"""Reads a user's robot from MJCF, and settles which of its numbers evolve."""

import fnmatch
import importlib.util
from collections.abc import Iterator, Sequence
from pathlib import Path

import mujoco
import numpy as np

from darlei.morphology import mechanism
from darlei.morphology.genotype import MAX_JOINTS
from darlei.morphology.mechanism import FREE, ON_A_JOINT, ON_A_TENDON, ROOT
from darlei.morphology.mirror import NoTwinError, mirror_twins
from darlei.morphology.resizing import limb_axis
from darlei.morphology.robot import Parameter, Robot, element_of
from darlei.morphology.standalone import floor_of, standalone
from darlei.settings.design import Design, ParameterRule
from lerl.common.errors import InputError, suggestion
from lerl.common.files import absolute_path, read_text, user_path

_GYMNASIUM = "gymnasium:"
_DEFAULT_FACTORS = 0.5, 2.0
_LONGEST_TIMESTEP = 0.05
_MOST_NAMED = 4
_ODD_GEOMS = mujoco.mjtGeom.mjGEOM_SDF.value, mujoco.mjtGeom.mjGEOM_HFIELD.value


def read_robot(
    path: str | Path,
    parameters: Sequence[ParameterRule] | None = None,
    *,
    symmetric: bool = False,
) -> Robot:
    """Reads the robot in an MJCF file, unchanged. An `InputError` has all that rules it out.

    Args:
        path: As `Design.robot`.
        parameters: As `Design.parameters`.
        symmetric: Whether each part is tied to its mirror twin.
    """
    rules = Design(robot=path, parameters=parameters).parameters  # type: ignore[arg-type]
    file = robot_path(str(path))
    read_text(file, errors="replace")  # It names a file that is missing, or far too large.
    try:
        source = mujoco.MjSpec.from_file(str(file))
        source.compiler.fusestatic = source.compiler.discardvisual = False
        model = source.compile()
        root = _root_of(model)
        if reasons := list(_reasons(source, model, root)):
            raise InputError(f"The robot in {path} cannot be used: {'; '.join(reasons)}.")
        mjcf = standalone(source, model, root)
    except InputError:
        raise
    except (ValueError, mujoco.FatalError) as error:
        raise InputError(f"{path}: MuJoCo cannot load it: {' '.join(str(error).split())}") from None
    model = mujoco.MjModel.from_xml_string(mjcf)
    chosen = _default_parameters(model) if rules is None else _parameters(model, rules)
    if symmetric:
        chosen = _tied_to_twins(model, chosen, path)
    _check_distinct(chosen)
    return Robot(mjcf, tuple(chosen), (1.0,) * len(chosen))


def robot_path(name: str) -> Path:
    """Returns the file that `Design.robot` names."""
    if not name.startswith(_GYMNASIUM):
        return user_path(name)
    package = importlib.util.find_spec("gymnasium")
    assert package
    return Path(str(package.origin)).parent / "envs/mujoco/assets" / name.removeprefix(_GYMNASIUM)


def portable_name(name: str) -> str:
    """Returns `Design.robot` in a form that means the same from any folder."""
    return name if name.startswith(_GYMNASIUM) else absolute_path(name)


def _driven_bodies(model: mujoco.MjModel) -> np.ndarray:
    """Returns a body that each motor on a joint or on a fixed tendon moves."""
    targets, kinds = model.actuator_trnid[:, 0], model.actuator_trntype
    starts = model.tendon_adr[targets[kinds == ON_A_TENDON]]
    fixed = starts[model.wrap_type[starts] == mujoco.mjtWrap.mjWRAP_JOINT]
    return model.jnt_bodyid[np.r_[targets[np.isin(kinds, ON_A_JOINT)], model.wrap_objid[fixed]]]


def _root_of(model: mujoco.MjModel) -> int:
    """Returns the root of the tree with the most motors, or else with the most joints."""
    bodies = _driven_bodies(model) if len(_driven_bodies(model)) else model.jnt_bodyid
    return int(np.bincount(model.body_rootid[bodies], minlength=1).argmax())


def _reasons(source: mujoco.MjSpec, model: mujoco.MjModel, root: int) -> Iterator[str]:
    """Yields everything that keeps the robot from being simulated as a creature."""

    def named(kind: str, chosen: np.ndarray) -> str:
        ids = np.flatnonzero(chosen)
        names = [repr(getattr(model, kind)(id).name or f"number {id}") for id in ids[:_MOST_NAMED]]
        more = len(ids) - len(names)
        return ", ".join(names) + (f" and {more} more" if more else "")

    is_own = (model.body_rootid == root) & (root > 0)
    joints, geoms = is_own[model.jnt_bodyid], is_own[model.geom_bodyid]
    is_free, is_ball = model.jnt_type == FREE, model.jnt_type == mujoco.mjtJoint.mjJNT_BALL
    if not (joints & is_free).any():
        yield "its base is fixed or held to a plane, where it needs a <freejoint/>"
    if (count := np.sum(joints & ~is_free)) > MAX_JOINTS:
        yield f"it has {count} joints, of at most {MAX_JOINTS}"
    if (joints & is_ball).any():
        yield f"a ball joint must be written as hinges ({named('joint', joints & is_ball)})"
    if not 0 < model.nactuator <= MAX_JOINTS:
        yield f"it has {model.nactuator} motors, and needs 1 to {MAX_JOINTS}"
    if not is_own[_driven_bodies(model)].all():
        yield "the file has motors outside the robot"
    for problem, chosen in _unfit_motors(model).items():
        if chosen.any():
            yield f"a motor {problem} ({named('actuator', chosen)})"
    if _is_tethered(model, is_own):
        yield "a tendon or an equality ties it to something else"
    if (is_odd := geoms & np.isin(model.geom_type, _ODD_GEOMS)).any():
        yield f"a geom must be a primitive or a mesh ({named('geom', is_odd)})"
    if model.nflex or model.nplugin:
        yield "it has a flex or a plugin"
    if geoms.any() and not _can_touch_the_floor(model, geoms):
        yield "none of its geoms can touch the floor"
    if model.opt.timestep > _LONGEST_TIMESTEP:
        yield f"its timestep is {model.opt.timestep:g} s, of at most {_LONGEST_TIMESTEP:g}"
    if (joint := source.joint(ROOT)) and joints[joint.id] and not is_free[joint.id]:
        yield f"only the free joint may be called {ROOT!r}"
    if (geom := source.geom("floor")) and geoms[geom.id]:
        yield "only the ground may be called 'floor'"


def _unfit_motors(model: mujoco.MjModel) -> dict[str, np.ndarray]:
    """Marks the actuators that have each problem."""

    def turns_joints(kind: int, target: int) -> bool:
        if kind == ON_A_TENDON:
            return model.wrap_type[model.tendon_adr[target]] == mujoco.mjtWrap.mjWRAP_JOINT
        return kind in ON_A_JOINT and model.jnt_type[target] != FREE

    drives = map(turns_joints, model.actuator_trntype, model.actuator_trnid[:, 0])
    is_linear = np.fromiter(drives, bool)
    has_state = (model.actuator_actnum > 0) | (model.actuator_history[:, 0] > 0)
    is_affine = (
        (model.actuator_gaintype == mujoco.mjtGain.mjGAIN_FIXED)
        & (model.actuator_biastype <= mujoco.mjtBias.mjBIAS_AFFINE.value)
        & (model.actuator_ctrlnum == 1)
    )
    strength = model.actuator_gainprm[:, 0] * model.actuator_gear[model.actuator_outadr, 0]
    return {
        "must drive a joint or a fixed tendon": ~is_linear,
        "may have no state, such as a filter, a delay or a muscle's": has_state,
        "must be like a <motor>, <position> or <velocity>": ~is_affine & ~has_state,
        "needs a gain and a gear": is_linear & is_affine & (strength == 0),
    }


def _is_tethered(model: mujoco.MjModel, is_own: np.ndarray) -> bool:
    """Says whether a tendon or an equality joins a part of the robot to a part of the scene."""
    kinds, wraps = mujoco.mjtObj, mujoco.mjtWrap
    owners = {
        int(kinds.mjOBJ_BODY): np.arange(model.nbody),
        int(kinds.mjOBJ_SITE): model.site_bodyid,
    }
    links = zip(model.eq_objtype, model.eq_obj1id, model.eq_obj2id, strict=True)
    ends = [owners[kind][ids] for kind, *ids in links if kind in owners]
    for start, count in zip(model.tendon_adr, model.tendon_num, strict=True):
        path, ids = (steps[start : start + count] for steps in (model.wrap_type, model.wrap_objid))
        joints, sites = ids[path == wraps.mjWRAP_JOINT], ids[path == wraps.mjWRAP_SITE]
        ends.append(np.r_[model.jnt_bodyid[joints], model.site_bodyid[sites]])
    return any(is_own[bodies].any() and not is_own[bodies].all() for bodies in ends)


def _can_touch_the_floor(model: mujoco.MjModel, geoms: np.ndarray) -> bool:
    floor = floor_of(model)
    if floor is None:
        return bool(((model.geom_contype | model.geom_conaffinity) & 1)[geoms].any())
    return bool(mechanism.solid_geoms(model, floor)[geoms].any())


def _default_parameters(model: mujoco.MjModel) -> list[Parameter]:
    limbs = [name for name in _parts(model, "length") if model.body(name).parentid > 0]
    motors = list(_parts(model, "gear_share")) if model.nu > 1 else []
    chosen = [*(("length", name) for name in limbs), *(("gear_share", name) for name in motors)]
    if not chosen:
        raise InputError("The robot has no limb with a length, so give Design.parameters.")
    return [Parameter(kind, (name,), *_DEFAULT_FACTORS) for kind, name in chosen]


def _parts(model: mujoco.MjModel, kind: str) -> dict[str, list[str]]:
    """Returns the parts that have a number of that kind, each with all the names that find it."""
    if kind == "range":
        joints = map(model.joint, np.flatnonzero(model.jnt_limited))
        return {joint.name: [joint.name] for joint in joints}
    if element_of(kind) == "actuator":
        motors = list(map(model.actuator, range(model.nu)))
        finders = [model.joint if one.trntype in ON_A_JOINT else model.tendon for one in motors]
        pairs = zip(motors, finders, strict=True)
        return {one.name: [one.name, find(one.trnid[0]).name] for one, find in pairs}
    return {
        model.body(id).name: [
            model.body(id).name,
            *(model.geom(geom).name for geom in np.flatnonzero(model.geom_bodyid == id)),
            *(model.joint(joint).name for joint in np.flatnonzero(model.jnt_bodyid == id)),
        ]
        for id in range(1, model.nbody)
        if kind != "length" or limb_axis(model, id) is not None
    }


def _parameters(model: mujoco.MjModel, rules: Sequence[ParameterRule]) -> list[Parameter]:
    """Returns a parameter for each part that a lone name matches, and one for a list of names."""
    chosen = []
    for kind, names, low, high in rules:
        parts = _parts(model, kind)
        if isinstance(names, str):
            chosen += [Parameter(kind, (one,), low, high) for one in _matches(parts, names, kind)]
        else:
            tied = {one for name in names for one in _matches(parts, name, kind)}
            chosen.append(Parameter(kind, tuple(one for one in parts if one in tied), low, high))
    return chosen


def _matches(parts: dict[str, list[str]], pattern: str, kind: str) -> list[str]:
    if pattern in parts:
        return [pattern]
    found = [
        part
        for part, names in parts.items()
        if any(name == pattern or fnmatch.fnmatchcase(name, pattern) for name in names)
    ]
    if not found:
        raise InputError(
            f"Design.parameters has the {kind} of {pattern!r}, and no part of that name has one. "
            f"These do: {', '.join(parts) or 'none'}.{suggestion(pattern, parts)}"
        )
    return found


def _tied_to_twins(
    model: mujoco.MjModel, parameters: Sequence[Parameter], path: str | Path
) -> list[Parameter]:
    try:
        twins = mirror_twins(model)
    except NoTwinError as missing:
        raise InputError(f"Design.symmetric cannot hold, since in {path} {missing}.") from None

    def with_twins(one: Parameter) -> Parameter:
        pairs = twins[element_of(one.kind)]
        both = (part for part, twin in pairs.items() if part in one.parts or twin in one.parts)
        return one._replace(parts=tuple(both))

    return list(dict.fromkeys(map(with_twins, parameters)))


def _check_distinct(parameters: Sequence[Parameter]) -> None:
    seen: dict[tuple[str, str], Parameter] = {}
    for one in parameters:
        for part in one.parts:
            if (key := (one.kind.removesuffix("_share"), part)) in seen:
                raise InputError(
                    f"Design.parameters sets {part!r} twice: by the {seen[key].name}, and by the "
                    f"{one.name}."
                )
            seen[key] = one
