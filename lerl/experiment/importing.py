"""Where a user's own modules are found."""

import sys
from pathlib import Path


def look_in_working_directory() -> None:
    """`python -m` finds modules there, so the console scripts must too."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
