"""Where lifetimes run. None of this changes what a lifetime gives."""

import dataclasses
from typing import Annotated

from lerl.experiment.settings import Count, Range, Settings


@dataclasses.dataclass(frozen=True)
class Workers(Settings):
    count: Annotated[Count, Range(at_most=1024)] = 10
