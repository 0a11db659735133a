"""Whole runs through the command: what they leave, and what becomes of their real workers."""

import contextlib
import json
import os
import signal
import subprocess
import sys

import mujoco
import numpy as np
import psutil
import pytest

from darlei.config import from_gin
from darlei.learning.job import Job
from darlei.morphology.mutations import topology
from darlei.train import main
from lerl.common.machine import pin_to_share
from tests.darlei.quick import SHAPES, in_process, only_figures
from tests.processes import has_ended, wait_until

P, T, GENERATIONS = 5, 3, 3
DEMO = "--gin_files=gin_configs/darlei/demo.gin"
TINY = (
    f"Tournament.population_size={P}",
    f"Tournament.tournaments_per_generation={T}",
    f"Tournament.num_generations={GENERATIONS}",
    *("Lifetime.num_steps=1e3", "Tournament.playoff_episodes=8", *SHAPES),
)


@pytest.fixture(scope="module")
def start(quick_compilation):
    started = []

    def start_command(run, *flags, bindings=(), **variables):
        command = [sys.executable, "-m", "darlei.train", "--base_dir", str(run), *flags]
        command += [f"--gin_bindings={binding}" for binding in bindings]
        variables = quick_compilation | variables
        with run.with_suffix(".stderr").open("w") as errors:
            process = subprocess.Popen(
                command, cwd=run.parent, env=os.environ | variables, stderr=errors, process_group=0
            )
        started.append(process)
        return process

    yield start_command
    for process in started:
        process.kill()
        process.wait()


@pytest.fixture(scope="module")
def train(start, tmp_path_factory):
    def train_to_the_end(*flags, **options):
        run = tmp_path_factory.mktemp("darlei") / "run"
        assert start(run, *flags, **options).wait(timeout=600) == 0, errors_of(run)
        return run

    return train_to_the_end


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Two lifetimes are under way at once."""
    run, bindings = tmp_path_factory.mktemp("darlei") / "run", [f"--gin_bindings={b}" for b in TINY]
    with in_process(), only_figures():
        assert main([f"--base_dir={run}", DEMO, "--seed=5", *bindings]) == 0
    return run


def errors_of(run):
    return run.with_suffix(".stderr").read_text()


def lines_of(run):
    return [json.loads(line) for line in (run / "individuals.jsonl").read_text().splitlines()]


def description_of(run):
    return json.loads((run / "run.json").read_text())


def job_of(run, id):
    return Job.from_dict(json.loads((run / f"bodies/{id}.job.json").read_text()))


def test_every_line_follows_from_the_papers_rules_and_the_lines_before_it(run):
    lines = lines_of(run)
    assert sorted(line["id"] for line in lines) == list(range(P + T * GENERATIONS))
    for line in lines[:P]:
        origin = [line[key] for key in ("parent", "mutation", "pool_size", "contestants")]
        assert (origin, line["generation"]) == ([None, None, None, []], 0)
    for place, line in enumerate(lines[P:], start=P):
        q = line["pool_size"]
        g = (q - P) // T
        pool = {other["id"]: other["fitness"] for other in lines[T * g : q]}
        assert P <= q <= place
        assert line["generation"] == g + 1
        assert len(set(line["contestants"])) == 4
        assert set(line["contestants"]) <= pool.keys()
        assert line["parent"] == max(line["contestants"], key=pool.get)
    # The two workers overlapped: some child was drawn while another was still learning.
    assert any(line["pool_size"] < place for place, line in enumerate(lines[P:], start=P))
    played = json.loads((run / "evaluations/playoff.json").read_text())["fitness"]
    fittest = sorted(lines, key=lambda line: -line["fitness"])
    assert list(played)[:4] == [str(line["id"]) for line in fittest[:4]]
    assert description_of(run)["champion"] == int(max(played, key=played.get))


def test_each_body_is_kept_and_differs_from_its_parent_as_its_mutation_says(run):
    lines = lines_of(run)
    assert len({topology(job_of(run, line["id"]).genotype) for line in lines[:P]}) == P
    assert len({job_of(run, line["id"]).seed for line in lines}) == len(lines)
    for line in lines:
        id, genotype = line["id"], job_of(run, line["id"]).genotype
        model = mujoco.MjModel.from_xml_path(str(run / f"bodies/{id}.xml"))
        assert model.geom("floor").type == mujoco.mjtGeom.mjGEOM_PLANE
        assert model.nbody - 2 == line["num_limbs"] == genotype.num_limbs
        assert (line["status"], line["steps"], line["collisions"]) == ("ok", 1024, 0)
        assert line["fitness"] == pytest.approx(line["mean_step_reward"] * line["episode_length"])
        terms = json.loads((run / f"bodies/{id}.rewards.json").read_text())
        assert sum(terms.values()) == pytest.approx(line["fitness"])
        with np.load(run / f"bodies/{id}.policy.npz", allow_pickle=False) as policy:
            assert policy["observations/count/lo"] == 1024
        if line["parent"] is not None:
            parent = job_of(run, line["parent"]).genotype
            growth = {"grow_limb": 1, "delete_limb": -1}.get(line["mutation"], 0)
            assert genotype != parent
            assert np.sign(genotype.num_limbs - parent.num_limbs) == growth


def test_a_run_leaves_its_description_log_events_and_report(run):
    description = description_of(run)
    assert [description[key] for key in ("system", "status", "seed")] == ["darlei", "finished", 5]
    assert from_gin([run / "config.gin"]).lifetime_config == job_of(run, 0).settings
    assert "[14/14] Body" in (run / "train.log").read_text()
    (events,) = run.glob("events.out.tfevents.*")
    assert events.read_bytes().count(b"Reward/progress") == 14
    report = (run / "report.html").read_text()
    assert report.count('<figure id="body-') == 14
    assert '<div id="viewer">' in report


@pytest.fixture
def on_two_workers(train):
    return train(DEMO, "--seed=5", bindings=TINY)


@pytest.fixture
def share_of_one_worker(on_two_workers):
    """The cores that one of those workers had. XLA's rounding depends on their number."""
    if not hasattr(os, "sched_setaffinity"):
        yield
        return
    cores = os.sched_getaffinity(0)
    if len(cores) > 1 and len(cores) % 2:
        pytest.skip("two workers get unequal shares of an odd number of cores")
    pin_to_share(0, 2)
    yield
    os.sched_setaffinity(0, cores)


@pytest.mark.slow
@pytest.mark.usefixtures("share_of_one_worker")
def test_config_gin_repeats_the_founders_with_another_number_of_workers(train, on_two_workers):
    run = on_two_workers
    first = train(
        f"--gin_files={run / 'config.gin'}",
        bindings=["Workers.count=1", "Tournament.num_generations=0"],
    )
    timeless = [[line | {"seconds": 0} for line in lines_of(each)] for each in (first, run)]
    # With equal cores each, only the order of the founders depends on the number of workers.
    assert timeless[0] == sorted(timeless[1][:P], key=lambda line: line["id"])


@pytest.mark.slow
def test_the_papers_settings_train_and_breed_on_mjx(train):
    shortened = (
        *("Physics.backend='mjx'", "Workers.count=1", "Task.episode_steps=30"),
        *("Tournament.population_size=1", "Tournament.size=1", "Tournament.num_generations=1"),
        *("Tournament.tournaments_per_generation=1", "Lifetime.num_steps=128"),
        *("Lifetime.num_envs=4", "Lifetime.fitness_episodes=4"),
    )
    # This seed's founder is small and its child has the same shape, which keeps the test short.
    paper = "--gin_files=gin_configs/darlei/paper_gpu.gin"
    run = train(paper, "--seed=20", bindings=shortened, JAX_LOG_COMPILES="1")
    founder, child = lines_of(run)
    assert (child["parent"], child["mutation"]) == (0, "limb_params")
    assert [line["status"] for line in (founder, child)] == ["ok", "ok"]
    assert [line["blow_ups"] for line in (founder, child)] == [0, 0]
    assert founder["fitness"] != child["fitness"]
    assert description_of(run)["backend"] == "mjx"
    # One rollout serves the learning and the fitness episodes of both.
    training, _ = errors_of(run).split("[2/2]")
    compiled = {name: training.count(f"Compiling jit({name})") for name in ("_rollout", "learn")}
    assert compiled == {"_rollout": 1, "learn": 1}


def workers_under_way(coordinator):
    """They are spawned by threads, which may be behind the one that writes the jobs."""
    with contextlib.suppress(psutil.NoSuchProcess):
        return sum(
            "spawn_main" in " ".join(child.cmdline()) and child.cpu_times().user > 0.2
            for child in psutil.Process(coordinator.pid).children()
        )


@pytest.mark.parametrize(
    ("victim", "number", "status", "exit_status"),
    [
        ("group", signal.SIGTERM, "stopped", 143),
        ("coordinator", signal.SIGKILL, "running", -9),
    ],
)
def test_no_worker_outlives_the_run(start, tmp_path, victim, number, status, exit_status):
    run = tmp_path / "run"
    coordinator = start(run, DEMO, bindings=["Lifetime.num_steps=1e9"], PYTHONPROFILEIMPORTTIME="1")
    wait_until((run / "bodies/1.job.json").exists, seconds=120)
    wait_until(lambda: workers_under_way(coordinator) == 2, seconds=120)
    children = psutil.Process(coordinator.pid).children()
    pids = {"group": -coordinator.pid, "coordinator": coordinator.pid}
    os.kill(pids[victim], number)

    assert coordinator.wait(timeout=120) == exit_status
    wait_until(lambda: all(map(has_ended, children)), seconds=120)
    assert description_of(run)["status"] == status
    assert (run / "report.html").exists() == (status != "running")
    assert "Traceback" not in errors_of(run)
    assert ("to be done again: 2" in errors_of(run)) == (status == "stopped")
    assert (f"-m darlei.train --base_dir {run} " in errors_of(run)) == (status == "stopped")
    imports = {line.split("|")[-1].strip() for line in errors_of(run).splitlines()}
    assert ("darlei.analysis.report" in imports) == (status == "stopped")
    assert not {"tensorflow", "cv2", "dopamine", "glfw", "OpenGL"} & imports
