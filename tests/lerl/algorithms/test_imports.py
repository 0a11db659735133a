import subprocess
import sys
from pathlib import Path


def run(code):
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


def test_nothing_loads_an_unused_dependency_ffmpeg_or_gymnax_and_nothing_hides_tensorflow():
    listed = (Path(__file__).parents[3] / "unused-dependencies.txt").read_text().splitlines()
    modules = {"opencv-python": "cv2", "python-snappy": "snappy"}
    unused = [modules.get(name, name.replace("-", "_")) for name in listed if name[0] != "#"]
    unused += ["baselines", "imageio_ffmpeg", "gymnax"]
    code = f"""
import importlib.util, sys
import darlei, lerl
for system in darlei, lerl:
    for name in system.__all__:
        getattr(system, name)
print([name for name in {unused} if name in sys.modules])
print(importlib.util.find_spec('tensorflow').origin.endswith('__init__.py'))
"""
    assert run(code) == "[]\nTrue"


def test_the_command_line_and_the_common_package_load_no_jax():
    code = """
import sys
from lerl.__main__ import main
import lerl.common.runs.directory, lerl.common.gin.bind
main(['configs'])
print([name for name in ('jax', 'dopamine') if name in sys.modules])
"""
    assert run(code).endswith("\n[]")
