"""Writes pictures as a video, one at a time and with no display."""

import contextlib
import os
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from lerl.common.errors import InputError, RunError
from lerl.common.files import check_writable

_EVEN_SIDES = ["-vf", "pad=ceil(iw/2)*2:ceil(ih/2)*2", "-pix_fmt", "yuv420p"]
_ENCODINGS = {
    ".mp4": ["-c:v", "libx264", "-crf", "20", "-movflags", "+faststart", *_EVEN_SIDES],
    ".webm": ["-c:v", "libvpx-vp9", "-crf", "32", "-b:v", "0", *_EVEN_SIDES],
    ".gif": ["-vf", "split[a][b];[a]palettegen=64[p];[b][p]paletteuse=dither=none"],
}


def check_video_path(path: Path) -> None:
    """Refuses a video that could not be written. Call it before the work that is to be shown."""
    if path.suffix.lower() not in _ENCODINGS:
        raise InputError(f"--video {path} must end in {', '.join(_ENCODINGS)}.")
    if path.is_dir():
        raise InputError(f"--video {path} is a folder.")
    check_writable(path.parent, f"--video {path}")
    _ffmpeg()


def _ffmpeg() -> str:
    """Returns ffmpeg's path. The import is late, so that a machine without it can do all else."""
    try:
        import imageio_ffmpeg
    except ImportError:
        raise InputError("A video needs ffmpeg: pip install imageio-ffmpeg") from None
    return imageio_ffmpeg.get_ffmpeg_exe()


@contextlib.contextmanager
def video_writer(path: Path, frames_per_second: float) -> Iterator[Callable[[np.ndarray], None]]:
    """Gives a function that takes each RGB picture in turn. `path` appears once it is whole."""
    check_video_path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    # A name of our own, since ffmpeg reads `%`, `:` and a leading `-` in one as its own syntax.
    partial = path.with_name(f".video.{os.getpid()}{path.suffix.lower()}")
    encoders: list[subprocess.Popen[bytes]] = []

    def add(picture: np.ndarray) -> None:
        if not encoders:
            height, width, _ = picture.shape
            source = f"-f rawvideo -pix_fmt rgb24 -s {width}x{height} -r {frames_per_second} -i -"
            command = [_ffmpeg(), "-y", "-v", "error", *source.split()]
            command += [*_ENCODINGS[partial.suffix], partial.name]
            encoders.append(subprocess.Popen(command, stdin=subprocess.PIPE, cwd=path.parent))
        assert encoders[0].stdin is not None
        with contextlib.suppress(BrokenPipeError):  # The exit status reports it.
            encoders[0].stdin.write(np.ascontiguousarray(picture, np.uint8).tobytes())

    try:
        yield add
        encoders[0].communicate()
        if encoders[0].returncode != 0:
            raise RunError(f"ffmpeg could not write {path}.")
        partial.replace(path)
    finally:
        for encoder in encoders:
            encoder.kill()
            encoder.wait()
        partial.unlink(missing_ok=True)
