"""Where each name in `lerl.__all__` lives."""

# ruff: noqa: F401
from lerl.algorithms import PPO, PQN, SAC, Algorithm, OffPolicy, Rollout
from lerl.algorithms.dopamine import (
    DQN,
    Atari100kRainbow,
    FullRainbow,
    Gapls,
    ImplicitQuantile,
    Optimizer,
    Quantile,
    Rainbow,
)
from lerl.analysis.compare import compare
from lerl.analysis.report import write_report
from lerl.analysis.scoring import evaluate
from lerl.common.errors import InputError, RunError
from lerl.envs.atari import create_atari_environment
from lerl.envs.compiled import create_gymnax_environment
from lerl.envs.gym import create_gym_environment
from lerl.envs.minatar import create_minatar_env
from lerl.evolution import Evolution
from lerl.exporting import export
from lerl.playing import Policy
from lerl.policy import load_policy, load_weights
from lerl.population import MemberState
from lerl.replay import Dataset, Replay
from lerl.running import fit, run_experiment, run_gin
from lerl.settings import Experiment, Runner
