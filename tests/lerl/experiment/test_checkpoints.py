import numpy as np
import pytest

from lerl.experiment.checkpoints import Checkpoints


@pytest.mark.parametrize("name", ["back\\slash", "50% ?#&|", "gs:", "a.__lock", "ü 漢字"])
def test_any_folder_holds_its_checkpoints_and_nothing_lands_beside_it(name, tmp_path):
    checkpoints = Checkpoints(tmp_path / name / "checkpoints")
    for number in (1, 2):
        checkpoints.save(number, [("weights", np.arange(2 + number))])
    assert [path.name for path in tmp_path.iterdir()] == [name]
    with checkpoints.open(2) as stored:
        assert stored["weights"].tolist() == [0, 1, 2, 3]
