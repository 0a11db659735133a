"""What becomes of a command whose terminal or reader goes away."""

import signal
import subprocess
import sys

import pytest

from lerl.common import stopping


@pytest.mark.parametrize(("before", "stops"), [(signal.SIG_DFL, True), (signal.SIG_IGN, False)])
def test_sighup_stops_a_run_unless_nohup_ignores_it(before, stops):
    usual, received = signal.signal(signal.SIGHUP, before), []
    try:
        with stopping.deferring_signals():
            signal.raise_signal(signal.SIGHUP)
            stopping.raise_if_stopped()
    except stopping.Stopped as stop:
        received.append(stop.signal_number)
    finally:
        signal.signal(signal.SIGHUP, usual)
    assert received == ([signal.SIGHUP] if stops else [])


def test_work_goes_on_after_its_reader_has_left(tmp_path):
    program = """
import pathlib, sys
from lerl.common.reporting.progress import Progress
from lerl.common.terminal import show
with Progress(2, pathlib.Path(sys.argv[1])) as progress:
    input()
    progress.say("Nobody reads this.")
    show("Nor this.")
"""
    command = [sys.executable, "-c", program, tmp_path / "log"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, **pipes) as process:
        process.stdout.close()
        process.stdin.write(b"\n")
    assert process.returncode == 0
    assert "Nobody reads this." in (tmp_path / "log").read_text()
