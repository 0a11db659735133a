"""With one worker, a run that is broken off must end as the unbroken one does."""

import dataclasses
import json
import shutil
import types
from pathlib import Path

import numpy as np
import pytest

import darlei
from darlei.__main__ import main
from darlei.training.checks import plan_run
from tests import killing
from tests.darlei.quick import DEMO, SHAPES, in_process, only_figures
from tests.killing import KILLS, events_of, file_names

GENERATIONS = 2 + KILLS
TINY = [
    *("Tournament.population_size=3", "Tournament.size=2", "Run.seed=5", "Workers.count=1"),
    *("Tournament.tournaments_per_generation=2", f"Tournament.num_generations={GENERATIONS}"),
    *("Lifetime.num_steps=1e3", "Physics.backend='auto'", "Tournament.playoff_episodes=8"),
    *SHAPES,
]


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken") / "run"
    with in_process(), only_figures():
        darlei.run_gin(folder, [DEMO], TINY)
    return folder


@pytest.fixture(scope="module")
def killed(tmp_path_factory):
    """A run whose real command was killed, and what each of its tries had printed."""
    folder, said, read_to = tmp_path_factory.mktemp("killed") / "run", [], killing.read_to

    def read_and_keep(process, *until):
        said.append([])
        lines = (said[-1].append(line) or line for line in process.stderr)
        read_to(types.SimpleNamespace(stderr=lines), *until)

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPROFILEIMPORTTIME", "1")
        patch.setattr(killing, "read_to", read_and_keep)
        command = killing.command("darlei", folder, DEMO, TINY)
        killing.kill_at_random(command, r"\[(\d+)/", 2 * GENERATIONS)
    return folder, said


def records_of(folder):
    def contents(path):
        if path.suffix == ".npz":
            return {name: array.tobytes() for name, array in np.load(path).items()}
        return path.read_bytes()

    lines = (folder / "individuals.jsonl").read_text().splitlines()
    return {
        "lines": [json.loads(line) | {"seconds": None} for line in lines],
        "bodies": {path.name: contents(path) for path in folder.glob("bodies/*")},
        "settings": [(folder / name).read_text() for name in ("run.json", "config.gin")],
        "events": events_of(folder),
        "files": file_names(folder),
    }


@in_process()
@only_figures()
def test_a_run_that_is_killed_again_and_again_ends_as_the_unbroken_one(unbroken, killed):
    folder, _ = killed
    assert main(["train", *killing.command("darlei", folder, DEMO, TINY)[3:]]) == 0
    assert records_of(folder) == records_of(unbroken)


def test_training_loads_the_learner_only_in_the_worker_and_no_unused_library(killed):
    trained = next(lines for lines in killed[1] if "] Body" in lines[-1])
    imports = [line.split("|")[-1].strip() for line in trained]
    assert imports.count("darlei.learning.lifetime") == 1
    assert not {"tensorflow", "cv2", "dopamine", "glfw", "OpenGL"} & set(imports)


@pytest.mark.parametrize(
    ("binding", "status", "said"),
    [
        ("Workers.count=3", 0, "has already finished"),
        ("Run.seed=0", 2, "Run.seed was 5, and is now 0"),
        ("Tournament.num_generations=1", 2, f"was {GENERATIONS}, and is now 1"),
        ("PPO.hidden_sizes=(8,)", 2, "PPO.hidden_sizes was (64, 64), and is now (8,)"),
    ],
)
def test_a_finished_run_is_left_as_it_was(unbroken, capsys, binding, status, said):
    before = {path: path.stat().st_mtime_ns for path in unbroken.rglob("*")}
    assert main(["train", f"--base_dir={unbroken}", f"--gin_bindings={binding}"]) == status
    (line,) = capsys.readouterr().err.splitlines()
    assert said in line
    assert {path: path.stat().st_mtime_ns for path in unbroken.rglob("*")} == before


def test_auto_keeps_the_back_end_that_it_chose_on_another_machine(unbroken, tmp_path, capsys):
    folder = shutil.copytree(unbroken, tmp_path / "run")
    description = json.loads((folder / "run.json").read_text())
    chosen = description["backend"]
    other = description["backend"] = "mjx" if chosen == "mujoco" else "mujoco"
    description["settings"]["Physics.backend"] = repr(other)
    (folder / "run.json").write_text(json.dumps(description))

    experiment = darlei.from_gin([DEMO], TINY)
    darlei.run_experiment(experiment, folder)
    assert "has already finished" in capsys.readouterr().err
    physics = dataclasses.replace(experiment.physics, backend=chosen)
    with pytest.raises(darlei.InputError, match=f"was '{other}', and is now '{chosen}'"):
        darlei.run_experiment(dataclasses.replace(experiment, physics=physics), folder)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda lines: lines[::-1], "comes before its parent|does not follow"),
        (lambda lines: lines[1:], "comes before its parent|does not follow"),
        (lambda lines: lines[:-1], f"lacks lifetime {2 + 2 * GENERATIONS}"),
    ],
)
def test_lifetimes_that_are_missing_or_out_of_order_are_refused(unbroken, tmp_path, change, named):
    path = shutil.copytree(unbroken, tmp_path / "run") / "individuals.jsonl"
    path.write_text("".join(change(path.read_text().splitlines(keepends=True))))
    with pytest.raises(darlei.InputError, match=named):
        darlei.write_report(path.parent)


def test_an_extension_that_is_refused_has_written_nothing(unbroken, tmp_path):
    folder = shutil.copytree(unbroken, tmp_path / "run")
    (folder / "bodies/1.job.json").write_text("{}")
    before = records_of(folder)
    longer = "--gin_bindings=Tournament.num_generations=9"
    assert main(["train", f"--base_dir={folder}", longer]) == 2
    assert records_of(folder) == before


@in_process()
@only_figures()
def test_a_moved_project_resumes_from_its_folder_of_founders(unbroken, tmp_path, monkeypatch):
    founders = tmp_path / "project/founders"
    founders.mkdir(parents=True)
    for name in ("1.xml", "0.xml", "0.job.json"):
        shutil.copy(unbroken / "bodies" / name, founders)
    bindings = [*TINY, "Founders.files='founders'"]
    monkeypatch.chdir(founders.parent)
    experiment, plan = plan_run(darlei.from_gin([DEMO], bindings), Path("run"))
    assert [Path(file).name for file in experiment.founders.files] == ["0.xml", "1.xml"]
    plan.open()

    monkeypatch.chdir(founders.parent.rename(tmp_path / "moved"))
    darlei.run_gin("run", [DEMO], bindings)
    assert records_of(Path("run"))["bodies"]["1.xml"] == (unbroken / "bodies/1.xml").read_bytes()
