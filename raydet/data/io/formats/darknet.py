"""Darknet's `.data` file, whose `key = value` lines point at the class names and at each split's list."""

import re
from pathlib import Path

from raydet.data.names import list_files
from raydet.files import read_text

SETTING = re.compile(r"^\s*(\w+)[ \t]*=[ \t]*(.*?)\s*$", re.MULTILINE)
HEAD = 4096  # bytes


def data_files(folder: Path) -> list[Path]:
    """Those in a folder that are Darknet's: other programs use the suffix too."""
    return [file for file in list_files(folder, {".data"}, "*").values() if _is_darknet(file)]


def read_data_file(file: Path) -> dict[str, str]:
    """The settings, with keys in lower case."""
    return {key.lower(): value for key, value in SETTING.findall(read_text(file).replace("\r", "\n"))}


def _is_darknet(file: Path) -> bool:
    with file.open("rb") as opened:
        return bool(re.search(rb"(?i)\bclasses\s*=", opened.read(HEAD).replace(b"\0", b"")))
