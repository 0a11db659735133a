"""A run that is broken off, or extended, must end as the unbroken one does."""

import dataclasses
import shlex
import shutil
import signal
import types

import jax
import numpy as np
import psutil
import pytest

import lerl
from lerl import records
from lerl.__main__ import main
from lerl.common import files
from lerl.common.runs.checkpoints import Checkpoints
from lerl.common.runs.evaluation import Evaluation
from lerl.config import load_gin
from lerl.records import Run
from lerl.replay import ReplayState
from lerl.training.checkpoint import Records, Snapshot, from_arrays, to_arrays
from lerl.training.iteration import Trainer
from lerl.training.phases import Phases
from lerl.training.setup import set_up
from tests import killing
from tests.killing import KILLS, file_names, started
from tests.lerl.replay.stores import written
from tests.lerl.training.recorded import records_of

RAINBOW = "gin_configs/lerl/rainbow_cartpole.gin"
ITERATIONS = 4 + 6 * KILLS
PROGRESS = r"Iteration (\d+)"
THREE_MEMBERS = ["Evolution.num_elite=2", "Evolution.num_general=0", "Evolution.num_crossovers=0"]
# Priorities, a replay that wraps, and scores that build up over a cycle.
TINY = [
    *THREE_MEMBERS,
    *("JaxRainbowAgent.seed=3", "JaxRainbowAgent.min_replay_history=50"),
    *("ReplayBuffer.max_capacity=700", "Evolution.cycle=2", "Evolution.score='cycle'"),
    *(f"Runner.num_iterations={ITERATIONS}", "Runner.training_steps=300"),
    "Runner.export_replay=True",
]
ATARI = [
    *THREE_MEMBERS,
    *("JaxDQNAgent.network=@ClassicControlDQNNetwork", "ClassicControlDQNNetwork.hidden_units=4"),
    *("JaxDQNAgent.min_replay_history=8", "ReplayBuffer.max_capacity=50"),
    *("Runner.training_steps=30", "Runner.max_steps_per_episode=30", "Evolution.cycle=1"),
]


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken") / "run"
    lerl.run_gin(folder, [RAINBOW], TINY)
    return folder


@pytest.fixture
def copied(unbroken, tmp_path):
    return shutil.copytree(unbroken, tmp_path / "a copy")


def train(folder, *bindings):
    return main(["train", f"--base_dir={folder}", *(f"--gin_bindings={b}" for b in bindings)])


def test_a_run_that_is_killed_again_and_again_ends_as_the_unbroken_one(unbroken, tmp_path):
    folder = tmp_path / "run"
    command = killing.command("lerl", folder, RAINBOW, TINY)
    killing.kill_when(command, (folder / "checkpoints/partial").exists)
    killing.kill_at_random(command, PROGRESS, ITERATIONS - 1)
    killing.kill_when(command, (folder / "figures").exists)
    assert main(["train", *command[3:]]) == 0
    assert records_of(folder) == records_of(unbroken)
    assert file_names(folder) == file_names(unbroken)
    assert (folder / "config.gin").read_text() == (unbroken / "config.gin").read_text()
    assert len(list(folder.glob("checkpoints/*"))) == 2


@pytest.mark.skipif(not hasattr(psutil, "RLIMIT_FSIZE"), reason="files cannot be limited here")
def test_a_signal_a_second_process_and_a_full_disk_lose_nothing(copied, capsys):
    before = (copied / "metrics.csv").read_text()
    with started(
        killing.command("lerl", copied, RAINBOW, [*TINY, "Runner.num_iterations=1e5"])
    ) as first:
        killing.read_to(first, r"Saved the run up to iteration (\d+)", 0)
        assert train(copied) == 2
        assert "Another process is training" in capsys.readouterr().err
        first.send_signal(signal.SIGUSR1)
        *_, stopped, cost, ending, advice = first.stderr.read().splitlines()
        assert first.wait() == 128 + signal.SIGUSR1
    saved, run = Checkpoints(copied / "checkpoints").newest_first()[0], Run.read(copied)
    assert stopped == "Stopped by SIGUSR1."
    assert f"Runner.num_iterations={saved}" in ending
    assert f"from iteration {saved}. " in cost
    assert f" {run.num_iterations - saved} that had finished" in cost
    assert run.description["status"] == "stopped"
    assert "stopped" in (copied / "report.html").read_text()

    with started(shlex.split(advice.removeprefix("To continue: "))) as second:
        killing.read_to(second, r"Continuing from iteration (\d+)", saved)
        # Room for the weights. Orbax cuts a checkpoint into files by timing, so a few may fit.
        room = (copied / "weights.npz").stat().st_size + 1024
        psutil.Process(second.pid).rlimit(psutil.RLIMIT_FSIZE, (room, room))
        said = second.stderr.read()
        assert second.wait() == 1
    assert said.splitlines()[-1].startswith("error: The disk is full")
    assert "Traceback" not in said
    (kept,) = (int(path.name) for path in copied.glob("checkpoints/*"))
    with Checkpoints(copied / "checkpoints").open(kept) as stored:
        assert stored["state/iteration"] == kept >= saved
    assert (copied / "metrics.csv").read_text().startswith(before)


@pytest.mark.usefixtures("no_reports")
def test_a_truncated_line_and_a_damaged_checkpoint_are_repaired(unbroken, copied, capsys):
    newest, older = Checkpoints(copied / "checkpoints").newest_first()
    largest = max((copied / f"checkpoints/{newest}").rglob("*"), key=lambda p: p.stat().st_size)
    damaged = bytearray(largest.read_bytes())
    damaged[len(damaged) // 2] ^= 1
    largest.write_bytes(damaged)
    (copied / "metrics.csv").write_text((copied / "metrics.csv").read_text()[:-9])
    for member, progress in enumerate((older, newest)):
        Evaluation(member, progress, 0, (1.0, 2.0)).save(copied)

    assert train(copied) == 0
    said = capsys.readouterr().err
    assert f"checkpoints/{newest} is damaged" in said
    assert "metrics.csv is truncated" in said
    assert f"Continuing from iteration {older}." in said
    assert records_of(copied) == records_of(unbroken)
    assert [path.name for path in copied.glob("evaluations/*")] == ["0.json"]
    kept = copied / "set_aside/0"
    within = largest.relative_to(copied / f"checkpoints/{newest}")
    assert (kept / f"checkpoint_{newest}" / within).read_bytes() == damaged
    assert (kept / "metrics.csv").read_text() == (unbroken / "metrics.csv").read_text()[:-9]
    assert (kept / "evaluations/1.json").exists()


@pytest.mark.parametrize("pattern", ["checkpoints/*/contents.json", "checkpoints/*/part_0/**/d/*"])
def test_a_checkpoint_that_cannot_be_read_for_now_changes_nothing(copied, capsys, pattern):
    for path in list(copied.glob(pattern)):
        path.unlink()
        path.symlink_to("/a/disk/that/is/not/mounted")  # Root would ignore a permission.

    def contents():
        paths = (path for path in copied.rglob("*") if path.name != ".lock")
        return {path: path.is_file() and path.read_bytes() for path in paths}

    before = contents()
    assert train(copied, "Runner.num_iterations=1e3") == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "Cannot read" in line
    assert contents() == before


def test_a_run_whose_folder_is_renamed_leaves_its_successor_alone(tmp_path, monkeypatch):
    folder, append = tmp_path / "run", records.append_metrics

    def append_then_move(*arguments):
        append(*arguments)
        folder.rename(tmp_path / "renamed")
        folder.mkdir()

    monkeypatch.setattr(records, "append_metrics", append_then_move)
    with pytest.raises(lerl.RunError, match="was moved or removed while it was in use"):
        lerl.run_gin(folder, [RAINBOW], TINY)
    assert list(folder.iterdir()) == []
    assert Run.read(tmp_path / "renamed").num_iterations == 1


@pytest.mark.slow
@pytest.mark.usefixtures("no_reports")
def test_an_atari_run_is_extended_from_python_as_if_it_had_been_that_long(tmp_path):
    experiment = load_gin(["gin_configs/lerl/dqn_atari.gin"], ATARI).experiment
    create = experiment.create_environment
    experiment = dataclasses.replace(experiment, create_environment=lambda: create())
    for name, iterations in (("long", 3), ("extended", 2), ("extended", 3)):
        runner = dataclasses.replace(experiment.runner, num_iterations=iterations)
        lerl.run_experiment(dataclasses.replace(experiment, runner=runner), tmp_path / name)
    assert "Continuing from iteration 2." in (tmp_path / "extended/train.log").read_text()
    assert records_of(tmp_path / "extended") == records_of(tmp_path / "long")


@pytest.mark.slow
@pytest.mark.usefixtures("no_reports")
def test_extending_tasks_starts_again_those_that_built_on_a_shorter_one(tmp_path):
    tiny = [*THREE_MEMBERS, "Runner.training_steps=100", "GaplsAgent.min_replay_history=20"]
    tiny += ["GaplsAgent.perceptions=[@Reconstruction]", "Runner.num_iterations=1"]
    lerl.run_gin(tmp_path / "run", ["gin_configs/lerl/gapls_two_tasks.gin"], tiny, seed=4)
    moved = (tmp_path / "run").rename(tmp_path / "moved")

    def losses():
        return [Run.read(moved / task).metrics["loss"] for task in ("short_pole", "long_pole")]

    before = losses()
    assert train(moved, "Tasks.bindings={'short_pole': [], 'other': []}") == 2
    assert train(moved, "Runner.num_iterations=2") == 0
    assert [len(after) for after in losses()] == [2, 2]
    is_kept = [(old[0] == new[0]).all() for old, new in zip(before, losses(), strict=True)]
    assert is_kept == [True, False]
    assert train(moved, "Runner.playoff_episodes=1") == 0
    assert (moved / "long_pole/train.log").read_text().count("this one starts again") == 2


@pytest.mark.parametrize(
    ("binding", "status", "said"),
    [
        ("Evolution.cycle=2", 0, "has already finished"),
        ("Evolution.cycle=3", 2, "Evolution.cycle was 2, and is now 3"),
        ("JaxRainbowAgent.seed=0", 2, "JaxRainbowAgent.seed was 3, and is now 0"),
        ("Runner.num_iterations=2", 2, f"num_iterations was {ITERATIONS}, and is now 2"),
        ("Runner.num_iterations=1e3", 2, "cannot go on without"),
    ],
)
def test_a_finished_run_is_left_as_it_was(copied, capsys, binding, status, said):
    shutil.rmtree(copied / "checkpoints")
    before = {path: path.stat().st_mtime_ns for path in copied.rglob("*")}
    assert train(copied, binding) == status
    (line,) = capsys.readouterr().err.splitlines()
    assert said in line
    assert {path: path.stat().st_mtime_ns for path in copied.rglob("*")} == before


def test_an_edit_of_the_stored_config_is_a_change_too(copied, capsys):
    config = copied / "config.gin"
    config.write_text(config.read_text().replace("Evolution.cycle = 2", "Evolution.cycle = 4"))
    assert train(copied) == 2
    assert "Evolution.cycle was 2, and is now 4" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("before", "after", "small", "stored_as"),
    [
        ("host", "device", 0, "sizes"),
        ("device", "host", 0, "sizes"),
        ("device", "host", 1e9, "frames"),
    ],
)
def test_a_checkpoint_does_not_depend_on_how_members_and_frames_are_placed(
    before, after, small, stored_as, tmp_path, monkeypatch
):
    monkeypatch.setattr("lerl.replay.frames._PAGE_BYTES", 50_000)
    monkeypatch.setattr("lerl.replay.frames._BYTES_PER_TRANSFER", 50_000)
    monkeypatch.setattr("lerl.common.runs.checkpoints.PART_BYTES", 300_000)
    monkeypatch.setattr("lerl.training.placement._SMALL_REPLAY_BYTES", small)

    def setup_with(mapping, frames):
        placing = f"Runner.member_mapping='{mapping}'", f"Runner.replay_frames='{frames}'"
        return set_up(load_gin(["gin_configs/lerl/dqn_atari.gin"], [*ATARI, *placing]).experiment)

    setup = setup_with("vmap", before)
    trainer, chance = Trainer(setup), np.random.default_rng(0)
    ((index, store),) = trainer.phases.empty_replays(3).values()
    index = jax.tree.map(lambda leaf: chance.integers(9, size=leaf.shape).astype(leaf.dtype), index)
    frames = chance.integers(256, size=(3, 20, 84 * 84), dtype=np.uint8)
    store = written(store, np.tile(np.arange(20), (3, 1)), frames[:, :10], frames[:, 10:])
    checkpoints = Checkpoints(tmp_path)
    snapshot = Snapshot(trainer.found(), {0: ReplayState(index, store)}, {}, Records(None, {}, []))
    checkpoints.save(1, to_arrays(snapshot, setup))
    assert f"replay/2/store/{stored_as}" in checkpoints.open(1)

    trainer.phases = Phases(setup_with("separate", after))
    replays = from_arrays(checkpoints.open(1), trainer, setup).replays
    assert list(replays) == [0, 1, 2]
    for member in range(3):
        own_index, own_store = replays[member]
        assert type(own_store) is not type(store)
        for own, saved in zip(*map(jax.tree.leaves, (own_index, index)), strict=True):
            np.testing.assert_array_equal(own[0], saved[member])
        found = np.reshape(own_store.get(np.array(0), np.arange(21)), (21, -1))
        np.testing.assert_array_equal(found, [*frames[member], np.zeros(84 * 84)])


@pytest.mark.usefixtures("only_training")
def test_a_save_waits_for_twenty_times_the_last_ones_duration(tmp_path, monkeypatch):
    saved, metrics = [], tmp_path / "metrics.csv"

    def now():
        """An iteration takes 7 seconds, and a save 1."""
        return 7 * (len(files.whole_lines(metrics)) // 3) + len(saved)

    monkeypatch.setattr("lerl.training.checkpoint.time", types.SimpleNamespace(monotonic=now))
    monkeypatch.setattr(Checkpoints, "save", lambda _, number, arrays: saved.append(number))
    lerl.run_gin(tmp_path, [RAINBOW], [*TINY, "Runner.num_iterations=9"])
    assert saved == [1, 4, 7, 9]
