"""A robot that is written as people write them, with most of what MJCF allows."""

import itertools

ANT, HUMANOID = "gymnasium:ant.xml", "gymnasium:humanoid.xml"

SCENE = """<mujoco model="rover">
  <include file="parts/rover.xml"/>
  <asset>
    <texture name="grid" type="2d" builtin="checker" width="8" height="8"/>
    <material name="ground" texture="grid"/>
  </asset>
  <worldbody>
    <geom name="ground" type="plane" size="5 5 .1" material="ground" friction=".8" conaffinity="3"/>
    <body name="ball" pos="9 9 1"><freejoint/><geom size=".1"/></body>
  </worldbody>
  <contact><pair geom1="tip" geom2="ground" friction=".3 .3 .01 .01 .01" condim="3"/></contact>
  <sensor><jointpos joint="hip"/></sensor>
  <keyframe>
    <key name="home" qpos="3 4 .5 .7071068 .7071068 0 0 .2 -.4 0 0 0  9 9 1 1 0 0 0"/>
  </keyframe>
</mujoco>"""
# Its root's y is up. `shell` only shows it, and `tip` touches the ground only as a pair.
ROVER = """<mujoco>
  <compiler angle="radian" meshdir="meshes"/>
  <option timestep=".004" integrator="implicitfast" cone="elliptic"/>
  <default>
    <joint damping=".2" armature=".02" axis="0 0 1"/>
    <geom contype="2" conaffinity="0" density="400"/>
    <default class="leg">
      <geom type="capsule" size=".03"/>
      <position kp="30" dampratio="1" inheritrange="1" forcerange="-9 9"/>
    </default>
  </default>
  <asset><mesh name="block" file="block.obj" scale=".2 .05 .1"/></asset>
  <worldbody>
    <body name="chassis" pos="3 4 .5" euler="1.5707963 0 0">
      <freejoint name="base"/>
      <inertial pos="0 .01 0" mass="3" diaginertia=".02 .06 .05"/>
      <geom type="mesh" mesh="block"/>
      <geom name="shell" type="mesh" mesh="block" pos="0 .02 0" contype="0"/>
      <frame pos=".15 0 0" euler="0 0 .1">
        <body name="thigh" childclass="leg">
          <joint name="hip" range="-.8 .9"/>
          <geom fromto="0 0 0 0 -.2 0" mass=".4"/>
          <body pos="0 -.2 0">
            <joint name="knee" range="-1.2 0" springref="-.3" stiffness="2"/>
            <geom name="shin" size=".02 .1" pos="0 -.1 0" zaxis="0 1 0"/>
            <geom name="tip" type="sphere" pos="0 -.2 0" contype="0"/>
          </body>
        </body>
      </frame>
      <body name="strut" pos="-.15 0 0">
        <joint name="spring" type="slide" axis="0 1 0" range="-.05 .05" stiffness="900"/>
        <geom type="box" size=".02 .1 .02" pos="0 -.1 0"/>
        <body name="wheel" pos="0 -.3 0">
          <joint name="axle"/>
          <geom type="cylinder" size=".12 .05"/>
        </body>
      </body>
      <body name="tail" pos="-.2 .05 0">
        <joint name="wag" range="-1 1"/>
        <geom type="mesh" mesh="block" pos="-.2 0 0" density="50"/>
      </body>
    </body>
  </worldbody>
  <tendon>
    <fixed name="cord"><joint joint="knee" coef="1"/><joint joint="wag" coef="-.5"/></fixed>
  </tendon>
  <actuator>
    <velocity name="drive" joint="axle" kv=".5" ctrlrange="-10 10"/>
    <motor name="pull" tendon="cord" gear="2"/>
    <position class="leg" joint="hip"/>
    <motor joint="knee" gear="-6" ctrlrange="-.5 1"/>
  </actuator>
</mujoco>"""
_CORNERS = "".join(f"v {x} {y} {z}\n" for x, y, z in itertools.product((-1, 1), repeat=3))
_SIDES = "1 2 4 3", "5 7 8 6", "1 5 6 2", "3 4 8 7", "1 3 7 5", "2 6 8 4"


def write_rover(folder, rover=ROVER):
    files = {"scene.xml": SCENE, "parts/rover.xml": rover}
    files["meshes/block.obj"] = _CORNERS + "".join(f"f {side}\n" for side in _SIDES)
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder / "scene.xml"
