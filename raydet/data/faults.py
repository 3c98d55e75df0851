"""Gathering everything that is wrong with a user's files, to report it at once."""

import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from types import TracebackType
from typing import Self

from raydet.errors import UserError

MOST_FAULTS = 50
MOST_ALIKE = 5
NUMBER = re.compile(r"-?\d+(\.\d+)?")
FLAGS = {"": False, "unspecified": False, "false": False, "no": False, "true": True, "yes": True}


class LimitError(ValueError):
    """A fault after which reading on would only take long."""


class RefusalError(UserError):
    """The end of a reading, which no block that gathers faults holds back."""


class Faults:
    """A block that ends in one `UserError` if any fault was added inside it."""

    def __init__(self, source: Path) -> None:
        self.source = source
        self.found: list[str] = []

    def add(self, path: Path, line: int | None, cause: object) -> None:
        self.found.append(f"{path}{f', line {line}' if line else ''}: {cause}")
        if isinstance(cause, LimitError):
            raise RefusalError(self.found[-1])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if error or not self.found:
            return
        if len(self.found) == 1:
            raise UserError(self.found[0])
        shown = _without_repeats(self.found)
        lines = [f"{self.source} has {len(self.found)} faults:", *shown[:MOST_FAULTS]]
        if len(shown) > MOST_FAULTS:
            lines.append(f"and {len(shown) - MOST_FAULTS} more.")
        raise UserError("\n  ".join(lines))


def _without_repeats(faults: list[str]) -> list[str]:
    """One line for many faults whose causes differ only in their numbers."""
    alike = defaultdict(list)
    for fault in faults:
        alike[NUMBER.sub("0", fault.partition(": ")[2])].append(fault)
    repeats = {some[0]: some[1:] for some in alike.values() if len(some) > MOST_ALIKE}
    hidden = {fault for some in repeats.values() for fault in some}
    return [
        f"{fault} Like faults are in {len(repeats[fault])} more places, "
        f"up to {repeats[fault][-1].partition(': ')[0]}."
        if fault in repeats
        else fault
        for fault in dict.fromkeys(faults)
        if fault in repeats or fault not in hidden
    ]


def listing(names: Iterable[str], most: int = 20) -> str:
    """Names for a message."""
    names = list(names)
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + more if names else "none"


def number(text: str, what: str) -> float:
    """A finite number, or a `ValueError` in the user's words."""
    plain = text if text.isascii() else unicodedata.normalize("NFKC", text).replace("\N{MINUS SIGN}", "-")
    try:
        value = float(plain)
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        cause = f"is {text!r}" if text else "is missing"
        raise ValueError(f"{what} {cause}. Write a plain number, such as 1234.5.")
    return value


def flag(text: str, what: str) -> bool:
    try:
        return FLAGS[text.lower()] if text.lower() in FLAGS else number(text, what) != 0
    except ValueError:
        raise ValueError(f"{what} is {text!r}. Write 0 or 1.") from None
