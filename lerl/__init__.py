"""LERL: populations of Dopamine agents that learn, and evolve by score and lineage."""
