"""What a run will cost, as `train --dry_run` prints it."""

from collections.abc import Sequence

from lerl.common.runs.resources import Requirement, amount, totals


def cost_lines(steps: int, seconds: float | None, needs: Sequence[Requirement]) -> list[str]:
    """Returns a line each for the `steps` that are left, their time, and each resource."""
    time = "not measured for workers on other machines"
    if seconds is not None:
        time = f"about {duration(seconds)}"
    sizes = [f"{name.capitalize()}: about {amount(size)}" for name, size in totals(needs).items()]
    return [f"Steps: {steps:,}", f"Time: {time}", *sizes]


def duration(seconds: float) -> str:
    """Returns a time in the largest unit of which it has two, with two digits or more."""
    for unit, size in (("days", 86_400), ("hours", 3_600), ("minutes", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:,.{int(seconds < 10 * size)}f} {unit}"
    return f"{seconds:.0f} seconds"
