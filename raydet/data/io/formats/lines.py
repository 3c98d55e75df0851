"""Text files with a box on each line."""

from collections.abc import Iterator
from pathlib import Path

from raydet.data.names import list_files
from raydet.files import read_text

CORNERS = [f"{axis}{corner}" for corner in "1234" for axis in "xy"]


def text_files(path: Path) -> list[Path]:
    """The text files in a folder, or the one file."""
    return list(list_files(path, {".txt"}, "*").values()) if path.is_dir() else [path]


def lines(path: Path, named: bool = False) -> Iterator[tuple[int, str]]:
    """Each line with its number, without blank ones and comments.

    `named` lines start with an image's name, such as `#1 bay.jpg`, so only a `#` on its own starts a comment.
    """
    for line, text in enumerate(map(str.strip, read_text(path).splitlines()), 1):
        if text and (text.split(maxsplit=1)[0] if named else text[0]) != "#":
            yield line, text
