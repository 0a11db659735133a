"""Runs the iterations, and records each."""

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from lerl import records
from lerl.common import files
from lerl.common.machine import enable_compilation_cache
from lerl.common.reporting.progress import Callback, Progress, call_each, wandb_callbacks
from lerl.common.runs.directory import RunDirectory
from lerl.common.runs.lifecycle import Train
from lerl.common.stopping import raise_if_stopped
from lerl.evolution import Record, Role
from lerl.population import take
from lerl.training.checkpoint import Checkpointer, Stored, beginning, read_newest, record_best
from lerl.training.dopamine_logs import DopamineLogs
from lerl.training.estimates import Pace
from lerl.training.iteration import (
    Best,
    Iteration,
    Trainer,
    TrainingState,
    bad_observation,
    weights_of,
)
from lerl.training.placement import describe_devices
from lerl.training.plan import LENGTH, iterations_at_target
from lerl.training.playoff import hold_playoff, last_beats_best
from lerl.training.setup import Setup, narrow_support


@contextlib.contextmanager
def prepare(
    setup: Setup,
    folder: Path,
    notes: Sequence[str] = (),
    resumes: bool = True,
    callbacks: Sequence[Callback] = (),
) -> Iterator[Train]:
    """Reads the newest checkpoint, and gives the function that trains from there to the end.

    `notes` are said once, at the start.
    """
    enable_compilation_cache()
    trainer = Trainer(setup)
    # In a list that training empties, so that nothing here keeps the first replays alive.
    stored = [read_newest(setup, trainer, folder) if resumes else Stored(beginning(trainer), {})]

    def train(run: RunDirectory, estimate: str) -> None:
        with wandb_callbacks(setup.experiment.runner.wandb_project, run, "iteration") as logging:
            said = [estimate, *notes, *trainer.notes]
            _train(setup, trainer, stored.pop, run, said, [*logging, *callbacks])

    yield train


def _train(
    setup: Setup,
    trainer: Trainer,
    take_stored: Callable[[], Stored],
    run: RunDirectory,
    notes: Sequence[str],
    callbacks: Sequence[Callback],
) -> None:
    runner, steps_per_iteration = setup.experiment.runner, setup.steps_per_iteration
    pace, total = Pace(setup), runner.num_iterations * steps_per_iteration
    with Progress(total, run.path / records.LOG, seconds_left=pace.seconds_left) as progress:
        opening = _introduction(setup), *describe_devices(setup), *notes
        for sentence in (*opening, *setup.warnings, *setup.remarks, *_caveats(setup)):
            progress.say(sentence)
        checkpointer = Checkpointer(setup, trainer, run, progress.say)
        state, entries, best = checkpointer.resume(take_stored())
        progress.resume_at(state.iteration * steps_per_iteration)
        logs = DopamineLogs(run.path, setup.algorithm.loss_tag, entries)

        def watch(steps: int) -> None:
            pace.note(done := state.iteration * steps_per_iteration + steps)
            progress.update(done)
            raise_if_stopped()

        is_at_target = iterations_at_target(setup, run.path) is not None
        cpu_seconds, checks = (
            time.process_time(),
            [_beyond_support, _cut_short],
        )  # Each speaks once.
        try:
            while state.iteration < runner.num_iterations and not is_at_target:
                raise_if_stopped()
                if setup.evolution.opens(state.iteration):
                    state, record = trainer.evolve(state)
                    line = _evolution_line(state.iteration - 1, record)
                    files.append_json_line(run.path / records.EVOLUTIONS, line)
                    progress.say(_evolution_summary(line))
                if state.iteration in setup.evolution.halvings:
                    state = trainer.halve(state)
                    left = np.flatnonzero(np.asarray(state.is_running))
                    progress.say(f"Halving. Still running: {', '.join(map(str, left))}.")
                state, iteration = trainer.iterate(state, watch)
                before, cpu_seconds = cpu_seconds, time.process_time()
                records.append_cpu_time(run.path, iteration.number, cpu_seconds - before)
                columns = _record(run, state, iteration)
                if (better := iteration.improve(best, state.population.members)) is not best:
                    record_best(run, best := better)
                logs.write(iteration, int(np.mean(state.population.members.steps)))
                progress.say(f"{_iteration_summary(iteration)} [{progress.pace()}]")
                if fault := bad_observation(state.population.members, iteration.training):
                    progress.say(f"Warning: {fault}")
                for check in [*checks]:
                    if fault := check(setup, iteration):
                        checks.remove(check)
                        progress.say(fault)
                is_at_target = runner.is_reached_by(iteration.train_return)
                is_last = is_at_target or state.iteration == runner.num_iterations
                checkpointer.save_if_due(state, logs.entries, best, is_last)
                call_each(callbacks, columns)
        except KeyboardInterrupt as stop:
            stop.add_note(
                f"The run will go on from iteration {checkpointer.saved}. The one under way "
                f"will be done again, and {state.iteration - checkpointer.saved} that had finished."
            )
            if checkpointer.saved:
                stop.add_note(
                    f"To end it there instead, add --gin_bindings={LENGTH}={checkpointer.saved}."
                )
            raise
        finally:
            logs.close()
        if is_at_target or records.REACHED_TARGET in run.describe():
            run.update(**{records.REACHED_TARGET: state.iteration if is_at_target else None})
        if is_at_target:
            progress.say(f"A member has reached Runner.target_return, {runner.target_return:g}.")
        if warning := records.Run.read(run.path).lack_of_updates:
            progress.say(f"Warning: {warning}")
        _choose_by_play(setup, trainer, state, best, run, progress.say)
    if runner.export_replay:
        trainer.phases.replay_of(run.describe()["champion"]).write(run.path / records.REPLAY)
    files.sync(*(run.path / name for name in records.ALL_FILES))


def _choose_by_play(
    setup: Setup,
    trainer: Trainer,
    state: TrainingState,
    best: Best | None,
    run: RunDirectory,
    say: Callable[[str], None],
) -> None:
    """Holds the play-off, and lets its winner challenge the best weights so far."""
    members, phases = state.population.members, trainer.phases
    phases.running = state.is_running
    if setup.experiment.holds_playoff:
        say("The members play for the championship.")
        champion, playoff = hold_playoff(setup, phases, members, state.iteration, raise_if_stopped)
        run.update(champion=champion, playoff=playoff)
        score, episodes = playoff["returns"][champion], playoff["episodes"]
        say(f"Member {champion} wins the play-off, with {score:.2f} over {episodes} episodes.")
    if best is not None and setup.environment is not None:
        champion = run.describe()["champion"]
        last = take(weights_of(members), [champion])
        if last_beats_best(setup, phases, last, best.weights, state.iteration, raise_if_stopped):
            record = {"iteration": state.iteration - 1, "member": champion, "return": None}
            record_best(run, Best(record, last))


def _beyond_support(setup: Setup, iteration: Iteration) -> str | None:
    """Returns a warning if one reward alone was more than the algorithm can learn."""
    if iteration.number == 0 and setup.first_statistics(1):  # A normaliser's first are too large.
        return None
    reward = iteration.training.largest_reward.max()
    size = min(reward, 1) if setup.experiment.runner.clip_rewards else reward
    return narrow_support(setup.algorithm, size, "a reward")


def _cut_short(setup: Setup, iteration: Iteration) -> str | None:
    """Returns a remark if episodes of a user's environment end only because the loop cuts them."""
    spec, longest, training = (
        setup.spec,
        setup.experiment.runner.longest_episode,
        iteration.training,
    )
    is_cut = (training.episodes > 0) & (training.lengths == longest * training.episodes.astype(int))
    if spec.has_dopamines_protocol or spec.time_limit or not is_cut.any():
        return None
    return (
        f"{spec.name} declares no time limit, so Runner.max_steps_per_episode cuts its episodes at "
        f"{longest:,} steps."
    )


def _record(run: RunDirectory, state: TrainingState, iteration: Iteration) -> dict[str, Any]:
    """Returns the iteration's number and `seconds`, and its other columns as arrays by member."""
    size = len(iteration.lineage)
    records.save_weights(run.path, weights_of(state.population.members))
    run.update(champion=iteration.champion)
    columns: dict[str, Any] = {
        "iteration": [iteration.number] * size,
        "member": range(size),
        "steps": iteration.training.steps,
        "episodes": iteration.training.episodes,
        "train_return": iteration.train_return,
        "eval_return": iteration.eval_return,
        "loss": iteration.loss,
        "epsilon": iteration.epsilon,
        "lineage": iteration.lineage,
        "seconds": [round(iteration.seconds, 3)] * size,
    }
    if iteration.held_out_loss is not None:
        columns["held_out_loss"] = iteration.held_out_loss
    columns |= iteration.hyperparameters
    records.append_metrics(run.path, columns)
    records.append_infos(run.path, iteration.number, iteration.infos)
    arrays = {name: np.asarray(values) for name, values in columns.items() if name != "member"}
    return arrays | {"iteration": iteration.number, "seconds": iteration.seconds}


def _evolution_line(iteration: int, record: Record) -> dict[str, Any]:
    return {
        "iteration": iteration,
        **record._asdict(),
        "roles": [Role(role).name.lower() for role in record.roles],
        "parents": [parents[parents >= 0] for parents in record.parents],
    }


def _introduction(setup: Setup) -> str:
    evolution = setup.evolution
    cycle = "iteration" if evolution.cycle == 1 else f"{evolution.cycle} iterations"
    evolves = f"evolving every {cycle}" if evolution.cycle else "not evolving"
    if evolution.halvings:
        evolves = "halved until one is left"
    if (asked := setup.experiment.evolution).single_agent:
        evolves = f"with the steps of {asked.population_size}"
    agents = "agent" if evolution.population_size == 1 else "agents"
    return (
        f"{evolution.population_size} {setup.algorithm.label} {agents} on {setup.spec.name}, "
        f"{evolves}, on {jax.devices()[0].device_kind}. The first steps wait for compilation."
    )


def _caveats(setup: Setup) -> list[str]:
    asked, caveats = setup.experiment.evolution, []
    runner = setup.experiment.runner
    each = setup.training_steps // (asked.population_size if asked.single_agent else 1)
    if each != runner.training_steps:
        caveats.append(f"Runner.training_steps is rounded up to whole rollouts: {each:,}.")
    if asked.halvings and asked.halvings[-1] >= runner.num_iterations:
        caveats.append("The run ends before its last halving.")
    if asked.halvings and not (asked.hyperparameters or asked.learning_rate_spread > 1):
        caveats.append("Without Evolution.hyperparameters, the halvings choose only among seeds.")
    if setup.evolution.cycle is None:
        return caveats
    if asked.num_crossovers and not setup.evolution.num_crossovers:
        caveats.append("The network has no perception to swap, so crossovers become mutants.")
    if setup.evolution.cycle >= runner.num_iterations:
        caveats.append("The run ends before its first evolution.")
    return caveats


def _iteration_summary(iteration: Iteration) -> str:
    phases = {"training": iteration.train_return, "evaluation": iteration.eval_return}
    parts = [
        f"{phase} return best {np.nanmax(returns):.2f}, mean {np.nanmean(returns):.2f}"
        for phase, returns in phases.items()
        if np.isfinite(returns).any()
    ]
    if iteration.ongoing_scores is not None and not iteration.training.episodes.any():
        parts.insert(0, "no training episode ended")
    if iteration.held_out_loss is not None:
        parts.append(f"held-out loss lowest {iteration.held_out_loss[iteration.champion]:.4g}")
    if not iteration.is_finite.all():
        parts.append(f"diverged: members {np.flatnonzero(~iteration.is_finite).tolist()}")
    return f"Iteration {iteration.number}: {'; '.join(parts)}"


def _evolution_summary(line: dict[str, Any]) -> str:
    if all(len(parents) > 1 for parents in line["parents"]):
        return f"Evolution: all become the mean of {', '.join(map(str, line['parents'][0]))}."
    children = [
        f"{member} from {' and '.join(map(str, parents))}"
        for member, parents in enumerate(line["parents"])
        if len(parents)
    ]
    shown = ", ".join(children[:8]) + (", ..." if len(children) > 8 else "")
    return f"Evolution: new members {shown}." if children else "Evolution: all members stay."
