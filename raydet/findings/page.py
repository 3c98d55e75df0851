"""The findings as one HTML page, for those who will do the repairs."""

import io
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from raydet.boxes import corners
from raydet.data.pixels.images import read_image
from raydet.errors import UserError
from raydet.findings.severity import NORMAL, Severities
from raydet.findings.table import Conditions, Finding
from raydet.pages import data_url, write_html

SIZE = (280, 210)  # of each picture
MOST_OTHERS = 200  # of the parts that have no severity or are normal; every fault is shown
MOST_PICTURED = 1000  # parts, at about 20 kB each: a browser can hardly open more


def write_page(path: Path, found: Sequence[Finding], table: Severities, conditions: Conditions) -> None:
    """`found` is in order, worst first."""
    faults = sum(bool(one.reading.rank) for one in found)
    shown, by_file = found[: faults + MOST_OTHERS], defaultdict(list)
    pictures: dict[int, list[str]] = {}
    for index, one in enumerate(shown[:MOST_PICTURED]):
        by_file[one.file].append(index)
    for file in filter(None, by_file):
        with suppress(UserError):  # its finding says why
            image = Image.fromarray(read_image(file))
            pictures |= {index: _pictures(image, shown[index].row.box) for index in by_file[file]}
    counts = Counter(one.reading.severity for one in found)
    write_html(
        path,
        "findings/page.html",
        found=found,
        shown=shown,
        faults=faults,
        most_pictured=MOST_PICTURED,
        pictures=pictures,
        counts={name: counts[name] for name in [*(one.name for one in reversed(table)), None, NORMAL]},
        photos=len({one.row.image for one in found}),
        table=table,
        conditions=conditions,
    )


def _pictures(image: Image.Image, box: Sequence[float]) -> list[str]:
    """The part from near, and where it is in the photo."""
    outline = corners(np.array([box]))[0]
    near = max(*(np.ptp(outline, axis=0) / SIZE * 1.6), 48 / SIZE[1])
    whole = max(np.divide(image.size, SIZE))
    return [
        _view(image, outline, np.array(box[:2]), min(near, whole)),
        _view(image, outline, np.divide(image.size, 2), whole),
    ]


def _view(image: Image.Image, outline: np.ndarray, centre: np.ndarray, scale: float) -> str:
    span = np.multiply(SIZE, scale)
    room = image.size - span
    origin = np.where(room > 0, (centre - span / 2).clip(0, room.clip(0)), room / 2).round()
    (left, top), (right, bottom) = origin.tolist(), (origin + span).round().tolist()
    view, file = image.crop((left, top, right, bottom)).resize(SIZE), io.BytesIO()
    points = [tuple(point) for point in (outline[[0, 1, 2, 3, 0]] - origin) / scale]
    for colour, width in (("black", 4), ("white", 2)):  # seen on any palette
        ImageDraw.Draw(view).line(points, colour, width, joint="curve")
    view.save(file, "JPEG", quality=85)
    return data_url(file.getvalue())
