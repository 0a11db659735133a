"""Finds a run's damaged policies, and restores those that a paused lifetime also holds."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from darlei.evolution.racing import kept_stages
from darlei.records import LifetimeRecord
from darlei.run_files import body_files, paused_file, read_arrays, read_policy, write_arrays
from darlei.settings import Racing
from lerl.common.errors import InputError

_POLICY_IN_A_PAUSE = "state/learner/agent/"


def restorable_policies(
    run: Path, records: Sequence[LifetimeRecord], racing: Racing
) -> dict[Path, Path]:
    """Returns each policy that cannot be read, with the paused lifetime that has its weights."""
    kept = kept_stages([record.stage_result for record in records], racing)
    pairs = (
        (body_files(run, id).policy, paused_file(run, id, one.age)) for id, one in kept.items()
    )
    return {
        policy: paused
        for policy, paused in pairs
        if paused.exists() and not _is_readable(policy) and _is_readable(paused)
    }


def restore_policies(
    run: Path, records: Sequence[LifetimeRecord], racing: Racing
) -> Iterator[Path]:
    """Writes those policies again, and yields the path of each."""
    for policy, paused in restorable_policies(run, records, racing).items():
        weights = {
            name.removeprefix(_POLICY_IN_A_PAUSE): array
            for name, array in read_arrays(paused, "a paused lifetime").items()
            if name.startswith(_POLICY_IN_A_PAUSE)
        }
        write_arrays(policy, weights)
        yield policy


def _is_readable(path: Path) -> bool:
    try:
        read_policy(path)
    except InputError:
        return False
    return True
