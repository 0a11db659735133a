"""Where Gin files are looked for, and which ones are shipped."""

import importlib.resources
from pathlib import Path

from lerl.common.config.gin_values import origin_of
from lerl.common.errors import InputError, suggestion
from lerl.common.files import read_text, similar_file, user_path

SHIPPED = Path(str(importlib.resources.files("gin_configs")))


def shipped_files(system: str) -> dict[str, str]:
    """Each shipped Gin file of `system`, with the description on its first line."""
    return {
        _shipped_name(path): description_of(path)
        for pattern in ("*.gin", "sweeps/*.gin")
        for path in sorted((SHIPPED / system).glob(pattern))
    }


def description_of(path: Path) -> str:
    return read_text(path).partition("\n")[0].lstrip("# ")


def shipped_original(path: Path) -> Path | None:
    """Returns the shipped file that `path` is, whether in the package or in a clone."""
    _, folder, name = path.as_posix().rpartition("/gin_configs/")
    return SHIPPED / name if folder and (SHIPPED / name).is_file() else None


def find_file(name: str, beside: Path | None = None, origin: str | None = None) -> Path:
    """Looks in the working directory, then beside the including file, then in the package."""
    origin = origin_of(name) or origin
    place = f"{origin}: " if origin else ""
    if not name.strip():
        raise InputError(f"{place}The name of a Gin file is empty.")
    path = user_path(name)
    own = [path] if beside is None else [path, beside.parent / path]
    is_shipped = path.parts[:1] == ("gin_configs",)
    for candidate in own + [SHIPPED.parent / path] * is_shipped:
        if user_path(candidate).exists():
            return candidate
    hints = [similar_file(candidate) for candidate in own if not is_shipped]
    hints.append(suggestion(name, map(_shipped_name, sorted(SHIPPED.rglob("*.gin")))))
    raise InputError(f"{place}There is no file {name}.{next(filter(None, hints), '')}")


def _shipped_name(path: Path) -> str:
    return path.relative_to(SHIPPED.parent).as_posix()
