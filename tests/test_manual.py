"""Every command and Python example of the README and the manual runs, at a tiny size.

A page runs from top to bottom, in a folder that has the runs of the README.
"""

import contextlib
import os
import re
import runpy
import shlex
import shutil
import sys
import textwrap
from pathlib import Path

import pytest

import darlei.__main__
import lerl.__main__
from tests.darlei.quick import blank_figures
from tests.processes import no_cluster
from tests.tiny.one_process import one_process
from tests.tiny.sizes import shrink

ROOT = Path(__file__).parents[1]
README = ROOT / "README.md"
COMMANDS = {"lerl": lerl.__main__.main, "darlei": darlei.__main__.main}
# How the commands begin that are not run here.
OTHERS = (
    "pip install",
    "make",
    "sbatch",  # test_slurm.py runs the script.
    "python -m lerl.experiment.ray_cluster",  # The tests of Ray start their nodes with it.
    "python -m benchmarks",  # test_benchmarks.py runs each.
    "python benchmarks/",
)


def examples(page):
    """Returns the page's Python blocks, and the words of each of its commands, in order."""
    found = []
    for language, text in re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.M | re.S):
        if language == "sh":
            lines = text.replace("\\\n", "").splitlines()
            found += [shlex.split(line, comments=True) for line in lines]
        elif language == "python" and not is_from_an_example(text):
            found.append(text)
    return found


def is_from_an_example(text):
    """The files in `examples/` have tests of their own."""
    forms = text, textwrap.indent(text, "    ")
    return any(form in path.read_text() for path in ROOT.glob("examples/*/*.py") for form in forms)


def to_run(page):
    return [
        each
        for each in examples(page)
        if isinstance(each, str) or not " ".join(each).startswith(OTHERS)
    ]


def run_page(page):
    names, top = {"__name__": "__main__"}, Path.cwd()
    for example in to_run(page):
        print(f"{page.name}: {example}")
        if isinstance(example, str):  # Python is not in the shell that has changed its folder.
            os.chdir(top)
        is_on_ray = "Workers.executor='ray'" in "".join(example)
        with blank_figures(), contextlib.nullcontext() if is_on_ray else one_process():
            run_example(example, names)


def run_example(example, names):
    match example:
        case str():
            exec(example, names)
        case ["cd", folder]:
            os.chdir(folder)
        case ["python", script, *arguments]:
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr(sys, "argv", [script, *arguments])
                patch.syspath_prepend(Path.cwd())
                runpy.run_path(script, run_name="__main__")
        case ["lerl" | "darlei" as command, subcommand, *arguments]:
            assert COMMANDS[command]([subcommand, *fewer(subcommand, arguments)]) == 0
        case _:
            pytest.fail(f"{example} is no command that this test knows.")


def fewer(subcommand, arguments):
    """Keeps to one seed and one task, since each further one costs a process or a compilation."""
    if subcommand in ("sweep", "transfer", "contest"):
        arguments = [*arguments, "--seeds", "0"]
    return [*arguments, "--tasks", "patrol"] if subcommand == "transfer" else arguments


@pytest.fixture(scope="module")
def after_the_readme(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clone")
    for name in ("examples", "benchmarks"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("runs"))
    (folder / "derl").mkdir()  # It stands for the bodies that a reader downloads.
    shutil.copy(ROOT / "benchmarks/results/laptop_champion.xml", folder / "derl/body.xml")
    with pytest.MonkeyPatch.context() as patch, contextlib.chdir(folder):
        shrink(patch)
        run_page(README)
    return folder


PAGES = [README, *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.slow
@pytest.mark.parametrize("page", list(filter(to_run, PAGES)), ids=lambda page: page.stem)
def test_the_examples_of_a_page_run(page, after_the_readme, tmp_path, monkeypatch):
    shutil.copytree(after_the_readme, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    shrink(monkeypatch)
    with no_cluster() as variables:
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        run_page(page)


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CONTRIBUTING.md"], ids=lambda page: page.stem)
def test_the_other_commands_name_what_exists(page):
    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.M)
    for example in examples(page):
        match example:
            case ["make", target]:
                assert target in targets
            case ["python", "-m", module, *_]:
                path = ROOT / module.replace(".", "/")
                assert path.with_suffix(".py").exists() or (path / "__main__.py").exists()
