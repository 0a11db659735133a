"""Keeps a run's results whole: it restores damaged policies, and undoes an extension that fails."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from darlei.evolution.racing import kept_stages
from darlei.records import LifetimeRecord, read_records
from darlei.run_files import (
    BODIES,
    INDIVIDUALS,
    body_files,
    paused_file,
    policy_copy,
    read_arrays,
    read_policy,
    write_arrays,
)
from darlei.settings import Racing
from lerl.common.errors import InputError
from lerl.common.runs.directory import RunDirectory
from lerl.common.runs.lifecycle import Undo, remember_files

_POLICY_IN_A_PAUSE = "state/learner/agent/"
_MOST_NAMED = 5

Policy = dict[str, np.ndarray]


def keep_a_copy(run: Path, champion: LifetimeRecord) -> None:
    """Writes the champion's policy a second time, since it is what the run was for."""
    policy = read_policy(body_files(run, champion.id).policy)
    write_arrays(policy_copy(run, champion.id, champion.steps), policy)


def damaged_policies(
    run: Path, records: Sequence[LifetimeRecord], racing: Racing
) -> dict[int, Policy | None]:
    """Returns each body whose policy cannot be read, with that policy if another file has it."""
    kept = kept_stages([record.stage_result for record in records], racing)
    return {
        id: _if_readable(policy_copy(run, id, stage.age)) or _paused_policy(run, id, stage.age)
        for id, stage in kept.items()
        if _if_readable(body_files(run, id).policy) is None
    }


def restore_policies(run: Path, records: Sequence[LifetimeRecord], racing: Racing) -> Iterator[str]:
    """Writes the damaged policies again, and yields a line for each and one for those it cannot."""
    damaged = damaged_policies(run, records, racing)
    for id, policy in damaged.items():
        if policy:
            write_arrays(path := body_files(run, id).policy, policy)
            yield f"{path} was damaged, and is restored from a copy."
    if lost := [id for id, policy in damaged.items() if not policy]:
        yield describe_losses(run, lost)


def describe_losses(run: Path, ids: Sequence[int]) -> str:
    """Returns a sentence that names the policies that are lost, with the champion's first."""
    champion = RunDirectory(run).describe().get("champion")
    names = [
        str(body_files(run, id).policy) + (" (the champion's)" if id == champion else "")
        for id in sorted(ids, key=lambda id: id != champion)
    ]
    if len(names) > _MOST_NAMED:
        names[_MOST_NAMED:] = [f"and {len(names) - _MOST_NAMED} more"]
    return f"These policies are missing or damaged, and the run has no copy: {', '.join(names)}."


def _paused_policy(run: Path, id: int, age: int) -> Policy | None:
    paused = _if_readable(paused_file(run, id, age))
    return paused and {
        name.removeprefix(_POLICY_IN_A_PAUSE): array
        for name, array in paused.items()
        if name.startswith(_POLICY_IN_A_PAUSE)
    }


def _if_readable(path: Path) -> Policy | None:
    try:
        return read_policy(path)
    except InputError:
        return None


def check_paused(run: Path, records: Sequence[LifetimeRecord]) -> None:
    """Refuses to go on with a race, unless every body that has paused could."""
    ages = {record.id: record.steps for record in records if record.fitness is not None}
    for id, age in ages.items():
        read_arrays(paused_file(run, id, age), "the paused lifetime that a race goes on from")


def remember(run: RunDirectory) -> Undo:
    """Lets the extension of a finished run be undone until a lifetime has succeeded in it."""
    bodies, lines = set((run.path / BODIES).iterdir()), len(read_records(run.path))
    jobs = (path for path in bodies if path.name.endswith(".job.json"))
    put_back = remember_files(run, [*jobs, run.path / INDIVIDUALS])

    def undo() -> bool:
        if any(record.fitness is not None for record in read_records(run.path)[lines:]):
            return False
        for path in set((run.path / BODIES).iterdir()) - bodies:
            path.unlink()
        put_back()
        return True

    return undo
