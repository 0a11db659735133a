"""Bodies. `spaces` is the seam, behind which lie UNIMALs and users' robots.

`genotype`, `anatomy` and `mutations` define a UNIMAL, `mjcf` builds it and `importing` reads it.
`robot` defines a robot, `resizing` builds it and `robot_file` reads it.
"""

from darlei.morphology.genotype import Direction, Genotype, Joint, Limb
from darlei.morphology.mutations import grow_founders, mutate

__all__ = ["Direction", "Genotype", "Joint", "Limb", "grow_founders", "mutate"]
