"""Rigid-body physics: the world, one small interface, and MuJoCo, MJX and Warp behind it."""
