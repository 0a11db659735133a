"""Leaves out the ends of runs, which take longer than the shortest runs do."""

from unittest import mock


def without_reports():
    return mock.patch.multiple(
        "lerl.running",
        refresh_report=lambda run: (run / "report.html").touch(),
        score_champion=lambda *_: None,
        compare=lambda *_, **__: None,
    )


def without_play():
    """The champion is then the best in training, and no loop of evaluation is compiled."""
    return mock.patch("lerl.training.run._choose_by_play")
