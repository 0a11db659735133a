"""UNIMAL bodies: the genotype, its mutations and the founders.

`mjcf` makes MuJoCo models, and `importing` reads them.
"""

from darlei.morphology.genotype import Direction, Genotype, Joint, Limb
from darlei.morphology.mutations import grow_founders, mutate

__all__ = ["Direction", "Genotype", "Joint", "Limb", "grow_founders", "mutate"]
