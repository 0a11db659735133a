import dataclasses

import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from darlei.learning import lifetime
from darlei.learning.job import STILLBORN, Job
from darlei.morphology import Direction, Genotype, Joint, Limb
from darlei.settings import Stage

pytestmark = pytest.mark.usefixtures("unoptimised")


def test_a_lifetime_in_stages_learns_exactly_what_a_whole_one_does(quadruped, small):
    job = Job(0, 3, quadruped, small)
    whole, results, paused = lifetime.train_lifetime(job), [], None
    for number, (start, end) in enumerate([(0, 512), (512, 2048), (2048, 2048)]):
        stage = Stage(0, number, start, end, episodes=4, min_episode_steps=5 * (not number))
        results.append(
            lifetime.train_lifetime(dataclasses.replace(job, stage=stage, paused=paused))
        )
        paused = results[-1].paused
    for result in results[1:]:
        jax.tree.map(assert_array_equal, (result.policy, result.curve), (whole.policy, whole.curve))
    assert [result.steps for result in results] == [512, 2048, 2048]
    played = [round(4 * result.measures.episode_length) for result in results]
    assert np.subtract([result.cost for result in results], played).tolist() == [1024, 1536, 0]
    assert len({result.measures.fitness for result in (whole, *results[1:])}) == 3, "new episodes"


def test_a_body_that_cannot_stay_up_gets_no_lifetime(quadruped, small):
    """Its head starts so low that the drop to the floor alone halves its height."""
    flat = Genotype(500, 500, (Limb("head", 0.2, Direction(0, 90), (Joint("x", (-30, 30), 150),)),))
    stage = Stage(0, 0, 0, 512, episodes=4, min_episode_steps=24)
    result = lifetime.train_lifetime(Job(0, 0, flat, small, stage=stage))
    assert (result.status, result.steps, result.cost) == (STILLBORN, 0, 2 * 512)
    assert lifetime.train_lifetime(Job(0, 0, quadruped, small, stage=stage)).status == "ok"
