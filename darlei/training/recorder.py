"""Writes each birth and each finished lifetime into the run directory, and reads them back.

A lifetime has finished once its line is whole. That is all the state that a run has. With racing
a line is a stage's, and the body's policy and recording are those of the stage that it keeps.
"""

import contextlib
import dataclasses
import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from darlei.evolution import Birth
from darlei.learning.job import OK, Job, Result
from darlei.morphology.spaces import mass_of, space_of
from darlei.records import LifetimeRecord
from darlei.run_files import (
    BODIES,
    INDIVIDUALS,
    body_files,
    naming,
    paused_file,
    write_arrays,
    write_recording,
)
from darlei.settings import Stage
from darlei.tasks.building import model_xml
from lerl.common import files
from lerl.common.reporting.progress import EventWriter, Scalar


class Recorder:
    """Writes a run's records. Its TensorBoard events start again from the `earlier` ones."""

    def __init__(self, run: Path, earlier: Iterable[Scalar] = ()) -> None:
        self._run, self._events = run, EventWriter(run, earlier)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._events.close()

    def started(self, job: Job, pool_size: int | None = None) -> None:
        """Writes a job's files.

        With `pool_size`, the number of lines so far, its birth can be drawn again if it is
        interrupted.
        """
        paths = body_files(self._run, job.id)
        if job.paused is None:
            files.write_text(paths.model, model_xml(job.genotype, job.settings))
            for result in (paths.policy, paths.curve, paths.rewards, paths.walk, paths.scene):
                result.unlink(missing_ok=True)
        if job.start is not None:
            write_arrays(paths.start, job.start)
        files.write_json(paths.job, job.to_dict() | {"pool_size": pool_size}, durable=True)

    def finished(
        self,
        birth: Birth,
        result: Result,
        place: int,
        stage: Stage | None = None,
        keeps_policy: bool = True,
    ) -> dict[str, Any]:
        """Writes a result's files and its line, which it returns.

        `place` is its index in the order of finishing.
        """
        paths, line = body_files(self._run, birth.id), describe(birth, result)
        if stage:
            line |= {"stage": stage.number, "cost": result.cost, "rewards": result.reward_terms}
        if result.curve and (result.status == OK or not (stage and stage.number)):
            files.write_csv(paths.curve, result.curve)
        if result.status == OK and keeps_policy:
            files.write_json(paths.rewards, result.reward_terms)
            write_arrays(paths.policy, result.policy)
        if result.walk is not None and keeps_policy:
            write_recording(paths, result.walk, result.scene)
        if result.paused:
            write_arrays(paused := paused_file(self._run, birth.id, result.steps), result.paused)
            files.sync(paused)
        # The line comes last, so that whoever finds it also finds the files.
        files.sync(*paths, self._run / BODIES)
        files.append_json_line(self._run / INDIVIDUALS, line)
        files.sync(self._run / INDIVIDUALS)
        if stage and result.paused:
            self._prune(stage)
        self._events.add(_scalars(self._run, files.plain(line), place))
        return files.plain(line)

    def _prune(self, stage: Stage) -> None:
        """Deletes a body's older pauses.

        The one that the stage began with stays, since a line that is cut short is made again.
        """
        kept = {paused_file(self._run, stage.id, age) for age in (stage.start, stage.end)}
        for path in set((self._run / BODIES).glob(f"{stage.id}.paused_*.npz")) - kept:
            path.unlink()


def describe(birth: Birth, result: Result) -> dict[str, object]:
    """Returns a lifetime's line of `individuals.jsonl`."""
    return {
        **{name: value for name, value in vars(birth).items() if name != "genotype"},
        **dataclasses.asdict(result.measures),
        "num_limbs": birth.genotype.num_limbs,
        "mass": mass_of(birth.genotype),
        "motors": space_of(birth.genotype).count_motors(birth.genotype),
        "steps": result.steps,
        "blow_ups": result.blow_ups,
        "seconds": round(result.seconds, 3),
        "status": result.status,
    }


def interrupted_stages(run: Path, records: Sequence[LifetimeRecord]) -> list[Stage]:
    """Returns the stages that have begun, and have no line."""
    finished, begun = {(record.id, record.stage) for record in records}, []
    for path in (run / BODIES).glob("*.job.json"):
        with naming(path, "a job"):
            begun.append(Stage(**files.read_json(path)["stage"]))
    return sorted(stage for stage in begun if stage[:2] not in finished)


def stored_events(run: Path) -> list[Scalar]:
    """Makes the TensorBoard scalars of all the lifetimes on record again."""
    lines = enumerate(files.read_json_lines(run / INDIVIDUALS))
    with naming(run / INDIVIDUALS, "lifetimes whose reward terms are stored"):
        return [scalar for place, line in lines for scalar in _scalars(run, line, place)]


def stored_pool_size(run: Path, id: int) -> int | None:
    """Returns how many lines there were when `id` was drawn, if it has been."""
    with contextlib.suppress(ValueError, LookupError, TypeError):
        return operator.index(files.read_json(body_files(run, id).job)["pool_size"])
    return None


def _scalars(run: Path, line: Mapping[str, Any], place: int) -> Iterator[Scalar]:
    if line["status"] != OK:
        return
    rewards = body_files(run, line["id"]).rewards
    terms = line["rewards"] if "rewards" in line else files.read_json(rewards)
    steps = line.get("cost", line["steps"])
    values = {
        "Eval/AverageReturns": line["episode_return"],  # Dopamine's tag.
        "Eval/Fitness": line["fitness"],
        "Eval/Speed": line["speed"],
        "Eval/EpisodeLength": line["episode_length"],
        "Train/AverageStepsPerSecond": steps / max(line["seconds"], 1e-3),  # Dopamine's.
        "Train/BlowUps": line["blow_ups"],
        **{f"Reward/{name}": value for name, value in terms.items()},
    }
    ended = rewards.stat().st_mtime
    yield from (Scalar(tag, v, place, ended) for tag, v in values.items() if v is not None)
