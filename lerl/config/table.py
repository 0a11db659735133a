"""The one table of Dopamine's Gin names: those that are used, ignored or refused."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from lerl import networks, upgrade
from lerl.algorithms import PPO, PQN, SAC, Algorithm
from lerl.algorithms import dopamine as agents
from lerl.algorithms.dopamine.imports import dqn_agent, full_rainbow_agent
from lerl.common.gin.bind import GinTable, gin_names
from lerl.common.gin.names import Vocabulary
from lerl.common.gin.read import read_gin
from lerl.envs.atari import create_atari_environment
from lerl.envs.compiled import create_gymnax_environment
from lerl.envs.gym import create_gym_environment
from lerl.envs.minatar import create_minatar_env
from lerl.evolution import Evolution
from lerl.replay import Dataset, Replay
from lerl.settings import Runner

# Used.


@dataclasses.dataclass(frozen=True)
class AgentEntry:
    """An algorithm, and the name under which Gin binds its settings."""

    settings: type[Algorithm]
    selector: str
    # What the agent's own files leave to their runner, and to Atari's preprocessing.
    runner_defaults: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    atari_defaults: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    @property
    def seed_name(self) -> str:
        """The Gin name of the run's seed. Dopamine binds it on the agent."""
        return f"{self.stock.selector}.seed" if self.stock else "Run.seed"

    @property
    def stock(self) -> "AgentEntry | None":
        """The entry of the shipped agent that this one is, or derives from."""
        entries = {entry.settings: entry for entry in AGENTS.values()}
        return next((entries[kind] for kind in self.settings.__mro__ if kind in entries), None)

    @property
    def names_of_a_subclass(self) -> list[str]:
        """The Gin names in which a user's subclass of one of our agents differs from that agent."""
        if self.stock is None or self.stock == self:
            return []
        return [AGENT_NAME, *(set(self.names.values()) - set(self.stock.names.values()))]

    @property
    def names(self) -> dict[str, str]:
        """Each field's Gin name.

        Dopamine's full Rainbow leaves the common settings to its base class, so they are bound on
        `JaxDQNAgent`, and the Atari 100k agent leaves most to both. The other subclasses pass their
        own values, which hides those bindings. A user's subclass keeps the names that it inherits.
        """
        names = gin_names(self.settings, self.selector)
        if self.stock and self.stock != self:
            return names | self.stock.names
        if self.settings is agents.Atari100kRainbow:
            inherited = AGENTS["full_rainbow"].names
            names |= {k: name for k, name in inherited.items() if k not in ("network", "mse_loss")}
        if self.settings is agents.FullRainbow:
            names |= gin_names(agents.Agent, "JaxDQNAgent", without=("network", "epsilon_fn"))
        return names


AGENTS = {
    "jax_dqn": AgentEntry(agents.DQN, "JaxDQNAgent"),
    "jax_rainbow": AgentEntry(agents.Rainbow, "JaxRainbowAgent"),
    "jax_quantile": AgentEntry(agents.Quantile, "JaxQuantileAgent"),
    "jax_implicit_quantile": AgentEntry(agents.ImplicitQuantile, "JaxImplicitQuantileAgent"),
    "full_rainbow": AgentEntry(agents.FullRainbow, "JaxFullRainbowAgent"),
    "atari_100k_rainbow": AgentEntry(
        agents.Atari100kRainbow,
        "Atari100kRainbowAgent",
        runner_defaults={"exact_steps": True, "evaluation_episodes": 100},
        atari_defaults={"max_noops": 30},
    ),
    "gapls": AgentEntry(agents.Gapls, "GaplsAgent"),
    "pqn": AgentEntry(PQN, "PQNAgent"),
    "ppo": AgentEntry(PPO, "PPOAgent"),
    "sac": AgentEntry(SAC, "SACAgent"),
}


def entry_of(kind: type[Algorithm]) -> tuple[str | type[Algorithm], AgentEntry]:
    """Returns the `create_agent.agent_name` that stands for an algorithm, and its entry."""
    for name, entry in AGENTS.items():
        if entry.settings is kind:
            return name, entry
    return kind, AgentEntry(kind, kind.__name__)


AGENT_NAME = "create_agent.agent_name"
CONTINUOUS_AGENT_NAME = "create_continuous_agent.agent_name"
_RUNNERS = ("Runner", "TrainRunner", "ContinuousRunner", "ContinuousTrainRunner")
ENVIRONMENT = tuple(f"{runner}.create_environment_fn" for runner in _RUNNERS)
OPTIMIZER = gin_names(agents.Optimizer, "create_optimizer")
RUNNER = gin_names(Runner, "Runner") | {"schedule": "create_runner.schedule"}
EVOLUTION = gin_names(Evolution, "Evolution")
REPLAY = gin_names(Replay, "ReplayBuffer") | {
    "priority_exponent": "PrioritizedSamplingDistribution.priority_exponent"
}
RUN_SETTINGS = {"optimizer": OPTIMIZER, "replay": REPLAY}  # See `Algorithm.run_settings`.
DATASET = gin_names(Dataset, "Dataset")
# Dopamine's MinAtar files still use the names of its retired replays.
RETIRED_REPLAYS = ("OutOfGraphReplayBuffer", "OutOfGraphPrioritizedReplayBuffer")
RETIRED_REPLAY_NAMES = {"max_capacity": "replay_capacity", "batch_size": "batch_size"}

# Dopamine's names for settings that are stored under others. Whichever is bound last counts.
_RUNNERS_100K = ("MaxEpisodeEvalRunner", "DataEfficientAtariRunner")
RUNNER_ALIASES = {field: [f"ContinuousRunner.{field}"] for field in RUNNER}
RUNNER_ALIASES["schedule"] = ["create_continuous_runner.schedule"]
RUNNER_ALIASES["evaluation_episodes"] += [f"{name}.num_eval_episodes" for name in _RUNNERS_100K]
RUNNER_ALIASES["num_envs"] += [f"{_RUNNERS_100K[1]}.num_train_envs"]
# What this switch of Dopamine's stands for.
PPO_ON_ATARI = "create_atari_environment.use_ppo_preprocessing"
PPO_PREPROCESSING = {"max_noops": 30, "terminal_on_life_loss": True}
ATARI_ALIASES = {
    **{
        name: [f"AtariPreprocessing.{name}"]
        for name in ("frame_skip", "terminal_on_life_loss", "screen_size")
    },
    "max_noops": [f"{runner}.max_noops" for runner in _RUNNERS_100K],
}
ALIASES = [name for names in (RUNNER_ALIASES | ATARI_ALIASES).values() for name in names]

# What `@name` finds without an `import` line.
PARTS: dict[str, Any] = {
    part.__name__: part
    for part in (
        create_atari_environment,
        create_gym_environment,
        create_gymnax_environment,
        create_minatar_env,
        dqn_agent.identity_epsilon,
        dqn_agent.linearly_decaying_epsilon,
        full_rainbow_agent.zero_epsilon,
        *(getattr(networks, name) for name in networks.__all__ if not name.endswith("Type")),
    )
}

_CLASSIC_SIZES = {"CARTPOLE": 4, "ACROBOT": 6, "LUNAR": 8, "MOUNTAINCAR": 2}
_MINATAR_CHANNELS = {"ASTERIX": 4, "BREAKOUT": 4, "FREEWAY": 7, "SEAQUEST": 10, "SPACE_INVADERS": 6}
CONSTANTS: dict[str, Any] = {
    **{f"gym_lib.{name}_OBSERVATION_SHAPE": (size, 1) for name, size in _CLASSIC_SIZES.items()},
    **{f"gym_lib.{name}_STACK_SIZE": 1 for name in _CLASSIC_SIZES},
    **{f"gym_lib.{name}_OBSERVATION_DTYPE": "float64" for name in _CLASSIC_SIZES},
    **{f"jax_networks.{name}_OBSERVATION_DTYPE": "float64" for name in _CLASSIC_SIZES},
    **{f"minatar_env.{name}_SHAPE": (10, 10, size) for name, size in _MINATAR_CHANNELS.items()},
    "minatar_env.DTYPE": "float64",
    "sac_agent.STATE_DTYPE": "float32",
    "sac_agent.IMAGE_DTYPE": "uint8",
    "jax_networks.CARTPOLE_MIN_VALS": (-2.4, -5.0, -math.pi / 12, -math.pi * 2),
    "jax_networks.CARTPOLE_MAX_VALS": (2.4, 5.0, math.pi / 12, math.pi * 2),
    "jax_networks.ACROBOT_MIN_VALS": (-1.0, -1.0, -1.0, -1.0, -5.0, -5.0),
    "jax_networks.ACROBOT_MAX_VALS": (1.0, 1.0, 1.0, 1.0, 5.0, 5.0),
    "jax_networks.MOUNTAINCAR_MIN_VALS": (-1.2, -0.07),
    "jax_networks.MOUNTAINCAR_MAX_VALS": (0.6, 0.07),
}

# Ignored: they cannot change what is learned. Each is named once, with its reason.


def _for_every_agent(parameters: Mapping[str, str]) -> dict[str, str]:
    return {
        f"{entry.selector}.{parameter}": reason
        for entry in AGENTS.values()
        for parameter, reason in parameters.items()
    }


_LOGGING = "every iteration is logged, under fixed names"
_OWN_REPLAY = "lerl has a replay of its own"
IGNORED: dict[str, str] = {
    **_for_every_agent(
        {
            "observation_dtype": "frames keep the environment's type",
            "summary_writing_frequency": _LOGGING,
            "collector_allowlist": _LOGGING,
            "allow_partial_reload": "Dopamine's checkpoints are not read",
            "use_new_replay_buffer": "Dopamine has dropped it",
        }
    ),
    "JaxImplicitQuantileAgent.replay_scheme": "Dopamine's IQN always samples uniformly",
    "create_optimizer.name": "the agent's `optimizer` chooses it, as in Dopamine",
    "create_agent.debug_mode": "TensorBoard events are always written",
    **{
        f"{runner}.{name}": reason
        for runner in ("Runner", "ContinuousRunner")
        for name, reason in {
            "checkpoint_file_prefix": "Dopamine's checkpoints are not written",
            "logging_file_prefix": _LOGGING,
            "log_every_n": _LOGGING,
            "use_legacy_logger": _LOGGING,
        }.items()
    },
    "SACAgent.action_dtype": "actions have the environment's type",
    **dict.fromkeys(
        (
            f"Checkpointer.{name}"
            for name in ("checkpoint_frequency", "checkpoint_duration", "keep_every")
        ),
        "Dopamine's checkpoints are not written",
    ),
    "Runner.fine_grained_print_to_console": _LOGGING,
    "Logger.logs_duration": _LOGGING,
    "CollectorDispatcher.collectors": _LOGGING,
    "ReplayBuffer.compress": _OWN_REPLAY,
    "ReplayBuffer.checkpoint_duration": _OWN_REPLAY,
    "PrioritizedSamplingDistribution.max_capacity": "ReplayBuffer.max_capacity sets it",
    "create_gym_environment.use_legacy_gym": "Gymnasium serves every name",
    "create_minatar_env.seed": "the run's seed decides",
    **dict.fromkeys(
        (
            f"{_RUNNERS_100K[1]}.{name}"
            for name in ("parallel_eval", "num_eval_envs", "eval_one_to_one")
        ),
        "each evaluation episode has a seed of its own",
    ),
    f"{_RUNNERS_100K[1]}.log_normalized_scores": "`lerl compare` normalises scores",
}

# Refused, unless they are bound to Dopamine's default: (that default, the reason).

FIXED: dict[str, tuple[Any, str]] = {
    **{
        f"{agent}.eval_mode": (False, "set create_runner.schedule to evaluate")
        for agent in ("JaxDQNAgent", "PPOAgent", "SACAgent")
    },
    "PPOAgent.update_horizon": (1, "PPOAgent.lambda_ sets how far its returns look ahead"),
    "PPOAgent.action_limits": (None, "actions are scaled to the environment's own bounds"),
    "JaxDQNAgent.preprocess_fn": (None, "do it inside the network"),
    "JaxFullRainbowAgent.preprocess_fn": (None, "do it inside the network"),
    "AtariPreprocessing.use_legacy_gym": (False, "games come from ale-py"),
    "DataEfficientAtariRunner.game_name": (None, "bind create_atari_environment.game_name"),
    "create_atari_environment.use_legacy_gym": (False, "games come from ale-py"),
    "create_atari_environment.continuous_action_threshold": (None, "actions must be discrete"),
}

REFUSED_SELECTORS: dict[str, str] = {
    "SPRAgent": "SPR learns from sequences, which the replay does not give",
    "DQNAgent": "it is a TensorFlow agent; use JaxDQNAgent",
    "RainbowAgent": "it is a TensorFlow agent; use JaxRainbowAgent",
    "ImplicitQuantileAgent": "it is a TensorFlow agent; use JaxImplicitQuantileAgent",
}

_SECTIONS = (OPTIMIZER, RUNNER, EVOLUTION, REPLAY, DATASET)
_NAMES = [
    AGENT_NAME,
    CONTINUOUS_AGENT_NAME,
    *ENVIRONMENT,
    *ALIASES,
    *IGNORED,
    *FIXED,
    *(n for s in _SECTIONS for n in s.values()),
]
VOCABULARY = Vocabulary(
    selectors={"Run", "Tasks", *RETIRED_REPLAYS, *(name.partition(".")[0] for name in _NAMES)},
    parts=PARTS,
    open_modules=("dopamine.jax.networks",),
)


def read(files: Sequence[str | Path], bindings: Sequence[str]) -> GinTable:
    """Reads Gin without importing Dopamine's modules, several of which cannot be imported."""
    text = read_gin(
        files,
        bindings,
        constants=CONSTANTS,
        answered_imports=("dopamine", "gin"),
        beneath=upgrade.bindings_beneath,
    )
    return GinTable(text, VOCABULARY)
