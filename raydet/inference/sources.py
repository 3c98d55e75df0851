"""The images and videos that a user points `predict` at, on this machine or in remote storage."""

import logging
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from os.path import commonpath, normpath
from pathlib import Path, PurePosixPath

from raydet.data.faults import listing
from raydet.data.io.tree import walk
from raydet.data.names import DRAWN, HEAT, IMAGE_FORMATS, IMAGE_SUFFIXES, UNDECODED_SUFFIXES, VIDEO_SUFFIXES
from raydet.errors import UserError
from raydet.storage import Location, below, download, is_remote, list_remote

log = logging.getLogger(__name__)

SUFFIXES = IMAGE_SUFFIXES | VIDEO_SUFFIXES
ARCHIVE_SUFFIXES = {".7z", ".gz", ".rar", ".tar", ".tgz", ".zip"}
TEXT_SUFFIXES = {".csv", ".html", ".json", ".md", ".srt", ".tsv", ".txt", ".xml", ".yaml", ".yml"}


def by_name(sources: Sequence[Location]) -> dict[str, Location]:
    """Each file under its path below the folder that the sources share, so that no two names clash."""
    roots, files = [], dict[PurePosixPath, Location]()
    for source in sources:
        if not is_remote(source):
            source = Path(normpath(Path(source).absolute()))
        path, names = _as_path(source), _names(source)
        roots.append(path.parent if names == [""] else path)
        files |= {path / name: below(source, name) if name else source for name in names}
    root = commonpath(roots)
    return {path.relative_to(root).as_posix(): file for path, file in files.items()}


def _as_path(source: Location) -> PurePosixPath:
    return PurePosixPath("/", str(source).partition("://")[2] if is_remote(source) else source)


def _names(source: Location) -> list[str]:
    """Of the files to read in a folder. A file names itself, as ""."""
    if is_remote(source):
        names = list(list_remote(str(source)))
        exists = bool(names)
    else:
        names = list(walk(Path(source), Path(source), for_labels=False)) if Path(source).is_dir() else [""]
        exists = Path(source).exists()
    if not exists:
        raise UserError(f"{source}: no such file or folder. Check the path.")
    if names == [""] and _as_path(source).suffix.lower() in ARCHIVE_SUFFIXES:
        raise UserError(f"{source}: is an archive. Unpack it, and give the folder.")
    paths = {name: PurePosixPath(name) for name in names if not name.endswith((DRAWN, HEAT))}
    # What cannot be decoded is tried all the same, and so reported, unless it is the raw twin of a JPEG.
    decoded = {path.parent / path.stem for path in paths.values() if path.suffix.lower() in SUFFIXES}
    wanted, others = [], []
    for name, path in paths.items():
        suffix = path.suffix.lower()
        if (
            not name
            or (suffix in SUFFIXES and not _is_typescript(source, path))
            or (suffix in UNDECODED_SUFFIXES and path.parent / path.stem not in decoded)
        ):
            wanted.append(name)
        elif suffix not in TEXT_SUFFIXES:
            others.append(name)
    if others:
        log.warning(
            "%s: not read, as not named like an image or video that raydet reads: %s.",
            source,
            listing(others, 5),
        )
    if not wanted:
        raise UserError(f"{source}: holds no {IMAGE_FORMATS} image, and no video. Check the path.")
    return wanted


def _is_typescript(folder: Location, name: PurePosixPath) -> bool:
    """It shares its suffixes with MPEG's transport streams, whose first packets hold zero bytes."""
    if name.suffix.lower() in (".ts", ".mts") and not is_remote(folder):
        with suppress(OSError), Path(folder, name).open("rb") as file:  # reading it will report the error
            return b"\0" not in file.read(4096)
    return False


@contextmanager
def local_copy(file: Location) -> Iterator[Path]:
    """For the length of the block, so that the disk need not hold a whole folder."""
    if not is_remote(file):
        yield Path(file)
        return
    with tempfile.TemporaryDirectory(prefix="raydet-") as scratch:
        path = Path(scratch, f"copy{PurePosixPath(file).suffix}")
        download(str(file), path)
        try:
            yield path
        except UserError as error:
            raise UserError(str(error).replace(str(path), str(file))) from None
