"""The coordinator's handling of failures, with lifetimes whose results the test dictates."""

import json
import multiprocessing
import os
import threading
import time

import pytest

from darlei.learning import lifetime
from darlei.learning.job import Job, Measures, Result
from darlei.settings import Experiment, Tournament
from darlei.training import coordinator, workers
from lerl.experiment.errors import RunError

EXPERIMENT = Experiment(tournament=Tournament(4, 2, 1))


def scripted_workers(failing):
    class Workers(workers.LocalWorkers):
        has_room = property(lambda self: not self.jobs)

        def __enter__(self):
            self.jobs = []
            return self

        def submit(self, job):
            self.jobs.append(job)

        def collect(self, timeout):
            job = self.jobs.pop()
            if job.id in failing:
                return [(job, Result("out of luck", 1.0))]
            return [(job, Result("ok", 1.0, measures=Measures(*[-5.0 - job.id] * 7, 0)))]

    return Workers


def test_a_failed_lifetime_keeps_its_place_and_loses(tmp_path, monkeypatch):
    monkeypatch.setattr(workers, "LocalWorkers", scripted_workers({0, 1, 3}))
    population = coordinator.train(EXPERIMENT, tmp_path)
    lines = [json.loads(line) for line in (tmp_path / "individuals.jsonl").read_text().splitlines()]
    assert [one.fitness for one in population] == [None, None, -7, None, -9, -10]
    assert [line["fitness"] for line in lines] == [None, None, -7, None, -9, -10]
    assert (lines[0]["status"], lines[0]["mean_step_reward"]) == ("out of luck", None)
    assert (lines[4]["parent"], lines[4]["pool_size"]) == (2, 4)
    assert "Physics.backend = 'auto'" not in (tmp_path / "config.gin").read_text()


def test_a_run_whose_founders_all_fail_says_why(tmp_path, monkeypatch):
    monkeypatch.setattr(workers, "LocalWorkers", scripted_workers(range(4)))
    with pytest.raises(RunError, match="out of luck"):
        coordinator.train(EXPERIMENT, tmp_path)
    assert json.loads((tmp_path / "run.json").read_text())["status"] == "failed"


def test_an_exception_in_a_lifetime_becomes_its_status(pogo, small, monkeypatch):
    def run_out_of_memory(job, threads, report):
        report(64)
        raise MemoryError("no room\nand many more lines")

    monkeypatch.setattr(lifetime, "live", run_out_of_memory)
    ours, theirs = multiprocessing.Pipe()
    worker = threading.Thread(target=workers._run_jobs, args=(theirs, 0, 1))
    worker.start()
    with ours:
        ours.send(Job(0, 0, pogo, small))
        assert ours.recv() == 64
        assert ours.recv().status == "MemoryError: no room"
    worker.join()


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="cores cannot be assigned here")
def test_two_workers_divide_the_cores():
    cores = sorted(os.sched_getaffinity(0))
    shares = sorted([cores[0::2], cores[1::2] or cores])
    with workers.LocalWorkers(2):
        pids = [child.pid for child in multiprocessing.active_children()]
        deadline = time.monotonic() + 60
        while sorted(sorted(os.sched_getaffinity(pid)) for pid in pids) != shares:
            assert time.monotonic() < deadline
            time.sleep(0.05)
    assert len(pids) == 2
    assert multiprocessing.active_children() == []
