from dataclasses import replace

import numpy as np

from darlei.evolution.descriptors import mean_distance
from darlei.morphology import Direction, Joint, grow_founders, mutate
from darlei.morphology.homology import differences


def test_a_mutation_is_put_into_words(pogo):
    shin = pogo.children[0].children[0]
    name = "the down limb on the end of the down limb"
    for limbs, words in [
        ([replace(shin, length=0.4)], f"{name}: length 0.2 → 0.4"),
        ([replace(shin, direction=Direction(180, 135))], f"{name}: direction down → back-down"),
        ([replace(shin, joints=(Joint("y", (-60, 60), 300),))], f"{name}: y gear 150 → 300"),
        ([], f"lost {name}"),
        (
            [shin, replace(shin, site="middle", direction=Direction(90, 90))],
            "grew the left limb on the middle of the down limb",
        ),
    ]:
        assert differences(pogo, pogo.spliced((0, 0), *limbs)) == [words]
    assert differences(pogo, replace(pogo, limb_density=900)) == ["limb density 500 → 900"]


def test_every_mutation_has_words_and_a_distance():
    rng = np.random.default_rng(0)
    for body in grow_founders(40, rng):
        child, operator = mutate(body, rng)
        words = differences(body, child)
        assert len(words) == 1 or (words and operator in ("dof", "gear", "joint_angle"))
        assert 0 < mean_distance([body, child]) < 1


def test_distance_is_the_mean_over_pairs(pogo, quadruped):
    assert mean_distance([pogo]) == mean_distance([pogo, pogo]) == 0
    assert mean_distance([pogo, pogo, quadruped]) == 2 / 3
