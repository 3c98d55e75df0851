"""Telling a bundle or a run folder from saved predictions, without the imports that only those need."""

from pathlib import Path
from typing import TYPE_CHECKING

from raydet.errors import UserError
from raydet.storage import Location, fetch

if TYPE_CHECKING:
    from raydet.judging.sources import Source


def find_source(location: Location, path: Path | None = None) -> "Source | None":
    """None if `location` is neither a bundle nor a run folder. `path` is its copy, if it has been fetched."""
    path = path or fetch(location)
    if not (path / "manifest.json").is_file() and not (path / "run.json").is_file():
        return None
    from raydet.judging.sources import Source

    if (path / "manifest.json").is_file():
        above = path.absolute().parent
        in_run = path.name == "bundle" and (above / "run.json").is_file()
        return Source(str(location), path, above if in_run else None)
    if not (path / "bundle").is_dir():
        raise UserError(f"{location}: this run has no bundle yet. Let it finish, or run it again.")
    return Source(str(location), path / "bundle", path)
