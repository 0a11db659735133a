"""The coordinator, which owns the population, and the workers that train its bodies."""
