"""Text files with a box on each line."""

from collections.abc import Iterator
from pathlib import Path

from raydet.data.names import list_files
from raydet.files import read_text


def text_files(path: Path) -> list[Path]:
    """The text files in a folder, or the one file."""
    return list(list_files(path, {".txt"}, "*").values()) if path.is_dir() else [path]


def lines(path: Path) -> Iterator[tuple[int, str]]:
    """Each line with its number, without blank ones and comments."""
    for line, text in enumerate(map(str.strip, read_text(path).splitlines()), 1):
        if text and not text.startswith("#"):
            yield line, text
