"""Reading users' text, and writing files that are never seen half done."""

import codecs
import hashlib
import io
import logging
import re
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import TextIO

import charset_normalizer
import filelock

from raydet.errors import UserError, needing_space

log = logging.getLogger(__name__)

UNICODE = ["utf_8", "utf_16"]
LEGACY = ["gb2312", "cp1252"]
MAX_TEXT_BYTES = 1 << 30
DRAFT = ".raydet-draft-"
TIDY_SECONDS = 10

_encoding: ContextVar[str | None] = ContextVar("encoding", default=None)


def read_text(path: Path, max_bytes: int = MAX_TEXT_BYTES) -> str:
    """A user's text file, in Unicode, or in the encoding of `encoded_as` or else one of `LEGACY`."""
    given = _encoding.get()
    try:
        if path.stat().st_size > max_bytes:
            raise UserError(f"{path}: larger than the limit of {max_bytes >> 20:,} MB. Split it up.")
        # Labels are digits and a few names: judged as prose, even valid UTF-8 is misread. So sample one byte.
        match = charset_normalizer.from_bytes(
            path.read_bytes(), steps=1, chunk_size=1, cp_isolation=UNICODE + ([given] if given else LEGACY)
        ).best()
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}. Check the path.") from error
    if match is None:
        raise UserError(f"{path}: not text in a known encoding. Save it as UTF-8, or give --encoding.")
    if not given and match.encoding in LEGACY and not match.raw.isascii():
        _say_guessed(match.encoding)
    return str(match)


def text_opener(path: Path) -> Callable[[], TextIO]:
    """A function that opens a user's text file as `read_text` reads it, with its line ends as they are.

    UTF-8, which is what raydet writes, is never held in memory, and so may have any size.
    """
    open_utf8 = partial(path.open, encoding="utf-8-sig", newline="")
    if path.is_file():  # a pipe can be read only once
        with suppress(OSError, UnicodeError), open_utf8() as file:
            # A zero is a sign of UTF-16, or of a file that is not text and has no line ends.
            if not any("\0" in part for part in iter(partial(file.read, 1 << 20), "")):
                return open_utf8
    return partial(io.StringIO, read_text(path), newline="")


@cache  # once, not for each of a thousand files
def _say_guessed(encoding: str) -> None:
    log.warning(
        "Some text is not Unicode, and was read as %s. If names look wrong, give --encoding.", encoding
    )


@contextmanager
def encoded_as(encoding: str | None) -> Iterator[None]:
    """A block in which `read_text` takes text that is not Unicode to be in this encoding."""
    try:
        token = _encoding.set(codecs.lookup(encoding).name if encoding else _encoding.get())
    except LookupError:
        raise UserError(f"{encoding!r} is not an encoding. Give one such as gbk, big5 or cp1251.") from None
    try:
        yield
    finally:
        _encoding.reset(token)


def _check_local(path: Path) -> None:
    """As a path, s3://bucket would be a local folder called `s3:`."""
    if re.fullmatch(r"\w\w+:", path.parts[0] if path.parts else ""):
        raise UserError(f"{path}: this command writes only to this machine. Give a path in place of the URL.")


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` if the block succeeds."""
    _check_local(path)
    if path.is_dir():
        raise UserError(f"{path}: is a folder. Give the name of a file to write.")
    if DRAFT in str(path):  # the outer draft makes it whole, and has the name that the user knows
        path.parent.mkdir(parents=True, exist_ok=True)
        yield path
        return
    with needing_space(path), _draft(path) as scratch:
        scratch.touch()
        yield scratch
        scratch.replace(path)


@contextmanager
def new_folder(folder: Path) -> Iterator[Path]:
    """Yield an empty folder that becomes `folder` if the block succeeds."""
    _check_local(folder)
    _remove_dead_drafts(folder)
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UserError(f"{folder}: exists already. Choose a new or empty folder.")
    with _writing(folder), _draft(folder) as draft:
        draft.mkdir()
        yield draft
        draft.rename(folder.absolute())


@contextmanager
def _draft(path: Path) -> Iterator[Path]:
    """Yield a free path with the name of `path`, in a hidden folder beside it that this process locks."""
    path = path.absolute()
    with ExitStack() as stack:
        with _writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            _tidy(path.parent, time.monotonic() // TIDY_SECONDS)
            # Once the lock is free, another writer may be tidying the folder away too.
            home = stack.enter_context(
                tempfile.TemporaryDirectory(dir=path.parent, prefix=DRAFT, ignore_cleanup_errors=True)
            )
            stack.enter_context(filelock.FileLock(Path(home, "lock")))
            Path(home, "content").mkdir()
        yield Path(home, "content", path.name)


@lru_cache
def _tidy(folder: Path, period: float) -> None:
    """Once in each period, not for each of a thousand pictures."""
    _remove_dead_drafts(folder)


def _remove_dead_drafts(folder: Path) -> None:
    """Those of processes that were killed, which freed their locks."""
    for content in list(folder.glob(f"{DRAFT}*/content")):
        with suppress(OSError), filelock.FileLock(content.with_name("lock"), blocking=False):
            shutil.rmtree(content.parent)


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        with needing_space(path):
            yield
    except OSError as error:
        cause = error.strerror or error
        raise UserError(f"{path}: cannot be written ({cause}). Choose another place.") from error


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
