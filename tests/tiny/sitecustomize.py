"""Python runs this at the start of each child process, once `sizes.shrink` has been called."""

import runpy
from pathlib import Path

from lerl.common.settings import Settings
from tests.tiny.sizes import cap_and_check

runpy.run_path(str(Path(__file__).parents[1] / "children/sitecustomize.py"))
Settings.__post_init__ = cap_and_check
