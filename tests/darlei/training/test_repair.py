"""A finished run whose policies have been damaged."""

import shutil

from numpy.testing import assert_equal

from darlei.__main__ import main
from darlei.run_files import read_policy
from tests.fixtures.make import FORMAT_1, RELEASE_0_2


def test_a_race_restores_a_policy_from_its_paused_lifetime(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("darlei.running._score_and_report", lambda _: None)
    run = shutil.copytree(RELEASE_0_2 / "darlei_racing", tmp_path / "run")
    originals = {path: read_policy(path) for path in run.glob("bodies/[13].policy.npz")}
    (run / "bodies/1.policy.npz").write_bytes(b"damaged")
    (run / "bodies/3.policy.npz").unlink()
    assert main(["train", f"--base_dir={run}"]) == 0
    assert "1.policy.npz was damaged, and is restored" in capsys.readouterr().err
    assert_equal({path: read_policy(path) for path in originals}, originals)


def test_a_champion_that_cannot_be_restored_is_named(tmp_path, capsys):
    run = shutil.copytree(FORMAT_1 / "darlei", tmp_path / "run")
    (run / "report.html").touch()
    (run / "bodies/1.policy.npz").write_bytes(b"damaged")
    assert main(["train", f"--base_dir={run}"]) == 2
    assert "1.policy.npz is missing, or does not hold the champion's" in capsys.readouterr().err
