"""The numbers behind the figures of learning speed, of the archive and of a gait."""

import math

import numpy as np
import pytest

from darlei import upgrade
from darlei.analysis.figures import archive, stills
from darlei.analysis.figures.learning import ReturnCurve, baldwin_effect
from darlei.analysis.history import History
from darlei.analysis.render.motion import Motion
from darlei.physics.world import world_spec
from darlei.settings import Tournament
from lerl.common import files


def test_the_expected_return_is_the_reward_over_the_length_that_endings_imply():
    curve = {"steps": np.array([10, 20, 30]), "step_reward": np.array([2, 2, 0.5])}
    # Half end at each of three steps: 1 + 1/2 + 1/4. A released run has only its pay for a fall.
    for endings in ({"termination_rate": [1, 0.5, 0]}, {"reward/death": np.array([-2, -1, 0])}):
        found = ReturnCurve.of(upgrade.learning_curve(curve | endings), episode_steps=3)
        np.testing.assert_allclose(found.returns, [2, 3.5, 1.5], rtol=1e-6)
    assert [found.steps_to(mark) for mark in (1, 3, 4)] == [10, 20, math.inf]


def test_the_baldwin_mark_is_the_founders_upper_quartile(dictated_run, tmp_path):
    run = dictated_run(tmp_path, [(100,), (500,), (450, 1), (399, 1)])
    rows = [{"steps": steps, "step_reward": steps / 400} for steps in (100, 200)]
    files.write_csv(run / "bodies/1.curve.csv", rows)
    numbers = baldwin_effect(History.read(run)).numbers
    assert [row["mark"] for row in numbers] == pytest.approx([400] * 4, abs=0.01)
    assert [row["steps_to_mark"] for row in numbers] == [math.inf, 200, 100, math.inf]


def test_coverage_and_qd_score_follow_the_best_of_each_cell(dictated_run, quadruped, tmp_path):
    records = [
        (3,),
        (-2, None, None, quadruped),
        (1, 0),
        (None, 0),
        (4, 1, "gear", quadruped),
        (5, 0),
    ]
    history = History.read(dictated_run(tmp_path, records))
    settings = Tournament(descriptors=[("limbs", 1, 5, 4)])
    rows = [tuple(row.values()) for row in archive.archive_growth(history, settings)]
    assert rows == [(1, 1, 0.25, 3), (2, 2, 0.5, 3), (3, 2, 0.5, 3), (5, 2, 0.5, 7), (6, 2, 0.5, 9)]
    tiles = archive.body_map(history, settings).numbers
    assert [(tile["limbs"], tile["id"], tile["fitness"]) for tile in tiles] == [
        (2, 5, 5),
        (4, 4, 4),
    ]


def test_the_stills_span_one_stride(pogo):
    model = world_spec(pogo).compile()
    walk = np.tile(model.qpos0, (400, 1))
    walk[:, 0], walk[:, 8] = np.arange(400) / 60, np.sin(2 * np.pi * np.arange(400) / 32)
    motion = Motion.of(pogo, model, walk)
    assert stills.stride_frames(motion) == 16
    travelled = [row["x"] for row in stills.gait(motion).numbers]
    np.testing.assert_allclose(np.diff(travelled), [4 / 60] * 7, atol=2e-3)
