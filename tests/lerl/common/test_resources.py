import shutil

import psutil
import pytest

from darlei.__main__ import main as darlei_main
from lerl.__main__ import main as lerl_main
from lerl.common.errors import InputError
from lerl.common.runs import resources
from lerl.common.runs.resources import Requirement, check_resources


@pytest.fixture
def cgroups(tmp_path, monkeypatch):
    """Lays out a cgroup file system, on a machine without swap."""

    def lay_out(own, limits):
        for name, text in {"own": own, **limits}.items():
            (tmp_path / "cgroup" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "cgroup" / name).write_text(f"{text}\n")

    monkeypatch.setattr(resources, "_OWN_CGROUPS", tmp_path / "cgroup/own")
    monkeypatch.setattr(resources, "_CGROUPS", tmp_path / "cgroup")
    without_swap = psutil.swap_memory()._replace(total=0)
    monkeypatch.setattr(psutil, "swap_memory", lambda: without_swap)
    return lay_out


@pytest.mark.parametrize(
    ("own", "limits"),
    [
        ("0::/job/step", {"job/memory.max": 10**9, "job/step/memory.max": "max"}),
        ("4:memory:/job\n1:cpu:/", {"memory/job/memory.limit_in_bytes": 10**9}),
        ("4:memory:/seen/from/outside", {"memory/memory.limit_in_bytes": 10**9}),
    ],
)
def test_the_lowest_cgroup_limit_above_the_process_counts(cgroups, own, limits):
    cgroups(own, limits)
    assert resources.memory_limit() == 10**9


@pytest.mark.parametrize("command", ["train", "sweep"])
@pytest.mark.parametrize(
    ("main", "file", "binding", "named"),
    [
        (
            lerl_main,
            "lerl/dqn_minatar",
            "ReplayBuffer.max_capacity=1e6",
            "ReplayBuffer.max_capacity",
        ),
        (lerl_main, "lerl/dqn_atari", "Runner.num_iterations=200", "ReplayBuffer.max_capacity"),
        (darlei_main, "darlei/demo", "Lifetime.num_envs=1e5", "Lifetime.num_envs"),
    ],
)
def test_a_run_that_cannot_fit_is_refused_with_the_setting_to_lower(
    cgroups, tmp_path, capsys, command, main, file, binding, named
):
    cgroups("0::/", {"memory.max": 2 * 10**9})
    flags = [f"--gin_files=gin_configs/{file}.gin", f"--gin_bindings={binding}"]
    assert main([command, f"--base_dir={tmp_path / 'run'}", *flags]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert "of memory, and may use 2.0 GB" in line
    assert f"lower {named}" in line
    assert not (tmp_path / "run").exists()


def test_what_a_run_has_written_counts_as_room_on_its_disk(tmp_path, monkeypatch):
    nearly_full = shutil.disk_usage(tmp_path)._replace(free=10**6)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: nearly_full)
    needs = [
        Requirement("disk", 3e6, "the frames", "Replay.size"),
        Requirement("disk", 1e5, "logs", "Log.size"),
    ]
    with pytest.raises(
        InputError, match=r"3\.1 MB of disk, and may use 1\.0 MB.*lower Replay\.size"
    ):
        check_resources(needs, tmp_path / "run")
    (tmp_path / "run.json").write_bytes(bytes(2_500_000))
    assert check_resources(needs, tmp_path) == "The run needs about 3.1 MB of disk."
