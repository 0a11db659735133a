import pytest

import lerl
from tests.lerl.shortcuts import without_play, without_reports

# Markup, and what Matplotlib would take for mathematics.
AWKWARD_NAME = "<img src=x onerror=alert(1)> $\\frac$ é"
SHORT_CARTPOLE = [
    "Runner.num_iterations=7",
    "Runner.evaluation_steps=100",
    "create_runner.schedule='continuous_train_and_eval'",
    "Evolution.cycle=2",
    "Runner.export_replay=True",
    "Evolution.zeta_o=0.4",
    "Evolution.zeta_m=0.7",
    "Evolution.zeta_c=0.6",
]


@pytest.fixture(scope="session")
def cartpole_run(tmp_path_factory):
    """A real run, which tests must only read."""
    folder = tmp_path_factory.mktemp("runs") / AWKWARD_NAME
    lerl.run_gin(folder, ["gin_configs/lerl/dqn_cartpole.gin"], SHORT_CARTPOLE, seed=3)
    return folder


@pytest.fixture
def no_reports():
    with without_reports():
        yield


@pytest.fixture
def only_training():
    with without_reports(), without_play():
        yield
