"""What a row of the matrix declares, and how its two sides are judged."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

from benchmarks.speed.comparison import Figures, Side

RATE, FLOOR, PEAK = "steps a second", "floor", "peak MB"


class Reading(NamedTuple):
    """One figure of a measurement. Rows that name the same `side` share its process."""

    side: Side
    figure: str = RATE


@dataclasses.dataclass(frozen=True)
class Row:
    """One feature, through one interface, on one input.

    Attributes:
        unit: A rate ends in "a second". Anything else is a cost, of which less is better.
        peers: Others that do the same work. The quickest counts.
        floor: The figure if only the work that cannot be avoided were done.
        lead: How many times as fast as its peer the row aims to be, unless that is beyond half of
            the floor.
    """

    feature: str
    through: str
    input: str
    ours: Reading
    unit: str = RATE
    peers: Mapping[str, Reading] = dataclasses.field(default_factory=dict)
    floor: Reading | None = None
    lead: float = 2

    @property
    def names(self) -> dict[str, str]:
        return {"feature": self.feature, "through": self.through, "input": self.input}

    @property
    def sides(self) -> list[Side]:
        return [each.side for each in (self.ours, *self.peers.values(), self.floor) if each]

    def judged(self, found: Mapping[int, Figures]) -> dict[str, Any]:
        """Returns the table's line, given the figures of each side by its `id`."""

        def read(reading: Reading) -> float:
            return found[id(reading.side)][reading.figure]

        def our_speed_over(reading: Reading) -> float:
            return (read(self.ours) / read(reading)) ** (1 if "a second" in self.unit else -1)

        line: dict[str, Any] = {"ours": read(self.ours), "peak_mb": found[id(self.ours.side)][PEAK]}
        line |= dict.fromkeys(("peer", "theirs", "over_peer", "floor", "of_floor"))
        shares = []
        if self.floor:
            line |= {"floor": read(self.floor), "of_floor": our_speed_over(self.floor)}
            shares.append(2 * line["of_floor"])
        if self.peers:
            name, quickest = min(self.peers.items(), key=lambda peer: our_speed_over(peer[1]))
            ratio = our_speed_over(quickest)
            line |= {"peer": name, "theirs": read(quickest), "over_peer": ratio}
            # Being near the floor is no excuse for being slower than a peer.
            shares = [ratio / self.lead, *(min(share, ratio) for share in shares)]
        line["of_aim"] = max(shares)
        rounded = {k: float(f"{v:.3g}") if isinstance(v, float) else v for k, v in line.items()}
        return self.names | {"unit": self.unit} | rounded
