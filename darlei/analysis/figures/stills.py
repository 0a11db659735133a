"""Sheets of stills, for a paper: one stride of a gait, or a moment from each of many episodes."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from darlei.analysis.figures import WIDTH
from darlei.analysis.render import video
from darlei.analysis.render.motion import FRAMES_PER_SECOND, Motion
from lerl.common.reporting.figures import Plot

_COLUMNS, _STILLS = 4, 8
_SHORTEST_STRIDE, _LONGEST_STRIDE = 8, 45  # In frames.
_CROP = np.s_[:, (video.WIDTH - 480) // 2 : (video.WIDTH + 480) // 2]


def stride_frames(motion: Motion) -> int:
    """Returns the frames of one stride.

    That is the shortest time after which the limbs come back, about as closely as they ever do.
    """
    own = motion.ends[:, : motion.own]
    pose = own - own[:, :1]
    lags = np.arange(_SHORTEST_STRIDE, min(_LONGEST_STRIDE, len(pose) // 2) + 1)
    if not lags.size:
        return len(pose)
    apart = np.array([np.abs(pose[lag:] - pose[:-lag]).mean() for lag in lags])
    is_dip = apart <= np.append(apart[1:], np.inf)
    return int(lags[np.argmax(is_dip & (apart <= apart.min() + np.ptp(apart) / 4))])


def gait(motion: Motion) -> Plot:
    """Draws one stride from the middle of the episode."""
    stride = stride_frames(motion)
    start = (len(motion.ends) - stride) // 2
    frames = np.unique(start + np.arange(_STILLS) * stride // _STILLS)
    times, heads = frames / FRAMES_PER_SECOND, motion.ends[frames, 0, 0]
    figure = sheet([(f"{at:.2f} s", motion, n) for at, n in zip(times, frames, strict=True)])
    rows = np.column_stack([times, heads]).round(3).tolist()
    return Plot(figure, [dict(zip(("seconds", "x", "y", "z"), row, strict=True)) for row in rows])


def sheet(stills: Sequence[tuple[str, Motion, int]]) -> Figure:
    """Lays stills out in rows. Each is a title, a motion and one of its frames."""
    rows = math.ceil(len(stills) / _COLUMNS)
    figure = Figure(figsize=(WIDTH, 2.15 * rows))
    for place, (title, motion, frame) in enumerate(stills, start=1):
        axes = figure.add_subplot(rows, _COLUMNS, place)
        axes.imshow(video.still(motion, frame)[_CROP])
        axes.set_title(title, fontsize=9)
        axes.set_axis_off()
    return figure
