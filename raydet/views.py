"""Views: a member's weights on mirrored or rescaled images. To a fusion each view is one more member."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Annotated, Self, TypeVar

from pydantic import AfterValidator

SEPARATOR = "@"  # which no member's name holds
SMALLEST, LARGEST = 50, 200  # percent of the member's usual input size

T = TypeVar("T")


@dataclass(frozen=True)
class View:
    mirror: bool = False  # left to right
    zoom: float = 1.0  # times the member's usual input size

    @classmethod
    def parse(cls, name: str) -> Self:
        """From `mirror`, `mirror-PERCENT` or `zoom-PERCENT`. The name "" is the plain view."""
        if name in ("", "mirror"):
            return cls(mirror=bool(name))
        match = re.fullmatch(r"(mirror|zoom)-([1-9][0-9]{1,2})", name)
        if not match or not SMALLEST <= int(match[2]) <= LARGEST:
            raise ValueError(
                f"{name!r} is not a view. Write mirror, mirror-PERCENT or zoom-PERCENT, "
                f"with {SMALLEST} to {LARGEST} percent of the member's input size, as in zoom-130"
            )
        if match[2] == "100":
            fix = "Write mirror" if match[1] == "mirror" else "Leave it out: every member has the plain view"
            raise ValueError(f"{name!r} does not change the size. {fix}")
        return cls(mirror=match[1] == "mirror", zoom=int(match[2]) / 100)


def _check_view_name(name: str) -> str:
    if View.parse(name) == View():
        raise ValueError("a view needs a name, such as mirror or zoom-130")
    return name


ViewName = Annotated[str, AfterValidator(_check_view_name)]


def view_key(member: str, view: str) -> str:
    """The name by which a fusion knows a view: NAME@VIEW, or the member's own for its plain view."""
    return f"{member}{SEPARATOR}{view}" if view else member


def split_key(key: str) -> tuple[str, str]:
    """The member and the view that `view_key` made a key of."""
    member, _, view = key.partition(SEPARATOR)
    return member, view


def is_view(key: str) -> bool:
    """Whether the key is of a view other than the plain one."""
    return bool(split_key(key)[1])


def without_views(by_key: Mapping[str, T]) -> Mapping[str, T]:
    """The entries of plain views, or all of them if there is none."""
    return {key: value for key, value in by_key.items() if not is_view(key)} or by_key


def views_by_member(keys: Iterable[str]) -> dict[str, list[str]]:
    """Each member's views among `keys`, both in the order of the keys."""
    views: dict[str, list[str]] = {}
    for member, view in map(split_key, keys):
        views.setdefault(member, []).append(view)
    return views
