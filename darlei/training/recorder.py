"""Writes each birth and each finished lifetime into the run directory, and reads them back.

A lifetime has finished once its line is whole. That is all the state that a run has.
"""

import contextlib
import dataclasses
import operator
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np

from darlei.evolution import Birth, Individual
from darlei.learning.job import OK, Job, Result
from darlei.records import read_records, stored_genotype
from darlei.run_files import BODIES, INDIVIDUALS, body_files, naming
from darlei.tasks.building import model_xml
from lerl.common import files
from lerl.common.reporting.tensorboard import EventWriter, Scalar


class Recorder:
    """Its TensorBoard events start again from the `earlier` ones."""

    def __init__(self, run: Path, earlier: Iterable[Scalar] = ()) -> None:
        self._run, self._events = run, EventWriter(run, earlier)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._events.close()

    def started(self, job: Job, pool_size: int | None = None) -> None:
        """With its `pool_size`, a birth can be drawn again if its lifetime is interrupted."""
        paths = body_files(self._run, job.id)
        files.write_text(paths.model, model_xml(job.genotype, job.settings))
        for result in (paths.policy, paths.curve, paths.rewards, paths.walk):
            result.unlink(missing_ok=True)
        if job.start is not None:
            _write_policy(paths.start, job.start)
        files.write_json(paths.job, job.to_dict() | {"pool_size": pool_size}, durable=True)

    def finished(self, birth: Birth, result: Result, place: int) -> dict[str, Any]:
        """Returns the individual's line. `place` is its index in the order of finishing."""
        paths, line = body_files(self._run, birth.id), describe(birth, result)
        if result.curve:
            files.write_csv(paths.curve, result.curve)
        if result.status == OK:
            files.write_json(paths.rewards, result.reward_terms)
            _write_policy(paths.policy, result.policy)
        if result.walk is not None:
            with files.replacing(paths.walk) as file:
                np.save(file, result.walk)
        # The line comes last, so that whoever finds it also finds the files.
        files.sync(*paths, self._run / BODIES)
        files.append_json_line(self._run / INDIVIDUALS, line)
        files.sync(self._run / INDIVIDUALS)
        self._events.add(_scalars(self._run, files.plain(line), place))
        return files.plain(line)


def _write_policy(path: Path, policy: Mapping[str, np.ndarray]) -> None:
    with files.replacing(path) as file:
        np.savez(file, allow_pickle=False, **policy)


def describe(birth: Birth, result: Result) -> dict[str, object]:
    """A line of `individuals.jsonl`."""
    return {
        **{name: value for name, value in vars(birth).items() if name != "genotype"},
        **dataclasses.asdict(result.measures),
        "num_limbs": birth.genotype.num_limbs,
        "steps": result.steps,
        "blow_ups": result.blow_ups,
        "seconds": round(result.seconds, 3),
        "status": result.status,
    }


def read_population(run: Path) -> list[Individual]:
    """The finished lifetimes, in the order of finishing."""
    return [record.with_body(stored_genotype(run, record.id)) for record in read_records(run)]


def stored_events(run: Path) -> list[Scalar]:
    lines = enumerate(files.read_json_lines(run / INDIVIDUALS))
    with naming(run / INDIVIDUALS, "lifetimes whose reward terms are stored"):
        return [scalar for place, line in lines for scalar in _scalars(run, line, place)]


def stored_pool_size(run: Path, id: int) -> int | None:
    """Q when `id` was drawn, if it has been."""
    with contextlib.suppress(ValueError, LookupError, TypeError):
        return operator.index(files.read_json(body_files(run, id).job)["pool_size"])
    return None


def _scalars(run: Path, line: Mapping[str, Any], place: int) -> Iterator[Scalar]:
    if line["status"] != OK:
        return
    rewards = body_files(run, line["id"]).rewards
    values = {
        "Eval/AverageReturns": line["episode_return"],  # Dopamine's tag.
        "Eval/Fitness": line["fitness"],
        "Eval/Speed": line["speed"],
        "Eval/EpisodeLength": line["episode_length"],
        "Train/AverageStepsPerSecond": line["steps"] / max(line["seconds"], 1e-3),  # Dopamine's.
        "Train/BlowUps": line["blow_ups"],
        **{f"Reward/{name}": value for name, value in files.read_json(rewards).items()},
    }
    ended = rewards.stat().st_mtime
    yield from (Scalar(tag, v, place, ended) for tag, v in values.items() if v is not None)
