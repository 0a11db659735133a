import itertools
import threading

import pytest

from lerl.training import phases


def test_more_tasks_than_cores_advance_together(monkeypatch):
    monkeypatch.setattr(phases, "available_cores", lambda: 1)
    noted = []
    last = phases.round_robin(
        [iter("ab"), iter("cde"), iter("f")], lambda *turn: noted.append(turn), threading.Event()
    )
    assert last == ["b", "e", "f"]
    assert noted[:3] == [(0, "a"), (1, "c"), (2, "f")]
    assert len(noted) == 6


def test_an_error_ends_the_other_tasks():
    tasks, cancelled = [itertools.count(), (1 / n for n in (1, 0))], threading.Event()
    with pytest.raises(ZeroDivisionError):
        phases.round_robin(tasks, lambda *turn: None, cancelled)
    assert cancelled.is_set()
