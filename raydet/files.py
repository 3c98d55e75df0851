"""Reading users' text, and writing files that are never seen half done."""

import hashlib
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import charset_normalizer

from raydet.errors import UserError

ENCODINGS = ["utf_8", "utf_16", "gb2312", "cp1252"]


def read_text(path: Path) -> str:
    """A user's text file, saved in any of `ENCODINGS`."""
    try:
        # Labels are digits and a few names: judged as prose, even valid UTF-8 is misread. So sample one byte.
        match = charset_normalizer.from_bytes(
            path.read_bytes(), steps=1, chunk_size=1, cp_isolation=ENCODINGS
        ).best()
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}. Check the path.") from error
    if match is None:
        raise UserError(f"{path}: not text in a known encoding. Save it as UTF-8.")
    return str(match)


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` if the block succeeds."""
    if path.is_dir():
        raise UserError(f"{path}: is a folder. Give the name of a file to write.")
    scratch = path.with_name(f".{uuid.uuid4().hex[:8]}-{path.name}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        scratch.touch()
    except OSError as error:
        raise UserError(f"{path}: cannot be written ({error.strerror}). Choose another place.") from error
    try:
        yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def protect(inputs: Iterable[Path], out: Path) -> None:
    """Refuse an output that would replace one of the input files, or a file in one of the input folders."""
    for source in inputs:
        if (
            out.exists()
            and source.exists()
            and (out.samefile(source) or source.resolve() in out.resolve().parents)
        ):
            raise UserError(f"{out}: writing it would change the input {source}. Choose another output.")


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
