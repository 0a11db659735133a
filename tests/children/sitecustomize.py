"""Python runs this at the start of each process that a test starts. `conftest.py` arranges that."""

import gc
import sys

# As in an install without the extra. Wherever Warp is found, Brax has MJX spend seconds loading it.
sys.modules["warp"] = None
gc.set_threshold(50_000)
