"""The built wheel, used from a folder that has nothing of the repository in it."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
PACKAGES = ("lerl", "darlei", "gin_configs")


def test_the_wheel_has_every_file_and_trains_from_any_folder(tmp_path):
    source, site, elsewhere = tmp_path / "source", tmp_path / "site", tmp_path / "elsewhere"
    for package in PACKAGES:
        shutil.copytree(
            ROOT / package, source / package, ignore=shutil.ignore_patterns("__pycache__")
        )
    files = {path.relative_to(source).as_posix() for path in source.rglob("*") if path.is_file()}
    for name in ("pyproject.toml", "setup.py", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", tmp_path, source]
    subprocess.run(build, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if name.startswith(PACKAGES)} == files
        wheel.extractall(site)

    elsewhere.mkdir()
    program = "import sys, lerl.train; print(lerl.__file__); sys.exit(lerl.train.main())"
    flags = ["--base_dir=run", "--gin_files=gin_configs/lerl/dqn_cartpole.gin"]
    short = ["num_iterations=1", "training_steps=10", "max_steps_per_episode=10"]
    flags += [f"--gin_bindings=Runner.{each}" for each in [*short, "playoff_episodes=0"]]
    environment = os.environ | {"PYTHONPATH": f"{site}{os.pathsep}{ROOT / 'tests/children'}"}
    said = subprocess.check_output(
        [sys.executable, "-c", program, *flags], cwd=elsewhere, env=environment, text=True
    )
    assert said.splitlines() == [str(site / "lerl/__init__.py"), "Report: run/report.html"]
    assert json.loads((elsewhere / "run/run.json").read_text())["status"] == "finished"
