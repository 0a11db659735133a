"""Works out a comparison's numbers: by run, by condition, and one condition against another."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from lerl.analysis.compare.curves import Basis, Condition, Curves, Window, over_known
from lerl.common.compare import Row, improvement
from lerl.common.reporting import statistics
from lerl.common.reporting.statistics import Estimate

# An iteration plays its last episode to the end, so equal budgets differ by a little.
SLACK = 0.1
BASES: tuple[Basis, ...] = ("per agent", "in total")
_LAST = Window()
_BUDGET = ("Runner.training_steps", "Runner.num_iterations", "Evolution.num_")


def run_rows(condition: Condition, window: Window = _LAST) -> list[Row]:
    """Returns rows of `summary.csv`, up to each run's last iteration. Published runs make one."""

    def row(run: Curves, **changes: Any) -> Row:
        total, per_agent = (round(run.steps_so_far(basis)[-1]) for basis in reversed(BASES))
        total += run.playoff_steps
        steps = run.steps_so_far("per agent")
        return {
            "task": condition.task,
            "condition": condition.name,
            "seed": run.seed,
            "steps": total,
            "score": run.score,
            "score_episodes": run.score_episodes,
            "train_return": float(window.mean(run.outcome("per agent"), steps)),
            "best_train_return": float(window.mean(run.outcome("in total"), steps)),
            "eval_return": float(window.mean(over_known(np.nanmean, run.eval_return, 1), steps)),
            "frames": total * condition.frames_per_step,
            "steps_per_agent": per_agent,
            "frames_per_agent": per_agent * condition.frames_per_step,
            "iterations": len(run.steps),
            "members": condition.num_members,
            "runs": 1,
            "agent": condition.agent,
            "source": condition.source,
            "baseline": condition.baseline,
            "status": run.status,
            "run": run.path and str(run.path),
            "cpu_seconds": None if run.cpu_seconds is None else round(run.cpu_seconds.sum(), 1),
        } | changes

    if condition.source != "published":
        return [row(run) for run in (*condition.runs, *condition.left_out)]
    mean, count = (
        condition.by_run(condition.outcomes("per agent"), window).mean(),
        len(condition.runs),
    )
    return [row(condition.runs[0], train_return=mean, best_train_return=None, runs=count)]


def scores(condition: Condition) -> list[float] | None:
    """Returns the scores of the runs that have one, or None if none has."""
    return [run.score for run in condition.runs if run.score is not None] or None


def condition_row(condition: Condition, window: Window = _LAST) -> Row:
    """Returns a row of `conditions.csv`, up to the last iteration that all its runs finished."""

    def over_seeds(values: Sequence[float] | np.ndarray | None) -> Estimate | None:
        is_known = values is not None and np.isfinite(values).all()
        return statistics.interquartile_mean(np.asarray(values)) if is_known else None

    training = condition.by_run(condition.outcomes("per agent"), window)
    evaluation = over_known(np.nanmean, condition.returns("eval_return"), 2)
    return {
        "task": condition.task,
        "condition": condition.name,
        "seeds": len(condition.runs),
        "members": condition.num_members,
        "steps_per_agent": round(condition.steps_so_far("per agent")[-1]),
        "steps": round(condition.total_steps),
        "frames_per_agent": round(condition.frames_so_far("per agent")[-1]),
        "frames": round(condition.total_steps * condition.frames_per_step),
        "mean_train_return": training.mean(),
        "train_return": over_seeds(training),
        "eval_return": over_seeds(condition.by_run(evaluation, window)),
        "score": over_seeds(scores(condition)),
        "scored_seeds": len(condition.scored),
    }


def references(condition: Condition, conditions: Sequence[Condition]) -> list[Condition]:
    """Returns what a condition of ours is measured against, the most fitting first.

    Those are its published baseline, Dopamine's own runs, and its control: of those that do not
    evolve and differ only in `Evolution.*`, the nearest. Else the first of the most alike. Last
    come the single agents that had all of its steps.
    """

    def differences(other: Condition) -> set[str]:
        return {name for name, _ in other.settings ^ condition.settings}

    if condition.source != "lerl":
        return []
    peers = [other for other in conditions if other.task == condition.task]
    found = [other for other in peers if other.name == condition.baseline]
    found += [other for other in peers if other.source == "dopamine"]
    ours = [other for other in peers if other.source == "lerl"]
    twins = [o for o in ours if all(name.startswith("Evolution.") for name in differences(o))]
    singles = single_agents(condition, ours)
    controls = [o for o in twins if o.cycle is None and all(o is not one for one in singles)]
    if condition.cycle is not None:
        controls.sort(key=lambda other: len(differences(other)))
    alike = [other for other in ours if other.agent == condition.agent]
    first = (controls or next((group for group in (twins, alike) if len(group) > 1), ours))[0]
    if first is not condition:
        found.append(first)
    return [*found, *(other for other in singles if other is not first)]


def single_agents(condition: Condition, conditions: Sequence[Condition]) -> list[Condition]:
    """Returns the lone agents like a population's that had all its steps, or were allowed them."""

    def budget(of: Condition) -> set[tuple[str, str]]:
        return {setting for setting in of.settings if setting[0].startswith(_BUDGET)}

    def has_the_steps(other: Condition) -> bool:
        is_enough = other.total_steps >= (1 - SLACK) * condition.total_steps
        return is_enough or set() < budget(other) == budget(condition)

    return [
        other
        for other in conditions
        if (other.source, other.task, other.agent) == ("lerl", condition.task, condition.agent)
        and other.num_members == 1 < condition.num_members
        and has_the_steps(other)
    ]


def improvements(
    condition: Condition, reference: Condition, window: Window = _LAST
) -> Iterator[Row | str]:
    """Yields a row for each measure on which the two can be compared, or why they cannot."""

    def row(measure: str, steps: Sequence[float], ours: Any, theirs: Any) -> Row:
        found = improvement(ours, theirs)
        if reference.is_unlinked and window.is_wide:  # Only the mean of its runs is known.
            found["probability_of_improvement"] = None
        return {
            "task": condition.task,
            "condition": condition.name,
            "reference": reference.name,
            "measure": measure,
            "steps": round(steps[0]),
            "reference_steps": round(steps[1]),
        } | found

    if scores(condition) and scores(reference):
        totals = [condition.total_steps, reference.total_steps]
        yield row("score", totals, scores(condition), scores(reference))
    for basis in BASES:
        sides = condition, reference.filled_in(condition.steps_so_far(basis))
        grids = [side.steps_so_far(basis) for side in sides]
        points = equal_points(*grids)
        if points is None:
            short, long = sorted((0, 1), key=lambda side: grids[side][-1])
            yield (
                f"{sides[short].name} ends at {grids[short][-1]:,.0f} steps {basis}, before the "
                f"first point of {sides[long].name} at {grids[long][0]:,.0f}. They cannot be "
                f"compared {basis}."
            )
            continue
        ours, theirs = (
            side.by_run(side.outcomes(basis), window, i)
            for side, i in zip(sides, points, strict=True)
        )
        if np.isfinite(ours).all() and np.isfinite(theirs).all():
            steps = [grid[point] for grid, point in zip(grids, points, strict=True)]
            measure = "mean" if basis == "per agent" else "best"
            yield row(f"{measure} training return, equal steps {basis}", steps, ours, theirs)


def overlap(first: Condition, second: Condition, basis: Basis) -> bool:
    """Says whether each reaches the other's first point, so that they can be compared."""
    return equal_points(first.steps_so_far(basis), second.steps_so_far(basis)) is not None


def equal_points(first: np.ndarray, second: np.ndarray) -> tuple[int, int] | None:
    """Returns the latest iteration of each side at which both have taken about the same steps."""
    if first[0] < second[0]:
        points = equal_points(second, first)
        return points and (points[1], points[0])
    # `first` has the longer iterations, so it sets the budget.
    reached = np.flatnonzero(first <= second[-1] + SLACK * first[0])
    if not reached.size:
        return None
    return int(reached[-1]), int(np.abs(second - first[reached[-1]]).argmin())
