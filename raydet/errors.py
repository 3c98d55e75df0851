"""The exceptions that the command line prints without a traceback."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager

from pydantic import ValidationError


class UserError(Exception):
    """A mistake that the user can fix. The message names the file, the cause and the fix."""


class MemberError(UserError):
    """One member cannot be trained, which need not stop the others."""


class GpuFullError(MemberError):
    """A GPU's memory has run out. New workers may yet manage with `micro_batch` images at once."""

    def __init__(self, message: str, micro_batch: int | None = None) -> None:
        super().__init__(message)
        self.micro_batch = micro_batch


class NoTrialError(UserError):
    """A sweep has no result."""


class StorageError(UserError):
    """A place cannot be read or written, whatever the settings are."""


class NoSpaceError(StorageError):
    """A disk or a quota is full."""


@contextmanager
def needing_space(place: object = None) -> Iterator[None]:
    """A block that writes to `place`, in which a full disk is a `NoSpaceError` however a library wraps it."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        cause: BaseException | None = error
        while cause and not _is_full(cause):
            cause = cause.__cause__ or cause.__context__
        if cause is None:
            raise
        place = place or getattr(cause, "filename", None) or "the output"
        raise NoSpaceError(
            f"{place}: no space is left on its disk. Free some, and run this again."
        ) from error


def _is_full(error: BaseException) -> bool:
    if isinstance(error, OSError):
        return error.errno in (errno.ENOSPC, errno.EDQUOT)
    return getattr(error, "sqlite_errorname", None) == "SQLITE_FULL"


def describe(error: ValidationError) -> str:
    """One indented line per fault, each under its dotted key."""
    lines = []
    for fault in error.errors():
        cause = "unknown key" if fault["type"] == "extra_forbidden" else fault["msg"]
        key = ".".join(map(str, fault["loc"]))
        lines.append(f"  {key}{': ' if key else ''}{cause.removeprefix('Value error, ')}")
    return "\n".join(lines)


@contextmanager
def needing_packages(what: str) -> Iterator[None]:
    """Turn a package that the light install lacks into a message. `what` is the subject of its sentence."""
    try:
        yield
    except ModuleNotFoundError as error:
        package = (error.name or "").partition(".")[0]
        if package in ("", "raydet"):
            raise
        target = {"av": "'./edge[video]'", "pyarrow": "'./edge[s3]'"}.get(package, ".")
        raise UserError(
            f"{what} needs {package}, which is not installed. In raydet's source, run: pip install {target}"
        ) from None
