"""Writes each birth and each finished lifetime into the run directory."""

import dataclasses
from pathlib import Path
from typing import Self

import numpy as np
from tensorboardX import SummaryWriter

from darlei.evolution import Birth
from darlei.learning.job import OK, Job, Result
from darlei.run_files import INDIVIDUALS, body_files
from darlei.tasks.environment import model_xml
from lerl.experiment import files


class Recorder:
    def __init__(self, run: Path) -> None:
        self._run = run
        # Absolute, since tensorboardX takes a name such as `s3:x` for an address.
        self._events = SummaryWriter(str(run.resolve()))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._events.close()

    def started(self, job: Job) -> None:
        paths = body_files(self._run, job.id)
        files.write_text(paths.model, model_xml(job.genotype, job.settings))
        files.write_json(paths.job, job.to_dict())

    def finished(self, birth: Birth, result: Result, place: int) -> None:
        """`place` is the individual's index in the order of finishing."""
        paths = body_files(self._run, birth.id)
        if result.curve:
            files.write_csv(paths.curve, result.curve)
        if result.status == OK:
            files.write_json(paths.rewards, result.reward_terms)
            with files.replacing(paths.policy) as file:
                np.savez(file, allow_pickle=False, **result.policy)
            self._add_events(result, place)
        if result.walk is not None:
            with files.replacing(paths.walk) as file:
                np.save(file, result.walk)
        # Last, so that a reader who finds the line also finds the files.
        files.append_json_line(self._run / INDIVIDUALS, describe(birth, result))

    def _add_events(self, result: Result, place: int) -> None:
        measures = result.measures
        scalars = {
            "Eval/AverageReturns": measures.episode_return,  # Dopamine's tag.
            "Eval/Fitness": measures.fitness,
            "Eval/Speed": measures.speed,
            "Eval/EpisodeLength": measures.episode_length,
            "Train/AverageStepsPerSecond": result.steps / result.seconds,  # Dopamine's tag.
            "Train/BlowUps": result.blow_ups,
            **{f"Reward/{name}": value for name, value in result.reward_terms.items()},
        }
        for tag, value in scalars.items():
            self._events.add_scalar(tag, value, place)
        self._events.flush()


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
