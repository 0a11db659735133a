import sys

from lerl.common.reporting import progress


def test_the_pace_leaves_out_the_wait_for_compilation(monkeypatch, tmp_path, capsys):
    now = 0
    monkeypatch.setattr(progress.time, "monotonic", lambda: now)
    with progress.Progress(10_000, tmp_path / "log") as bar:
        now = 20
        bar.update(100)
        now = 40
        bar.update(2_100)
    assert capsys.readouterr().err == "21%, 100 steps/s, 0:01:19 left\n"
    assert (tmp_path / "log").read_text().endswith(" 21%, 100 steps/s, 0:01:19 left\n")


def test_the_time_left_counts_a_slower_end(monkeypatch):
    now = 0
    monkeypatch.setattr(progress.time, "monotonic", lambda: now)
    bar = progress.Progress(1000)
    bar.expect_slower_end(100, 4)
    for now, done in ((1, 10), (10, 100)):  # noqa: B007
        bar.update(done)
    assert bar.pace() == "10%, 10 steps/s, 0:02:00 left"


def test_a_terminal_gets_a_bar_and_lines_that_stay_text(monkeypatch, capsys):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    with progress.Progress(10) as bar:
        bar.update(5)
        bar.say("[bold]run[/oops]")
    shown = capsys.readouterr().err
    assert "[bold]run[/oops]" in shown
    assert "steps/s" in shown
    assert "━" in shown
