"""YOLO and YOLO-OBB: a text file per image, with `class cx cy w h` or `class x1 y1 ...` in its fractions."""

from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

import numpy as np
import yaml

from raydet.boxes import as_written, corners, to_xyxy
from raydet.data.dataset import Dataset
from raydet.data.io.class_names import read_names
from raydet.data.io.collector import Image
from raydet.data.io.formats.folders import laid_out, write_file
from raydet.data.io.formats.lines import lines
from raydet.data.io.formats.yolo_line import named_box
from raydet.data.io.formats.yolo_settings import Settings, find_settings
from raydet.data.io.reading import Reading
from raydet.data.io.sidecars import NAME_FILES, Sidecars
from raydet.data.names import IMAGE_FORMATS, find_file, list_files
from raydet.data.pixels.images import image_size


def read_labels(reading: Reading) -> None:
    if settings := find_settings(reading.tree):
        reading.tree = settings.tree
        reading.notes += settings.notes

    @cache
    def names_for(folder: Path) -> Mapping[int, str] | None:
        """LabelImg leaves a list in each folder, and they may differ."""
        if settings and settings.names is not None:
            return settings.names
        if file := find_file(folder, *NAME_FILES):
            return read_names(file)
        if len(own := list_files(folder, {".names"}, "*")) == 1 and not reading.hints.names:
            return read_names(*own.values())
        if folder not in reading.tree.roots:
            return names_for(folder.parent)
        if folder != reading.tree.roots[-1]:
            return names_for(reading.tree.roots[-1])
        if not reading.hints.names:
            reading.notes.append(
                "has no data.yaml or classes.txt, so its classes are named by their numbers."
            )
        return read_names(reading.hints.names) if reading.hints.names else None

    sidecars = Sidecars(reading, "yolo")
    for key, file in sidecars.files():
        with reading.at(file):
            image, rows = sidecars.image(key), list(lines(file))
            image.size = _size(image, file, reading) if rows else reading.hints.image_size
            names = names_for(file.parent) if rows else None
            for line, text in rows:
                with reading.at(file, line):
                    cells = text.split()[: 5 if settings and settings.key_points else None]
                    reading.add(image, *_object(cells, names, image))
    if settings and settings.splits:
        sidecars.add_backgrounds()
        _assign(settings, sidecars)
    else:
        sidecars.finish()


def _size(image: Image, file: Path, reading: Reading) -> tuple[int, int]:
    if size := image_size(image.path) if image.path else reading.hints.image_size:
        return size
    if other := reading.tree.undecoded.get(file.stem):
        raise ValueError(f"its image {other.name} is not a {IMAGE_FORMATS} file. Save it as one of these.")
    raise ValueError(
        "its image is missing, and YOLO's numbers are fractions of it. Add the image, give its folder as "
        "--images (data.images in a recipe), or give --image-size."
    )


def _object(cells: list[str], names: Mapping[int, str] | None, image: Image) -> tuple[str, Sequence[float]]:
    if len(cells) < 5 or len(cells) % 2 == 0:
        raise ValueError(
            f"{len(cells)} values. Write class cx cy w h, or the class and its corners' x and y."
        )
    assert image.size
    return named_box(cells, names, image.size)


def _assign(settings: Settings, sidecars: Sidecars) -> None:
    reading = sidecars.reading
    for split, place in settings.splits:
        if place.is_file():
            reading.unread = [name for name in reading.unread if reading.tree.root / name != place]
            images = [(entry, image) for _, entry, image in sidecars.listed(place)]
        else:
            images = sidecars.below(place)
        for name, image in images:
            with reading.at(settings.file, item=repr(name)):
                image.assign(split)


def write_labels(folder: Path, dataset: Dataset, rotated: bool) -> None:
    """Every sample needs its size."""
    for name, sample in laid_out(folder, dataset):
        objects = sample.objects[~sample.objects.crowd]
        if rotated:
            points = corners(as_written(objects.boxes))
        else:
            low, high = np.split(to_xyxy(objects.boxes), 2, axis=1)
            points = np.stack([(low + high) / 2, high - low], axis=1)
        text = "".join(
            f"{label} {' '.join(f'{value:.9f}' for value in (row / np.array(sample.size)).ravel())}\n"
            for label, row in zip(objects.labels, points, strict=True)
        )
        write_file(folder / "labels", name, text)
    splits = {split: f"images/{split}" for split in dataset.splits} or {"train": "images"}
    settings = {**splits, "names": dict(enumerate(dataset.classes))}
    (folder / "data.yaml").write_text(yaml.safe_dump(settings, sort_keys=False, allow_unicode=True), "utf-8")
