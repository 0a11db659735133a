<mujoco model="unimal">
  <compiler angle="radian"/>

  <option timestep="0.00833333" integrator="implicit"/>

  <worldbody>
    <geom name="floor" size="0 0 1" type="plane" friction="1 0.1 0.1"/>
    <light pos="0 0 5" type="directional"/>
    <body name="head" pos="0 0 0.64">
      <joint name="root" type="free"/>
      <geom name="head" size="0.1" friction="0.7 0.1 0.1" density="800"/>
      <body name="limb0" pos="-0.05 0.05 -0.07">
        <joint name="limb0_x" solimplimit="0 0.99 0.01" stiffness="1" range="-1.0472 1.0472" armature="1" damping="1" pos="0.02 -0.02 0.04" axis="0.853553 0.146447 -0.5"/>
        <geom name="limb0" size="0.05 0.223159" pos="-0.11 0.11 -0.16" quat="0.926547 0.265999 0.265999 0" type="capsule" friction="0.7 0.1 0.1" density="700"/>
        <body name="limb1" pos="-0.18 0.26 -0.32">
          <joint name="limb1_x" solimplimit="0 0.99 0.01" stiffness="1" range="-1.0472 0" armature="1" damping="1" pos="-0.04 -0.04 0" axis="0.5 -0.5 0.707107"/>
          <geom name="limb1" size="0.05 0.226274" pos="0.16 0.16 0" quat="0.707107 0.5 -0.5 0" type="capsule" friction="0.7 0.1 0.1" density="700"/>
          <body name="limb2" pos="0.36 0.36 0">
            <joint name="limb2_x" solimplimit="0 0.99 0.01" stiffness="1" range="0 1.0472" armature="1" damping="1" pos="-0.04 -0.04 0" axis="0.5 -0.5 0.707107"/>
            <geom name="limb2" size="0.05 0.226274" pos="0.16 0.16 0" quat="0.707107 0.5 -0.5 0" type="capsule" friction="0.7 0.1 0.1" density="700"/>
            <site name="limb2" pos="0.32 0.32 0"/>
          </body>
        </body>
      </body>
      <body name="limb3" pos="-0.05 -0.05 -0.07">
        <joint name="limb3_x" solimplimit="0 0.99 0.01" stiffness="1" range="-1.0472 1.0472" armature="1" damping="1" pos="0.02 0.02 0.04" axis="0.853553 -0.146447 -0.5"/>
        <geom name="limb3" size="0.05 0.223159" pos="-0.11 -0.11 -0.16" quat="0.926547 -0.265999 0.265999 0" type="capsule" friction="0.7 0.1 0.1" density="700"/>
        <body name="limb4" pos="-0.18 -0.26 -0.32">
          <joint name="limb4_x" solimplimit="0 0.99 0.01" stiffness="1" range="-1.0472 0" armature="1" damping="1" pos="-0.04 0.04 0" axis="0.5 0.5 0.707107"/>
          <geom name="limb4" size="0.05 0.226274" pos="0.16 -0.16 0" quat="0.707107 -0.5 -0.5 0" type="capsule" friction="0.7 0.1 0.1" density="700"/>
          <body name="limb5" pos="0.36 -0.36 0">
            <joint name="limb5_x" solimplimit="0 0.99 0.01" stiffness="1" range="0 1.0472" armature="1" damping="1" pos="-0.04 0.04 0" axis="0.5 0.5 0.707107"/>
            <geom name="limb5" size="0.05 0.226274" pos="0.16 -0.16 0" quat="0.707107 -0.5 -0.5 0" type="capsule" friction="0.7 0.1 0.1" density="700"/>
            <site name="limb5" pos="0.32 -0.32 0"/>
          </body>
        </body>
      </body>
      <body name="limb6" pos="-0.07 0 -0.07">
        <joint name="limb6_x" solimplimit="0 0.99 0.01" stiffness="1" range="-1.0472 1.0472" armature="1" damping="1" pos="0.04 0 0.04" axis="0.707107 0 -0.707107"/>
        <joint name="limb6_y" solimplimit="0 0.99 0.01" stiffness="1" range="-0.785398 0" armature="1" damping="1" pos="0.04 0 0.04" axis="0 1 0"/>
        <geom name="limb6" size="0.05 0.226274" pos="-0.16 0 -0.16" quat="0.92388 0 0.382683 0" type="capsule" friction="0.7 0.1 0.1" density="700"/>
        <site name="limb6" pos="-0.32 0 -0.32"/>
      </body>
    </body>
  </worldbody>

  <contact>
    <exclude body1="limb0" body2="limb3"/>
    <exclude body1="limb0" body2="limb6"/>
    <exclude body1="limb3" body2="limb6"/>
  </contact>

  <actuator>
    <general name="limb0_x" joint="limb0_x" ctrlrange="-1 1" gear="150"/>
    <general name="limb1_x" joint="limb1_x" ctrlrange="-1 1" gear="300"/>
    <general name="limb2_x" joint="limb2_x" ctrlrange="-1 1" gear="150"/>
    <general name="limb3_x" joint="limb3_x" ctrlrange="-1 1" gear="150"/>
    <general name="limb4_x" joint="limb4_x" ctrlrange="-1 1" gear="300"/>
    <general name="limb5_x" joint="limb5_x" ctrlrange="-1 1" gear="150"/>
    <general name="limb6_x" joint="limb6_x" ctrlrange="-1 1" gear="250"/>
    <general name="limb6_y" joint="limb6_y" ctrlrange="-1 1" gear="300"/>
  </actuator>

  <sensor>
    <force site="limb2" name="limb2_force"/>
    <torque site="limb2" name="limb2_torque"/>
    <force site="limb5" name="limb5_force"/>
    <torque site="limb5" name="limb5_torque"/>
    <force site="limb6" name="limb6_force"/>
    <torque site="limb6" name="limb6_torque"/>
  </sensor>
</mujoco>
