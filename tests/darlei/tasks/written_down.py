"""States that are written down and not simulated, and one step between two of them."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from scipy.spatial.transform import Rotation

from darlei.morphology import Direction, Genotype, Joint, Limb
from darlei.physics.interface import Body, Creatures
from darlei.physics.world import world_spec
from darlei.settings import Task
from darlei.tasks.environment import Environment, Episodes

FLAT = Task()


def padded(values, size=20):
    return np.pad(np.array(values, np.float32), (0, size - len(values)))


def creature(
    at=(0, 0, 0.8), turn=(0, 0, 0), joints=(0, 0.5), speeds=(), moving=(0,) * 6, feet=(), box=None
):
    """`turn` is yaw, pitch and roll in degrees, and `box` an (x, y)."""
    quaternion = Rotation.from_euler("ZYX", turn, degrees=True).as_quat(scalar_first=True)
    qpos, qvel = padded([*at, *quaternion, *joints], 27), padded([*moving, *speeds], 26)
    if box is not None:
        qpos, qvel = padded([*qpos, *box, 0.25, 1], 34), padded([*qvel, 0.5], 32)
    return Creatures(*(field[None, None] for field in (qpos, qvel, 0 * qvel, padded(feet, 63))))


def with_prop(prop, touches=False, **pose):
    """In a task that senses its prop."""
    there = creature(box=prop, **pose)
    return there._replace(sensors=padded([0] * 63 + [touches], 64)[None, None])


def remembering(there, state):
    return there._replace(task_state=jax.tree.map(lambda x: np.asarray(x)[None, None], state))


@functools.cache
def _two_joints():
    """Its motors have gears of 150 and 200."""
    joints = Joint("x", (-30, 30), 150), Joint("y", (-30, 30), 200)
    body = Genotype(1000, 1000, (Limb("head", 0.2, Direction(0, 180), joints),))
    with jax.ensure_compile_time_eval():
        return jax.device_get(Body.of(world_spec(body).compile()))


def environment(backend=None, task=FLAT, homes=((0, 0),)):
    rest = creature(joints=(), box=(4, 0) if task.name == "push_box" else None)
    if task.name in ("push_box_incline", "manipulate_ball"):
        rest = with_prop((4, 0), joints=())
    rest = jax.tree.map(lambda field: field[0, 0], rest._replace(qvel=0 * rest.qvel))
    body = _two_joints()._replace(
        at_rest=rest,
        fall_height=np.float32(0.4),
        joint_low=padded([-0.5, 0]),
        joint_high=padded([0.5, 1]),
        reach=np.float32(0.45),
    )
    return Environment(backend, jax.device_put(body), jnp.array(homes, float), task)


class Teleport(Creatures):
    """A back end that puts the creature wherever the test says."""

    def step(self, creatures, actions, awake):
        return Creatures(*self[:4])


@functools.partial(jax.jit, static_argnames="task")
def _step(after, episodes, action, task):
    return environment(Teleport(*after), task).step(episodes, action, jax.random.key(0), None)


def step(after, action=(), length=0, earned=0.0, before=None, task=FLAT):
    episodes = Episodes(
        before or creature(), None, np.full((1, 1), length), np.full((1, 1), earned)
    )
    result = _step(after, episodes, padded(action)[None, None], task)
    return jax.tree.map(lambda x: np.asarray(x)[0, 0], result)
