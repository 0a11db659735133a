"""The tests of resuming rest on `tests/killing.py`, which must fail where no kill lands."""

import sys

import pytest

from tests import killing

SCRIPT = """
import json, pathlib, sys, time
status, seconds, flag = sys.argv[1:]
pathlib.Path(flag.partition("=")[2], "run.json").write_text(json.dumps({"status": status}))
print(1, file=sys.stderr)
time.sleep(int(seconds))
"""


def trainer(folder, status, seconds):
    """A command that leaves a run with `status`, reports some progress, and lingers."""
    return [sys.executable, "-S", "-c", SCRIPT, status, str(seconds), f"--base_dir={folder}"]


def test_only_a_kill_that_breaks_off_training_counts(tmp_path, monkeypatch):
    monkeypatch.setattr(killing, "KILLS", 1)
    killing.kill_at_random(trainer(tmp_path, "running", 600), r"(\d+)", 1)
    with pytest.raises(AssertionError, match="None of 1 kills"):
        killing.kill_at_random(trainer(tmp_path, "finished", 600), r"(\d+)", 1)
    with pytest.raises(AssertionError, match="ended before the kill"):
        killing.kill_when(trainer(tmp_path, "running", 0), lambda: False)
