"""DARLEI (Nair, Shafiee and Wong): bodies evolve, and each learns to move within its lifetime.

`darlei.settings.Experiment` describes a run, and `darlei.training.coordinator.train` runs it.
"""
