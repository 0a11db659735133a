"""Rigid-body physics: the world, one small interface, and MuJoCo and MJX behind it."""
