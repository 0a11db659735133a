"""Import this to let `gin.parse_config` take DARLEI's own names, such as `Tournament.size`.

`darlei.run_gin` then reads them. It is a step of its own, since a program may have a `Task` or a
`PPO` of its own in Gin.
"""

from darlei.config import VOCABULARY
from lerl.common.gin.registry import register_stand_ins

__all__: list[str] = []

register_stand_ins(VOCABULARY.selectors)
