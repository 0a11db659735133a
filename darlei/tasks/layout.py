"""Where each sense starts in `senses.observe`. What a task adds comes after them all."""

from darlei.morphology.genotype import MAX_JOINTS, MAX_LIMBS

ANGLES = 12
SPEEDS = ANGLES + MAX_JOINTS
WRENCHES = SPEEDS + MAX_JOINTS
ACTIONS = WRENCHES + 6 * MAX_LIMBS
SENSES = ACTIONS + MAX_JOINTS
