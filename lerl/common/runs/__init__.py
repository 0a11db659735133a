"""Keeps a run's directory and checkpoints, and takes the run from its start to its report."""
