import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import lerl
from lerl.records import Run
from tests.tiny.sizes import shrink

pytestmark = pytest.mark.usefixtures("only_training")

EXAMPLES = Path(__file__).parents[2] / "examples" / "lerl"


@pytest.fixture(autouse=True)
def _in_the_examples_folder(monkeypatch):
    monkeypatch.chdir(EXAMPLES)
    monkeypatch.setattr(sys, "path", sys.path.copy())


def trained(folder, file):
    lerl.run_gin(folder, [file])
    return Run.read(folder)


@pytest.mark.slow
def test_from_python(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["from_python.py", str(tmp_path)])
    runpy.run_path("from_python.py")
    assert Run.read(tmp_path).evaluation.estimate.value >= 0.9


@pytest.mark.slow
def test_a_darlei_champion_learns_further_as_a_population(tmp_path, monkeypatch):
    shrink(monkeypatch)
    source = EXAMPLES.parents[1] / "tests/fixtures/format_1/darlei"
    monkeypatch.setattr(sys, "argv", ["darlei_champion.py", str(source), str(tmp_path)])
    runpy.run_path("darlei_champion.py")
    run = Run.read(tmp_path)
    assert np.isfinite(run.metrics["loss"]).all()
    assert "advance" in run.infos
    assert len(lerl.evaluate(tmp_path, episodes=1).returns) == 1


@pytest.mark.slow
def test_own_environment(tmp_path):
    run = trained(tmp_path, "own_environment.gin")
    assert run.metrics["train_return"][-1].max() == pytest.approx(1 - 7 * 0.1, abs=0.05)
    evaluation = lerl.evaluate(tmp_path, episodes=2, video=tmp_path / "corridor.gif")
    assert evaluation.returns == pytest.approx((0.3, 0.3))
    assert (tmp_path / "corridor.gif").read_bytes().startswith(b"GIF8")


def test_gymnax_environment_with_own_network_and_potential(tmp_path):
    """The file includes `gymnax_environment.gin`, so one run tests both."""
    run = trained(tmp_path, "own_network_and_potential.gin")
    returns = run.metrics["train_return"]
    assert returns[0].max() < 0 < returns[-1].max()
    assert run.description["perception"] == ["cortex", "retina"]
    assert lerl.load_weights(tmp_path)["params"]["cortex"]["kernel"].shape == (48, 48)
    (line,) = run.evolutions
    scores, survives = np.array(line["scores"]), [not parents for parents in line["parents"]]
    by_score = (scores - scores.min()) / np.ptp(scores)
    assert_allclose(np.array(line["lineage_after"])[survives], by_score[survives], atol=1e-5)


@pytest.mark.parametrize(
    ("name", "label"),
    [
        ("double_dqn", "DoubleDQN"),
        ("munchausen_dqn", "MunchausenDQN"),
        ("discrete_ppo", "DiscretePPO"),
        ("soft_q", "SoftQ"),
    ],
)
def test_an_agent_of_ones_own_learns_and_is_stored_and_played_as_itself(name, label, tmp_path):
    few = ["Evolution.num_general=0", "Evolution.num_crossovers=0", "Runner.num_iterations=10"]
    lerl.run_gin(tmp_path, [f"{name}.gin"], few)
    run = Run.read(tmp_path)
    assert run.description["agent"] == label
    assert "._src." not in (tmp_path / "config.gin").read_text()
    assert run.metrics["train_return"][0].mean() < 60
    assert lerl.evaluate(tmp_path, episodes=5).estimate.value > 120
