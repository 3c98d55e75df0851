"""Saved predictions: reading them, and lining them up with labels or with each other."""

import logging
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from raydet.boxes import Detections, all_upright
from raydet.data.classes import changed_towards, label_map, relabel
from raydet.data.dataset import Dataset, Predictions
from raydet.data.faults import Faults, listing
from raydet.data.io.archives import unpacked
from raydet.data.io.formats import class_results, coco_results, csv, yolo_results
from raydet.data.io.formats.csv import write_predictions
from raydet.data.io.formats.lines import text_files
from raydet.data.io.legend import Legend
from raydet.data.io.recognise import format_of
from raydet.data.io.tree import unwrapped
from raydet.data.names import ImageIndex, list_files, subfolders
from raydet.errors import UserError
from raydet.files import encoded_as

__all__ = [
    "align",
    "all_images",
    "load_predictions",
    "read_predictions",
    "rename_classes",
    "write_predictions",
]

log = logging.getLogger(__name__)


def load_predictions(path: Path, legend: Legend | None = None) -> Predictions:
    """Read raydet's CSV, COCO results, or VOC, DOTA or YOLO text: one such file, their folder, or its zip."""
    if not path.exists():
        raise UserError(f"{path}: no such file or folder. Check the path.")
    legend = legend or Legend()
    with encoded_as(legend.encoding), unpacked(path, legend.encoding) as place:
        predictions = replace(_read(_results_in(place), legend), source=path)
    if not predictions.classes:
        log.warning("%s: holds no boxes.", path)
    return predictions


def _results_in(path: Path) -> Path:
    """Archives often hold one folder, or one file of COCO results or CSV."""
    path = unwrapped(path)
    if not path.is_dir() or subfolders(path, "labels") or class_results.recognises(path):
        return path
    if any(format_of(file) or not file.stat().st_size for file in text_files(path)):  # YOLO's, not a README
        return path
    files = list(list_files(path, {".csv", ".json", ".tsv"}, "*").values())
    return files[0] if len(files) == 1 else path


def _read(path: Path, legend: Legend) -> Predictions:
    if path.is_file() and path.suffix.lower() == ".json":
        return coco_results.read_predictions(path, legend)
    if path.is_file() and path.suffix.lower() != ".txt":
        return replace(csv.read_predictions(path), names_empty=True)
    if class_results.recognises(path):
        return class_results.read_predictions(path)
    return yolo_results.read_predictions(path, legend)


def read_predictions(path: Path, dataset: Dataset) -> list[Detections]:
    """The boxes for each of `dataset.samples`. An image or a class that it lacks is an error."""
    names = [sample.name for sample in dataset.samples]
    found = align(load_predictions(path, Legend(samples=dataset.samples)), names, dataset.classes)
    empty = Detections.of()
    boxes = [found.get(name, empty) for name in names]
    return boxes if dataset.oriented else all_upright(boxes)


def rename_classes(
    predictions: Predictions, classes: Collection[str], rename: Mapping[str, str], ignore: Collection[str]
) -> Predictions:
    """Change the classes that are not among `classes` yet."""
    names = changed_towards(classes, predictions.classes, rename, ignore)
    kept = tuple(sorted({name for name in names if name is not None}))
    labels = label_map(names, kept)
    images = {name: relabel(found, labels) for name, found in predictions.images.items()}
    return replace(predictions, classes=kept, images=images)


def align(predictions: Predictions, images: Iterable[str], classes: Sequence[str]) -> dict[str, Detections]:
    """The boxes under their names in `images`, with labels that index `classes`."""
    source, index = predictions.source, ImageIndex(images)
    own_names: dict[str, str] = {}
    unknown = []
    with Faults(source) as faults:
        if strange := [name for name in predictions.classes if name not in classes]:
            cause = f"unknown class {listing(strange)}; the classes are {listing(classes)}"
            faults.add(source, None, f"{cause}. Use --rename OLD=NEW or --ignore NAME.")
        for name in predictions.images:
            try:
                if (match := index.find(name)) is None:
                    unknown.append(name)
                elif own_names.setdefault(match, name) != name:
                    raise ValueError(f"{own_names[match]!r} and {name!r} both mean {match!r}. Use one name.")
            except ValueError as error:
                faults.add(source, None, error)
        if unknown:
            cause = f"the labels have no image {listing(unknown, 5)}"
            faults.add(source, None, f"{cause}. Give the labels of these images, empty ones included.")
    labels = label_map(predictions.classes, classes)
    return {match: relabel(predictions.images[name], labels) for match, name in own_names.items()}


def all_images(members: Iterable[Predictions]) -> list[str]:
    """Every image that some member names, sorted, each under the fullest of its names."""
    index = ImageIndex()
    names: list[str] = []
    for member in sorted(members, key=lambda member: -max(map(len, member.images), default=0)):
        try:
            new = [name for name in member.images if index.find(name) is None]
        except ValueError as error:
            raise UserError(f"{member.source}: {error}") from error
        if names and new and len(new) == len(member.images):
            raise UserError(f"{member.source}: shares no image with the other members. Give the same images.")
        names += new
        for name in new:
            index.add(name)
    return sorted(names)
