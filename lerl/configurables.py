"""Import this to let `gin.parse_config` take LERL's own names, such as `Runner.num_iterations`.

`lerl.run_gin` then reads them. It is a step of its own, since Dopamine's runner has some of the
same names, and Gin could not tell the two apart.
"""

from lerl.common.gin.registry import register_stand_ins
from lerl.config.table import VOCABULARY

__all__: list[str] = []

register_stand_ins([*VOCABULARY.selectors, *VOCABULARY.parts])
