"""The report's sections for a designer: the data sheet, and what has become of a robot."""

from collections.abc import Iterator
from typing import Any

from darlei.analysis.history import History
from darlei.morphology.resizing import gear_factors
from darlei.morphology.robot import Robot, at_rest, by_part
from darlei.morphology.spaces import mass_of, space_of
from darlei.records import LifetimeRecord
from lerl.common.reporting import report as page
from lerl.common.reporting.tables import readable

# Each measure's title, and the factor from its unit in the records to the one in that title.
_SHEET = {
    "mass": ("Mass, kg", 1),
    "motors": ("Motors", 1),
    "speed": ("Speed, m/s", 1),
    "power": ("Mechanical power, W", 1),
    "cost_of_transport": ("Cost of transport", 1),
    "peak_torque": ("Peak torque, N m", 1),
    "air_time": ("Time in the air, %", 100),
    "deepest_contact": ("Deepest contact, mm", 1000),
}


def data_sheet(history: History, roles: dict[str, LifetimeRecord]) -> page.Section:
    """Returns a table with a column for each of the `roles`."""
    columns = [_measures(history, record) for record in roles.values()]
    rows = [
        [title, *(None if column[name] is None else unit * column[name] for column in columns)]
        for name, (title, unit) in _SHEET.items()
    ]
    caption = (
        "Power is torque times speed, in which braking counts as driving does. The cost of "
        "transport is that work over weight times distance, and a running person's is under 1. The "
        "last two rows are from one typical episode."
    )
    if columns[0]["power"] is None:
        caption += " This run has not recorded them all, and `darlei evaluate` measures the rest."
    return page.Section("Data sheet", caption, page.table(("", *roles), rows))


def _measures(history: History, record: LifetimeRecord) -> dict[str, Any]:
    """Returns a body's measures on evaluation episodes, or else on its fitness episodes."""
    body, evaluation = history.genotype(record.id), history.evaluation(record)
    played = evaluation.measures if evaluation else {}
    built = {"mass": mass_of(body), "motors": space_of(body).count_motors(body)}
    return vars(record) | played | built


def robot_sections(history: History, champion: LifetimeRecord) -> Iterator[page.Section]:
    """Yields a table of the champion's factors, if it is a robot."""
    robot = history.genotype(champion.id)
    if not isinstance(robot, Robot):
        return
    gears = gear_factors(at_rest(robot.unchanged)[0], by_part(robot))
    rows = [
        (
            one.kind,
            ", ".join(one.parts),
            gears[one.parts[0]] if one.kind == "gear_share" else value,
            f"{one.low:g} to {one.high:g}",
        )
        for one, value in zip(robot.parameters, robot.values, strict=True)
    ]
    caption = "The champion's numbers, as multiples of those in the robot's file."
    unchanged = history.unchanged_robot
    pair = unchanged and history.at_shared_age(champion.id, unchanged.id)
    if pair and unchanged is not champion:
        caption += (
            f" Its fitness is {readable(pair.fitness)}{history.after(pair.steps)}, and the "
            f"unchanged robot's {readable(pair.others_fitness)}. That includes luck, which `darlei "
            "retrain` on both takes out."
        )
    yield page.Section(
        "What evolved", caption, page.table(("Kind", "Parts", "Factor", "Range"), rows)
    )
