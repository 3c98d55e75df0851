"""Data of which each node keeps a copy of its own: remote folders, and the content of zip archives."""

from collections.abc import Sequence
from dataclasses import dataclass
from os.path import normpath
from pathlib import Path

from raydet import remote
from raydet.data.io.archives import unpacked
from raydet.storage import check_visible, fetch, is_remote


@dataclass(frozen=True)
class Mirror:
    source: str  # a folder's URL, or an archive's URL or path
    copy: Path  # the driver's
    is_archive: bool = False
    encoding: str | None = None  # of an archive's names

    def name_of(self, path: Path) -> str:
        """Of one of the driver's files, below its copy."""
        return Path(normpath(path)).relative_to(self.copy).as_posix()

    def copy_here(self) -> Path:
        """Bring this node's copy up to date, and return it."""
        if is_remote(self.source):
            remote.trust(self.source)
        else:
            check_visible([Path(self.source)])
        with unpacked(fetch(self.source), self.encoding) as folder:
            return folder


def mirror_of(path: Path, mirrors: Sequence[Mirror]) -> Mirror | None:
    """The one that holds a file of the driver's. None for a file that every node must see at its path."""
    return next((mirror for mirror in mirrors if normpath(path).startswith(f"{mirror.copy}/")), None)
