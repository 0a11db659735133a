"""Where lifetimes run. None of this changes what a lifetime gives."""

import dataclasses
from typing import Annotated

from lerl.experiment.executor import Executor
from lerl.experiment.settings import Count, Range


@dataclasses.dataclass(frozen=True, kw_only=True)
class Workers(Executor):
    """`timeout` is the seconds without a sign of life after which a worker has hung."""

    count: Annotated[Count, Range(at_most=1024)] = 10
    timeout: Annotated[float, Range(at_least=1)] = 600.0
