"""Reading a labelled data set, in whichever format it is."""

import logging
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from raydet.boxes import is_upright
from raydet.data.classes import changed, check_changes, label_map, relabel
from raydet.data.dataset import Dataset
from raydet.data.faults import listing
from raydet.data.formats import csv, voc
from raydet.data.groups import with_groups
from raydet.errors import UserError

log = logging.getLogger(__name__)


def read_dataset(path: Path, *, rename: Mapping[str, str] = {}, ignore: Collection[str] = ()) -> Dataset:
    """Read a VOC or roLabelImg folder, or a CSV file. Classes are sorted by name.

    `rename` and `ignore` take the names that the files use. Two classes given one name are merged.
    """
    if not path.exists():
        raise UserError(f"{path}: no such file or folder. Check the path.")
    reader = voc if path.is_dir() or path.suffix.lower() == ".xml" else csv
    dataset = reader.read_labels(path)
    if not dataset.samples:
        raise UserError(f"{path}: names no image. Add a row for each box.")
    check_changes(path, dataset.classes, rename, ignore)
    dataset = with_groups(change_classes(dataset, rename, ignore), path)
    if dataset.splits and (left := [sample.name for sample in dataset.samples if sample.split is None]):
        log.warning("%s: these images are in no split: %s.", path, listing(left, 5))
    if flat := [sample.name for sample in dataset.samples if not sample.objects.boxes[:, 3].all()]:
        log.warning("%s: boxes without area, which no detector can find, are in %s.", path, listing(flat, 5))
    for names in _lookalikes(dataset.classes):
        log.warning(
            "%s: the classes %s look alike. If they are one, merge them by renaming.", path, listing(names)
        )
    return dataset


def _lookalikes(classes: Iterable[str]) -> list[list[str]]:
    groups = defaultdict(list)
    for name in classes:
        groups[re.sub(r"[\s._-]", "", unicodedata.normalize("NFKC", name).casefold())].append(name)
    return [names for names in groups.values() if len(names) > 1]


def change_classes(dataset: Dataset, rename: Mapping[str, str], ignore: Collection[str]) -> Dataset:
    """The data set with its classes changed and sorted, and upright if all the boxes that remain are."""
    names = changed(dataset.classes, rename, ignore)
    classes = tuple(sorted({name for name in names if name is not None}))
    labels = label_map(names, classes)
    objects = [relabel(sample.objects, labels) for sample in dataset.samples]
    oriented = not all(is_upright(boxes.boxes).all() for boxes in objects)
    samples = tuple(
        replace(sample, objects=boxes if oriented else boxes.upright())
        for sample, boxes in zip(dataset.samples, objects, strict=True)
    )
    return Dataset(classes, samples, oriented)
