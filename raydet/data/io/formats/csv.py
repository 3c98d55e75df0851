"""CSV with a row per box: raydet's own columns, or the common `filename ... xmin,ymin,xmax,ymax`."""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import compress
from operator import not_
from pathlib import Path

import numpy as np

from raydet.boxes import Detections, Floats, Ints, as_written
from raydet.data.dataset import SPLIT_NAMES, Dataset, Predictions
from raydet.data.faults import Faults, flag
from raydet.data.io.collector import Collector, Image, box_between
from raydet.data.io.documents import Finder
from raydet.data.io.reading import Reading, stated_size
from raydet.data.io.table import Row, Table, as_text, from_text, write_table
from raydet.data.names import stem

ROTATED = ("cx", "cy", "w", "h", "angle_deg")
UPRIGHT = ("xmin", "ymin", "xmax", "ymax")
FORMS = (("image", "class", *ROTATED), ("filename", "class", *UPRIGHT))
NUMERIC = (*ROTATED, *UPRIGHT, "score", "width", "height")


def read_labels(file: Path, reading: Reading, _: Finder) -> None:
    table = Table(file, FORMS, NUMERIC)
    for line, row in table.rows(reading.faults):
        try:
            image = _image(table, row, reading)
            _describe(table, row, image)
            if box := _box(table, row):
                difficult, crowd = (flag(row.get(name, ""), name) for name in ("difficult", "crowd"))
                reading.add(image, table.text(row, "class"), box, difficult=difficult, crowd=crowd)
        except ValueError as error:
            reading.faults.add(file, line, error)


def has_scores(path: Path) -> bool:
    return "score" in Table(path, FORMS, ()).columns


def read_predictions(path: Path) -> Predictions:
    table = Table(path, [(*form, "score") for form in FORMS], NUMERIC)
    with suppress(ValueError):  # then row by row, which forgives more, and names each fault's line
        return _read_blocks(table).predictions(path)
    collector = Collector(limited=False)  # a run writes as many boxes as its recipe lets its members keep
    with Faults(path) as faults:
        for line, row in table.rows(faults):
            try:
                image = _image(table, row, collector)
                if box := _box(table, row):
                    collector.add(image, table.text(row, "class"), box, table.number(row, "score"))
            except ValueError as error:
                faults.add(path, line, error)
    return collector.predictions(path)


def _read_blocks(table: Table) -> Collector:
    """A table of predictions as a program writes it. Anything else raises `ValueError`."""
    collector = Collector(limited=False)
    image = cache(lambda cell: collector.image(from_text(cell.strip()).replace("\\", "/")))
    label = cache(lambda cell: collector.label(from_text(cell.strip())))
    for block in table.blocks():
        images, names, *numbers = (block[column] for column in table.form)
        found = list(map(image, images))
        if not all(names):  # some rows only declare an image
            if any(any(compress(cells, map(not_, names))) for cells in numbers):
                raise ValueError("a row has numbers, but no class.")
            found = list(compress(found, names))
            names, *numbers = (tuple(compress(cells, names)) for cells in (names, *numbers))
        *sides, scores = np.array(numbers, dtype=np.float64)
        boxes = (*sides[:4], np.radians(sides[4])) if "cx" in table.form else box_between(*sides)
        collector.add_found(found, list(map(label, names)), np.column_stack(boxes), scores)
    return collector


@dataclass(frozen=True)
class BoxRow:
    image: str
    name: str  # of the class
    box: Sequence[float]
    cells: dict[str, str | float]  # all of the row's, by column


def read_rows(path: Path) -> tuple[list[str], list[BoxRow]]:
    """The columns, and each row that has a box, for a table that adds to them. Scores are optional."""
    table, rows = Table(path, FORMS, NUMERIC), []
    with Faults(path) as faults:
        for line, row in table.rows(faults):
            try:
                if box := _box(table, row):
                    if not row.get("class"):
                        raise ValueError("this box has no class. Give it one, or remove the row.")
                    cells = {
                        key: table.number(row, key) if key in NUMERIC and row[key] else table.text(row, key)
                        for key in row
                    }
                    rows.append(BoxRow(table.text(row, table.form[0]), table.text(row, "class"), box, cells))
            except ValueError as error:
                faults.add(path, line, error)
    return table.columns, rows


def write_predictions(path: Path, classes: Sequence[str], found: Iterable[tuple[str, Detections]]) -> None:
    """Write each image's boxes as they arrive, with every digit. The file appears once it is whole."""
    rows = (row for image, boxes in found for row in _rows(image, boxes, classes, boxes.scores))
    write_table(path, [*FORMS[0], "score"], rows)


def write_labels(path: Path, dataset: Dataset) -> None:
    """Write a row per box. The `crowd` column is there only if the data set has a crowd."""
    marks = ["difficult", "crowd"] if any(objects.crowd.any() for objects in dataset.truth) else ["difficult"]
    rows = (
        [*row, *(sample.size or ("", "")), sample.split]
        for sample in dataset.samples
        for row in _rows(
            sample.name, sample.objects, dataset.classes, *(1 * getattr(sample.objects, one) for one in marks)
        )
    )
    write_table(path, [*FORMS[0], *marks, "width", "height", "split"], rows)


def _rows(image: str, found: Detections, classes: Sequence[str], *more: Floats | Ints) -> list[list[object]]:
    boxes = as_written(found.boxes)
    numbers = np.column_stack([boxes[:, :4], np.degrees(boxes[:, 4])]).tolist()
    rows = [
        [as_text(classes[label]), *box, *values]
        for label, box, *values in zip(found.labels, numbers, *(one.tolist() for one in more), strict=True)
    ]
    return [[as_text(image), *row] for row in rows or [[""] * (6 + len(more))]]


def _image(table: Table, row: Row, collector: Collector) -> Image:
    name = table.text(row, table.form[0]).replace("\\", "/")
    if len(row) == 1 and name == stem(name):
        raise ValueError(
            f"{next(iter(row.values()))!r} is neither a row nor an image's name. Remove the line."
        )
    return collector.image(name)


def _box(table: Table, row: Row) -> Sequence[float] | None:
    """None for a row that only declares an image."""
    columns = ROTATED if "cx" in table.form else UPRIGHT
    if not row.get("class") and not any(table.number(row, name) for name in columns if row.get(name)):
        return None
    values = [table.number(row, name) for name in columns]
    return (*values[:4], math.radians(values[4])) if columns is ROTATED else box_between(*values)


def _describe(table: Table, row: Row, image: Image) -> None:
    if split := row.get("split"):
        if split.lower() not in SPLIT_NAMES:
            raise ValueError(f"split is {split!r}. Write train, val or test.")
        image.assign(SPLIT_NAMES[split.lower()])
    if row.get("width") or row.get("height"):
        if not (size := stated_size(table.number(row, "width"), table.number(row, "height"))):
            return
        if image.size not in (None, size):
            raise ValueError(f"the image's size is {size} here and {image.size} above. Give it one size.")
        image.size = size
