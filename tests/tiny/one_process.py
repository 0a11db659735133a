"""Runs a sweep's cells and DARLEI's lifetimes in this process, so that they share programs."""

import contextlib
from unittest import mock

from lerl.common.runs.directory import RunDirectory
from tests.darlei.quick import in_process


def _run_cells(cells, _pool, when_done):
    for cell in cells:
        condition = cell.condition
        cell.system.train(cell.path, condition.gin_files, condition.gin_bindings, seed=cell.seed)
        RunDirectory(cell.path).update(**condition.description)
        cell.system.evaluate(cell.path)
        when_done(cell)


@contextlib.contextmanager
def one_process():
    sweep = {"Pool": mock.MagicMock(), "_run_cells": _run_cells}
    with in_process(), mock.patch.multiple("lerl.common.sweep", **sweep):
        yield
