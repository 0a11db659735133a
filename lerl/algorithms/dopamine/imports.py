"""Imports Dopamine's networks and update functions. Every workaround for Dopamine is here.

dopamine-rl 4.1.2 does not import as it is: it needs `baselines` and `minatar`, which it does not
declare, and a tensorflow-probability that fails on this JAX. It also loads TensorFlow, and OpenCV,
which needs libGL. Nothing that we call uses any of those, so they are stood in for during the
import only. A later `import tensorflow` gets the real one.
"""

import contextlib
import importlib
import sys
import types
from collections.abc import Iterator
from typing import Any

_UNNEEDED = (
    "baselines",
    "baselines.common",
    "cv2",
    "dopamine.jax.replay_memory",
    "gym",
    "minatar",
    "tensorflow",
    "tensorflow_probability",
    "tensorflow_probability.substrates",
)
# Imported first, so that none of them meets a stand-in and keeps it.
_NEEDED = ("ale_py", "flax.linen", "gin", "gymnasium", "optax")


def _stand_in(name: str) -> type:
    """Returns a class, since Dopamine derives from some of these names at import."""
    if name.startswith("_"):
        raise AttributeError(name)
    return _HasEveryAttribute(name, (), {})


class _HasEveryAttribute(type):
    def __getattr__(cls, name: str) -> type:
        return _stand_in(name)


class _StandInModule(types.ModuleType):
    def __getattr__(self, name: str) -> Any:
        return _stand_in(name)


@contextlib.contextmanager
def _standing_in() -> Iterator[None]:
    for name in _NEEDED:
        importlib.import_module(name)
    absent = [name for name in _UNNEEDED if name not in sys.modules]
    sys.modules.update({name: _StandInModule(name) for name in absent})
    try:
        yield
    finally:
        for name in absent:
            del sys.modules[name]


with _standing_in():
    from dopamine.discrete_domains import atari_lib
    from dopamine.jax import networks
    from dopamine.jax.agents.dqn import dqn_agent
    from dopamine.jax.agents.full_rainbow import full_rainbow_agent
    from dopamine.jax.agents.implicit_quantile import implicit_quantile_agent
    from dopamine.jax.agents.quantile import quantile_agent
    from dopamine.jax.agents.rainbow import rainbow_agent
    from dopamine.labs.atari_100k import atari_100k_rainbow_agent
    from dopamine.labs.environments.minatar import minatar_env

__all__ = [
    "atari_100k_rainbow_agent",
    "atari_lib",
    "dqn_agent",
    "full_rainbow_agent",
    "implicit_quantile_agent",
    "minatar_env",
    "networks",
    "quantile_agent",
    "rainbow_agent",
]
