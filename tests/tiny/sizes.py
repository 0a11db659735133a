"""Makes every run tiny, by capping its settings as they are made.

So a command or a script runs exactly as it is written, and its runs share their compiled programs.
"""

import json
import os
from pathlib import Path

from lerl.common.settings import Settings

# By class, and so also for its subclasses.
CAPS = {
    "Runner": {
        "num_iterations": 6,
        "training_steps": 64,
        "evaluation_steps": 32,
        "max_steps_per_episode": 32,
        "num_envs": 4,
        "playoff_episodes": 2,
    },
    "OffPolicy": {"min_replay_history": 32},
    "Replay": {"max_capacity": 1_000, "batch_size": 8},
    "PQN": {"num_steps": 4, "num_minibatches": 2},
    "Lifetime": {"num_steps": 2048, "num_envs": 8, "fitness_episodes": 2, "inherited_steps": 512},
    "PPO": {"epochs": 1, "num_epochs": 1, "update_period": 64, "batch_size": 32},  # Both systems'.
    "SAC": {"hidden_units": 16},
    "Task": {"episode_steps": 16},
    "Tournament": {
        "population_size": 4,
        "tournaments_per_generation": 1,
        "num_generations": 1,
        "size": 2,
        "total_steps": 60_000,
        "playoff_episodes": 2,
    },
    "Racing": {"playoff_episodes": 2, "min_episode_steps": 2},
    "Workers": {"count": 1},
}
_VARIABLE = "TINY_CAPS"
_check = Settings.__post_init__


def cap_and_check(settings):
    caps = json.loads(os.environ.get(_VARIABLE, "{}"))
    for kind in type(settings).__mro__:
        for name, most in caps.get(kind.__name__, {}).items():
            value = getattr(settings, name, None)
            is_unbounded = name == "max_steps_per_episode" and value is None
            if is_unbounded or (isinstance(value, int | float) and value > most):
                object.__setattr__(settings, name, most)
    if halvings := getattr(settings, "halvings", None):
        object.__setattr__(settings, "halvings", tuple(range(1, len(halvings) + 1)))
    _check(settings)


def shrink(monkeypatch, **changes):
    """Caps the settings here and in every child process. `changes` replace the caps of a class."""
    monkeypatch.setattr(Settings, "__post_init__", cap_and_check)
    monkeypatch.setenv(_VARIABLE, json.dumps(CAPS | changes))
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=os.pathsep)
