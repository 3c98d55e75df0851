"""What one decoding of each image tells, and the file that keeps it for the next run."""

import logging
import os
import zlib
from collections.abc import Callable, Collection, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from raydet.data.dataset import Sample
from raydet.data.pixels.images import read_with_span
from raydet.data.pixels.levels import Span
from raydet.errors import UserError
from raydet.files import atomic, sha256

log = logging.getLogger(__name__)

FORMAT_VERSION = 1  # raised when the same file would give other facts
SIDE = 32  # of a thumbnail
THREADS = min(os.cpu_count() or 1, 8)  # each holds one decoded image
RECORD = np.dtype(
    [
        ("sha256", "S64"),
        ("size", "<i8", 2),
        ("span", "<f8", 2),  # NaN for an 8-bit image
        ("thumbnail", f"V{SIDE * SIDE}"),
        ("crc", "<u4"),
    ]
)


@dataclass(frozen=True, slots=True)
class ImageFacts:
    sha256: str  # of the file
    size: tuple[int, int]  # width and height, as displayed
    span: Span | None  # of a 16-bit or float image
    thumbnail: bytes  # SIDE rows of SIDE grey levels
    crc: int  # of all its grey levels, which tells blank frames apart


Finding = ImageFacts | str | UserError  # a file's facts, or only its SHA-256 if that is known, or its fault
Inspector = Callable[[Sequence[Path], Collection[str]], Iterable[Finding]]


def inspect_file(path: Path, known: Collection[str]) -> Finding:
    """Decode an image, unless its SHA-256 is among the `known` ones."""
    try:
        if (checksum := sha256(path)) in known:
            return checksum
        image, span = read_with_span(path)
    except OSError as error:
        return UserError(f"{path}: cannot be read ({error.strerror}). Replace it.")
    except UserError as error:
        return UserError(str(error))  # without its traceback, which holds the pixels
    grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    thumbnail = cv2.resize(grey, (SIDE, SIDE), interpolation=cv2.INTER_AREA)
    height, width = grey.shape
    return ImageFacts(checksum, (width, height), span, thumbnail.tobytes(), zlib.crc32(grey.tobytes()))


def inspect_here(paths: Sequence[Path], known: Collection[str]) -> list[Finding]:
    """Inspect each file, in this process."""
    with ThreadPoolExecutor(THREADS) as pool:
        return list(pool.map(partial(inspect_file, known=known), paths))


class Survey:
    """Opens each image once. Facts are filed under the file's SHA-256, so that they cannot go stale."""

    def __init__(self, inspect: Inspector = inspect_here) -> None:
        self._inspect = inspect
        self._kept: dict[str, ImageFacts] = {}
        self._found: dict[Path, ImageFacts | UserError] = {}

    def of(self, samples: Sequence[Sample]) -> list[ImageFacts | UserError | None]:
        """Each sample's facts, or the fault of its file, or None if it has no file."""
        if new := list(
            dict.fromkeys(one.path for one in samples if one.path and one.path not in self._found)
        ):
            for path, finding in zip(new, self._inspect(new, frozenset(self._kept)), strict=True):
                self._found[path] = self._kept[finding] if isinstance(finding, str) else finding
        return [self._found[sample.path] if sample.path else None for sample in samples]

    def load(self, path: Path) -> None:
        """Take in what `save` wrote. A file that is absent, damaged or of another format gives nothing."""
        try:
            with path.open("rb") as file, np.load(file) as stored:  # a zip, so its checksums show damage
                if stored["format_version"] == FORMAT_VERSION and (rows := stored["images"]).dtype == RECORD:
                    self._kept = {facts.sha256: facts for facts in map(_from_record, rows)}
        except FileNotFoundError:
            pass
        except Exception:  # NumPy and zipfile raise nearly anything for damage
            log.info("%s is damaged, so the images are decoded again.", path.name)

    def save(self, path: Path) -> None:
        """Write the facts of the images that were asked for, if any of them are new."""
        found = {one.sha256: one for one in self._found.values() if isinstance(one, ImageFacts)}
        if found.keys() <= self._kept.keys():
            return
        rows = np.fromiter(map(_to_record, found.values()), RECORD, len(found))
        with atomic(path) as scratch, scratch.open("wb") as file:
            np.savez(file, format_version=FORMAT_VERSION, images=rows)
        self._kept = found


def _to_record(facts: ImageFacts) -> tuple[object, ...]:
    return facts.sha256, facts.size, facts.span or (np.nan, np.nan), facts.thumbnail, facts.crc


def _from_record(row: np.void) -> ImageFacts:
    span = None if np.isnan(row["span"][0]) else tuple(row["span"].tolist())
    size = tuple(row["size"].tolist())
    return ImageFacts(row["sha256"].decode(), size, span, row["thumbnail"].tobytes(), int(row["crc"]))
