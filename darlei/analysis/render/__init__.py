"""Draws bodies at rest and in motion, without OpenGL."""
