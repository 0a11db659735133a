"""Where each name in `darlei.__all__` comes from."""

# ruff: noqa: F401
from darlei.analysis.compare import compare
from darlei.analysis.phylogeny import export_phylogeny
from darlei.analysis.render.portraits import draw_body
from darlei.analysis.report import write_report
from darlei.analysis.robustness import robustness
from darlei.analysis.scoring import evaluate
from darlei.config import from_gin
from darlei.evolution.search import Search
from darlei.morphology import Direction, Genotype, Joint, Limb
from darlei.morphology.importing import read_body
from darlei.morphology.robot import Robot
from darlei.morphology.robot_file import read_robot
from darlei.physics.world import write_body
from darlei.running import run_experiment, run_gin
from darlei.settings import (
    PPO,
    Arena,
    Changes,
    Contest,
    Design,
    Experiment,
    Founders,
    Lifetime,
    Physics,
    Racing,
    Run,
    Task,
    Tournament,
    Workers,
)
from darlei.tasks.rules import Rules
from darlei.trials.contest import contest
from darlei.trials.retrain import retrain
from darlei.trials.transfer import transfer
from darlei.wrappers import brax_env, gymnasium_env
from darlei.wrappers.export import export
from darlei.wrappers.policy import load_policy
from lerl.common.errors import InputError, RunError
