"""A finished run whose policies have been damaged."""

import shutil

import pytest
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


@pytest.mark.parametrize(("id", "named"), [(1, "1.policy.npz (the champion's)."), (0, "0.policy")])
def test_a_policy_that_cannot_be_restored_is_named(tmp_path, capsys, id, named):
    run = shutil.copytree(FORMAT_1 / "darlei", tmp_path / "run")
    (run / "report.html").touch()
    (run / f"bodies/{id}.policy.npz").write_bytes(b"damaged")
    assert main(["train", f"--base_dir={run}"]) == 2
    assert f"the run has no copy: {run}/bodies/{named}" in capsys.readouterr().err


def test_any_run_that_finishes_keeps_a_copy_of_its_champion(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("darlei.analysis.report.refresh_report", lambda _: None)
    monkeypatch.setattr("darlei.analysis.scoring.unscored", lambda _: [])
    run = shutil.copytree(FORMAT_1 / "darlei", tmp_path / "run")
    assert main(["train", f"--base_dir={run}"]) == 0  # It has yet to write its report.
    original = read_policy(run / "bodies/1.policy.npz")
    for id in (0, 1):
        (run / f"bodies/{id}.policy.npz").write_bytes(b"damaged")
    assert main(["train", f"--base_dir={run}"]) == 0
    assert_equal(read_policy(run / "bodies/1.policy.npz"), original)
    assert f"no copy: {run}/bodies/0.policy.npz." in capsys.readouterr().err
