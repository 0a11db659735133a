"""Who may become a parent, and who beats whom. The paper's is `ageing`.

A strategy is a pure function from the population, in the order of finishing, and the `Tournament`
settings to a list of niches. A niche maps the id of each individual that lives there to its merit.
A tournament is held within one niche, and the highest merit wins it.
"""

from collections.abc import Mapping

from darlei.evolution.population import Strategy
from darlei.evolution.strategies.ageing import ageing
from darlei.evolution.strategies.archive import archive
from darlei.evolution.strategies.coevolution import coevolution
from darlei.evolution.strategies.novelty import novelty
from darlei.evolution.strategies.pareto import pareto
from darlei.evolution.strategies.sharing import sharing
from darlei.evolution.strategies.speciation import speciation

STRATEGIES: Mapping[str, Strategy] = {
    strategy.__name__: strategy
    for strategy in (ageing, speciation, sharing, novelty, pareto, archive, coevolution)
}
