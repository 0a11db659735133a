"""Each tutorial runs from top to bottom, in a real kernel."""

import json
from pathlib import Path

import nbclient
import nbformat
import pytest

ROOT = Path(__file__).parents[1]


def read(system):
    return nbformat.read(ROOT / "examples" / system / "tutorial.ipynb", as_version=4)


def pictures_after_running(notebook, folder):
    client = nbclient.NotebookClient(notebook, resources={"metadata": {"path": folder}})
    client.execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    return sum("image/png" in output.get("data", {}) for output in outputs)


@pytest.mark.slow
def test_lerl(tmp_path):
    assert pictures_after_running(read("lerl"), tmp_path) == 2
    (path,) = (tmp_path / "runs/evolving/evaluations").glob("*.json")
    assert json.loads(path.read_text())["mean"] > 100  # Random play earns 22.


@pytest.mark.slow
def test_darlei_with_shorter_lifetimes(tmp_path):
    notebook = read("darlei")
    (cell,) = (cell for cell in notebook.cells if cell.source.startswith("steps = "))
    cell.source = "steps = 4096"
    assert pictures_after_running(notebook, tmp_path) == 1
    lines = (tmp_path / "runs/bodies/individuals.jsonl").read_text().splitlines()
    assert [json.loads(line)["generation"] for line in lines] == [0, 0, 0, 1, 1]
