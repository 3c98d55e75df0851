"""CSV with a row per box: raydet's own columns, or the common `filename ... xmin,ymin,xmax,ymax`."""

import csv
import math
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from raydet.boxes import Detections
from raydet.data.collector import Collector, Image, box_between
from raydet.data.dataset import SPLIT_NAMES, Dataset, Predictions
from raydet.data.faults import Faults, flag
from raydet.data.names import IMAGE_FOLDERS, IMAGE_SUFFIXES, ImageIndex, list_files, stem, subfolders
from raydet.data.table import Row, Table, as_text
from raydet.files import atomic

ROTATED = ("cx", "cy", "w", "h", "angle_deg")
UPRIGHT = ("xmin", "ymin", "xmax", "ymax")
FORMS = (("image", "class", *ROTATED), ("filename", "class", *UPRIGHT))
NUMERIC = (*ROTATED, *UPRIGHT, "score", "width", "height")


def read_labels(path: Path) -> Dataset:
    table, collector = Table(path, FORMS, NUMERIC), Collector()
    with Faults(path) as faults:
        for line, row in table.rows(faults):
            try:
                image = _image(table, row, collector)
                _describe(table, row, image)
                if box := _box(table, row):
                    difficult = flag(row.get("difficult", ""), "difficult")
                    collector.add(image, table.text(row, "class"), box, difficult=difficult)
            except ValueError as error:
                faults.add(path, line, error)
        _locate_images(path, collector, faults)
    return collector.dataset()


def read_predictions(path: Path) -> Predictions:
    table, collector = Table(path, [(*form, "score") for form in FORMS], NUMERIC), Collector()
    with Faults(path) as faults:
        for line, row in table.rows(faults):
            try:
                image = _image(table, row, collector)
                if box := _box(table, row):
                    collector.add(image, table.text(row, "class"), box, table.number(row, "score"))
            except ValueError as error:
                faults.add(path, line, error)
    return collector.predictions(path)


def write_predictions(path: Path, classes: Sequence[str], found: Iterable[tuple[str, Detections]]) -> None:
    """Write each image's boxes as they arrive, with every digit. The file appears once it is whole."""
    names = [as_text(name) for name in classes]
    with atomic(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow([*FORMS[0], "score"])
        for image, boxes in found:
            numbers = np.column_stack(
                [boxes.boxes[:, :4], np.degrees(boxes.boxes[:, 4]), boxes.scores]
            ).tolist()
            rows = [[names[label], *row] for label, row in zip(boxes.labels, numbers, strict=True)]
            writer.writerows([as_text(image), *row] for row in rows or [[""] * 7])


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
        size = round(table.number(row, "width")), round(table.number(row, "height"))
        if min(size) <= 0:  # how tools write an unknown size
            return
        if image.size not in (None, size):
            raise ValueError(f"the image's size is {size} here and {image.size} above. Give it one size.")
        image.size = size


def _locate_images(path: Path, collector: Collector, faults: Faults) -> None:
    """Look beside the file, then in its image folders."""
    folder = path.absolute().parent
    files = list_files(folder, IMAGE_SUFFIXES, "*")
    for images in subfolders(folder, *IMAGE_FOLDERS):
        files = list_files(images, IMAGE_SUFFIXES) | files
    for parent in {name.rpartition("/")[0] for name in collector.images} - {""}:
        beside = list_files(folder / parent, IMAGE_SUFFIXES, "*")
        files |= {f"{parent}/{name}": file for name, file in beside.items()}
    index = ImageIndex(files)
    owners: dict[str, str] = {}
    for name, image in collector.images.items():
        try:
            if match := index.find(name):
                if owners.setdefault(match, name) != name:
                    raise ValueError(f"{owners[match]!r} and {name!r} are both {files[match]}. Use one name.")
                image.path = files[match]
        except ValueError as error:
            faults.add(path, None, error)
