"""Zip archives of labels, images or results, which are unpacked into raydet's cache."""

import hashlib
import lzma
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PureWindowsPath
from zipfile import BadZipFile, ZipFile

import filelock

from raydet.errors import UserError
from raydet.files import new_folder
from raydet.storage import cache_folder

MAX_FILES = 2_000_000
# An archive may unpack to this many bytes, and this many times its own size.
FREE_BYTES, MAX_GROWTH = 1 << 30, 50
DAMAGE = (BadZipFile, EOFError, OSError, RuntimeError, ValueError, lzma.LZMAError, zlib.error)


@contextmanager
def unpacked(path: Path, encoding: str | None = None) -> Iterator[Path]:
    """Yield the folder that a zip archive unpacks to, and any other path as it is.

    The folder outlasts the block, as images are read later. Errors in the block name the archive.
    """
    if not (path.suffix.lower() == ".zip" and path.is_file()):
        yield path
        return
    try:
        with _opened(path, encoding) as archive:
            _check(archive, path)
            folder = _cached(archive, path)
    except DAMAGE as error:
        cause = getattr(error, "strerror", None) or error
        raise UserError(
            f"{path}: cannot be unpacked ({cause}). Unpack it yourself, and give the folder."
        ) from None
    try:
        yield folder
    except UserError as error:
        raise UserError(str(error).replace(str(folder), str(path))) from None


def _opened(path: Path, encoding: str | None) -> ZipFile:
    """macOS writes names in UTF-8 without saying so, and Windows writes them in its code page."""
    for likely in ("utf-8", encoding or "gb2312"):
        with suppress(UnicodeDecodeError):
            return ZipFile(path, metadata_encoding=likely)
    return ZipFile(path)


def _check(archive: ZipFile, path: Path) -> None:
    """No entry unpacks to more than the size that it states."""
    entries, most = archive.infolist(), FREE_BYTES + MAX_GROWTH * path.stat().st_size
    if len(entries) > MAX_FILES or sum(entry.file_size for entry in entries) > most:
        raise ValueError(f"it holds over {most >> 20:,} MB or {MAX_FILES:,} files")
    for name in archive.namelist():
        if ".." in PureWindowsPath(name).parts:
            raise ValueError(f"{name!r} leads out of its folder")


def _cached(archive: ZipFile, path: Path) -> Path:
    """One copy is kept for each archive's path, and replaced when its content changes."""
    home = cache_folder().with_name("raydet-zip") / _digest(path.resolve())
    content = _digest([(entry.filename, entry.file_size, entry.CRC) for entry in archive.infolist()])
    folder = home / content / "unpacked"  # not the zip's own name, which may be a role such as labels
    home.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(home.with_suffix(".lock")):
        if not folder.exists():
            shutil.rmtree(home, ignore_errors=True)
            with new_folder(folder) as draft:
                for entry in archive.infolist():
                    entry.filename = entry.filename.replace("\\", "/")  # PowerShell's
                    archive.extract(entry, draft)  # never a link, nor outside the folder
    return folder


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]
