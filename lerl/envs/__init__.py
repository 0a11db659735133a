"""Environments: gymnax's, which are compiled, and those on the host, which Python steps.

A loop sees either kind as an `EnvBatch`. This file loads no JAX, so that a process which only steps
environments starts quickly.
"""

from lerl.envs.spec import AtariPreprocessing, EnvBatch, Spec, TimeStep
from lerl.envs.stepped import HostEnvironment

__all__ = ["AtariPreprocessing", "EnvBatch", "HostEnvironment", "Spec", "TimeStep"]
