"""COCO annotations: one JSON file of `images`, `categories` and `annotations`."""

import json
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, ValidationError

from raydet.boxes import as_written, corners, to_xyxy
from raydet.data.dataset import SPLIT_NAMES, UNSPLIT, Dataset
from raydet.data.faults import flag, number
from raydet.data.io.collector import Image
from raydet.data.io.documents import Finder
from raydet.data.io.formats.folders import laid_out
from raydet.data.io.json import Entry, read_json
from raydet.data.io.reading import Reading, polygon_box, stated_size
from raydet.files import write_text
from raydet.hints import CocoAngle

NEEDS_ANGLE = (
    "tools differ on five-number boxes. Give --coco-angle detectron2 for counter-clockwise degrees, or "
    "--coco-angle mmrotate for clockwise radians (data.coco_angle in a recipe)."
)
OUTLINES = "its outlines became rotated boxes. For COCO's upright `bbox`, give --format coco-bbox."


class Document(Entry):
    images: list[Any]
    categories: list[Any]
    annotations: list[Any] = Field(default_factory=list)


class Picture(Entry):
    id: str
    file_name: str
    width: float | None = None
    height: float | None = None
    split: str | None = None


class Category(Entry):
    id: str
    name: str


def _is_difficult(value: object) -> bool:
    """As in VOC and DOTA, from which such files are converted: any number but 0."""
    return flag(str(value or "").strip(), "difficult")


class Annotation(Entry):
    image_id: str
    category_id: str
    bbox: Annotated[list[float], Field(max_length=5)] | None = None
    segmentation: list[list[float]] | list[float] | dict[str, Any] | None = None
    iscrowd: bool = False
    ignore: bool = False
    difficult: Annotated[bool, BeforeValidator(_is_difficult)] = False
    attributes: Any = None

    @property
    def is_cvat_mask(self) -> bool:
        """CVAT sets `iscrowd` on every mask, to say that it is run-length encoded."""
        from_cvat = isinstance(self.attributes, dict) and "occluded" in self.attributes
        return from_cvat and isinstance(self.segmentation, dict)


def read_labels(file: Path, reading: Reading, _: Finder) -> None:
    try:
        document = Document.model_validate(read_json(file))
    except ValidationError:
        raise ValueError(
            "not COCO annotations, with lists of images, categories and annotations. If it is in another "
            "format, name that with --format."
        ) from None
    names: dict[str, str] = {}
    for place, entry in enumerate(document.categories, 1):
        with reading.at(file, item=f"category {place}"):
            category = Category.model_validate(entry)
            if names.setdefault(category.id, category.name) != category.name:
                raise ValueError(f"the id {category.id} is taken. Give each category its own.")
    images: dict[str, Image] = {}
    for place, entry in enumerate(document.images, 1):
        with reading.at(file, item=f"image {place}"):
            picture = Picture.model_validate(entry)
            if picture.id in images:
                raise ValueError(f"the id {picture.id} is taken. Give each image its own.")
            images[picture.id] = image = Image()
            reading.put(picture.file_name, image)
            image.size = stated_size(picture.width, picture.height)
            image.split = SPLIT_NAMES.get((picture.split or "").lower())
    for place, entry in enumerate(document.annotations, 1):
        with reading.at(file, item=f"annotation {place}"):
            one = Annotation.model_validate(entry)
            if one.image_id not in images or one.category_id not in names:
                unknown = f"category {one.category_id}" if one.image_id in images else f"image {one.image_id}"
                raise ValueError(f"there is no {unknown}. Add it, or remove the annotation.")
            if len(one.bbox or ()) == 5 and not reading.hints.coco_angle:
                reading.faults.add(file, None, NEEDS_ANGLE)
                return
            box = _box(one, reading)
            difficult = one.ignore or one.difficult
            crowd = one.iscrowd and not (one.difficult or one.is_cvat_mask)
            reading.add(images[one.image_id], names[one.category_id], box, difficult=difficult, crowd=crowd)


def _box(one: Annotation, reading: Reading) -> Sequence[float]:
    bbox, parts = one.bbox or [], one.segmentation if isinstance(one.segmentation, list) else []
    if len(bbox) == 5:
        return five_number_box(bbox, reading.hints.coco_angle)
    rotation = one.attributes.get("rotation") if isinstance(one.attributes, dict) else None
    degrees = number(str(rotation or 0), "rotation")  # CVAT's
    outline = [value for part in parts for value in (part if isinstance(part, list) else [part])]
    if outline and not (bbox and (degrees or len(outline) < 6 or reading.hints.format == "coco-bbox")):
        if len(outline) > 8 and OUTLINES not in reading.notes:
            reading.notes.append(OUTLINES)
        return polygon_box(outline)
    if len(bbox) != 4:
        raise ValueError("it has no box. Give `bbox` as left, top, width and height.")
    x, y, w, h = bbox
    return x + w / 2, y + h / 2, w, h, math.radians(degrees)


def five_number_box(bbox: Sequence[float], convention: CocoAngle | None) -> Sequence[float]:
    return *bbox[:4], -math.radians(bbox[4]) if convention == "detectron2" else bbox[4]


def write_file(path: Path, dataset: Dataset) -> None:
    """A rotated box is its upright hull in `bbox`, and its corners in `segmentation`."""
    images: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    for image_id, sample in enumerate(dataset.samples, 1):
        width, height = sample.size or (0, 0)
        split = {"split": sample.split} if sample.split else {}
        images.append({"id": image_id, "file_name": sample.name, "width": width, "height": height, **split})
        objects = sample.objects
        hulls, outlines = to_xyxy(objects.boxes), corners(as_written(objects.boxes)).reshape(-1, 1, 8)
        hulls[:, 2:] -= hulls[:, :2]
        annotations += [
            {
                "id": len(annotations) + 1 + row,
                "image_id": image_id,
                "category_id": int(objects.labels[row]) + 1,
                "bbox": hulls[row].round(6).tolist(),
                "segmentation": outlines[row].round(6).tolist() if dataset.oriented else [],
                "area": round(objects.boxes[row, 2:4].prod(), 6),
                "iscrowd": int(objects.difficult[row]),  # the only mark that COCO's own scoring heeds
                **({"difficult": 1} if objects.difficult[row] and not objects.crowd[row] else {}),
            }
            for row in range(len(objects))
        ]
    categories = [{"id": label, "name": name} for label, name in enumerate(dataset.classes, 1)]
    document = {"info": {}, "images": images, "categories": categories, "annotations": annotations}
    write_text(path, json.dumps(document) + "\n")


def write_folder(folder: Path, dataset: Dataset) -> None:
    """`annotations/instances_SPLIT.json`, with names below `images`."""
    samples = [replace(sample, name=name) for name, sample in laid_out(folder, dataset)]
    for split in {sample.split for sample in samples}:
        part = replace(dataset, samples=tuple(sample for sample in samples if sample.split == split))
        write_file(folder / "annotations" / f"instances_{split or UNSPLIT}.json", part)
