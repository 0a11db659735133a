"""LERL's hooks for the run lifecycle: what a run is, and whether it is complete."""

import contextlib
import functools
import zlib
from pathlib import Path

import jax

from lerl import records
from lerl.common import files
from lerl.common.errors import InputError
from lerl.common.runs.checkpoints import Checkpoints
from lerl.common.runs.directory import RunDirectory
from lerl.common.runs.lifecycle import RunPlan, Undo, has_finished, remember_files
from lerl.config import reread, to_gin
from lerl.config.table import entry_of
from lerl.training.estimates import estimate_resources
from lerl.training.setup import Setup

LENGTH = "Runner.num_iterations"
# These may change, since what an iteration learns depends on them by rounding at most.
_FREE = (
    *("playoff_episodes", "playoff_steps", "random_episodes", "target_return", "wandb_project"),
    *("member_mapping", "replay_frames", "stepping", "deterministic"),
)
_LIBRARIES = ("dopamine-rl", "jax", "jaxlib", "flax", "optax", "gymnax", "gymnasium", "ale-py")


def plan_run(setup: Setup, folder: Path) -> RunPlan:
    experiment, spec = setup.experiment, setup.spec
    return RunPlan(
        folder=folder,
        system="lerl",
        seed=experiment.seed,
        config=to_gin(experiment),
        device=jax.devices()[0].device_kind,
        libraries=_LIBRARIES,
        details={
            "agent": experiment.agent.label,
            "optimizer": experiment.agent.optimizer_name,
            "environment": spec.name,
            "is_playable": setup.environment is not None,
            "interface": setup.interface.to_json(),
            "frames_per_step": spec.frames_per_step,
            "sticky_actions": spec.sticky_actions,
            "preprocessing": spec.preprocessing.changes,
            "members": setup.evolution.population_size,
            "cycle": setup.evolution.cycle,
            "halvings": list(setup.evolution.halvings),
            "crossover": setup.evolution.crossover,
            "perception": sorted(setup.perception),
            "hyperparameters": dict(setup.evolution.hyperparameters),
        },
        writes=records.ALL_FILES,
        needs=estimate_resources(setup),
        length=LENGTH,
        other_limit=None if experiment.runner.target_return is None else "Runner.target_return",
        free=tuple(f"Runner.{name}" for name in _FREE),
        reread=reread,
        is_complete=lambda run: _is_complete(setup, run),
        remember=_remember,
        shortest=lambda run: saved_iterations(run.path),
        newly_recorded=entry_of(type(experiment.agent))[1].names_of_a_subclass,
    )


def saved_iterations(folder: Path) -> int:
    """Returns the iterations in the newest checkpoint, from which a run goes on."""
    return next(iter(Checkpoints(folder / records.CHECKPOINTS).newest_first()), 0)


def _remember(run: RunDirectory) -> Undo:
    """Lets an extension be undone until it has recorded an iteration."""
    names = (records.EVOLUTIONS, records.BEST_WEIGHTS, records.PLAYING)
    put_back = remember_files(run, [run.path / name for name in names])

    def checksums() -> list[int]:
        paths = (run.path / name for name in (records.METRICS, records.WEIGHTS))
        return [zlib.crc32(path.read_bytes()) for path in paths if path.exists()]

    def undo(before: list[int]) -> bool:
        if is_fruitless := checksums() == before:
            put_back()
        return is_fruitless

    return functools.partial(undo, checksums())


def iterations_at_target(setup: Setup, folder: Path) -> int | None:
    """Returns the iterations in `folder`, if the last has reached `Runner.target_return`."""
    runner = setup.experiment.runner
    if runner.target_return is not None:
        with contextlib.suppress(InputError):  # Damaged records are made again.
            returns = records.Run.read(folder).metrics["train_return"]
            return len(returns) if runner.is_reached_by(returns[-1:]) else None
    return None


def _is_complete(setup: Setup, run: RunDirectory) -> bool:
    iterations = iterations_at_target(setup, run.path) or setup.experiment.runner.num_iterations
    lines = {
        run.path / records.METRICS: 1 + iterations * setup.evolution.population_size,
        run.path / records.EVOLUTIONS: sum(map(setup.evolution.opens, range(iterations))),
    }
    is_complete = (run.path / records.WEIGHTS).exists() and all(
        len(files.whole_lines(path)) == count and not files.truncated_bytes(path)
        for path, count in lines.items()
    )
    if is_complete:
        try:
            records.Run.read(run.path)
            records.read_weights(run.path)
            if run.describe().get("best"):
                records.read_best(run)
        except InputError:
            is_complete = False
    played = (run.describe().get("playoff") or {}).get("episodes", 0)
    asked, is_bounded = (
        setup.experiment.runner.playoff_episodes,
        bool(setup.experiment.runner.playoff_steps),
    )
    is_complete &= bool(played) == setup.experiment.holds_playoff and (
        asked in (None, played) or is_bounded
    )
    checkpoints = run.path / records.CHECKPOINTS
    if has_finished(run.path) and not is_complete and not Checkpoints(checkpoints).newest_first():
        # Starting again would throw its results away.
        raise InputError(
            f"The run in {run.path} has finished, and cannot go on without {checkpoints}. "
            "Put that back, or choose another --base_dir."
        )
    return is_complete
