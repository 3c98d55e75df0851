"""Label Studio's tasks. Shapes are in percent of the image, and a box turns about its top-left corner."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, quote, unquote, urlsplit

import numpy as np
from pydantic import Field

from raydet.boxes import Detections, Floats, corners, intersection, iou, is_upright, to_xyxy
from raydet.data.dataset import SPLIT_NAMES, Dataset, Sample
from raydet.data.io.collector import Image
from raydet.data.io.documents import Finder
from raydet.data.io.json import Entry, read_json
from raydet.data.io.reading import Reading, polygon_box, stated_size
from raydet.data.names import stem
from raydet.files import write_text
from raydet.hints import LOCAL_FILES

UPLOADED = re.compile(r"/?(?:data/)?upload/(?:\d+/)?((?:[0-9a-f]{8}-)?(.+))")
SHAPES = ("rectangle", "polygon", "ellipse")


class Result(Entry):
    id: str | None = None
    type: str
    value: dict[str, Any] = Field(default_factory=dict)
    original_width: float | None = None
    original_height: float | None = None


class Annotation(Entry):
    result: list[Result]
    was_cancelled: bool = False
    ground_truth: bool = False
    updated_at: str | None = None


class Task(Entry):
    data: dict[str, Any]
    annotations: list[Annotation] = Field(default_factory=list)


class Rectangle(Entry):
    x: float
    y: float
    width: float
    height: float
    rotation: float = 0


class Ellipse(Entry):
    x: float
    y: float
    rx: float = Field(alias="radiusX")
    ry: float = Field(alias="radiusY")
    rotation: float = 0


class Polygon(Entry):
    points: list[tuple[float, float]]


def read_labels(file: Path, reading: Reading, find: Finder) -> None:
    content = read_json(file)
    entries = content if isinstance(content, list) else [content]
    if not any(isinstance(entry, dict) and "data" in entry for entry in entries):
        raise ValueError("holds no Label Studio task with `data`. Export as JSON, not as JSON-MIN.")
    unlabelled = several = 0
    for place, entry in enumerate(entries, 1):
        with reading.at(file, item=f"task {place}"):
            task = Task.model_validate(entry)
            done = [one for one in reversed(task.annotations) if not one.was_cancelled]
            unlabelled, several = unlabelled + (not done), several + (len(done) > 1)
            if done:
                image = Image(split=SPLIT_NAMES.get(str(task.data.get("split")).lower()))
                reading.put(_image_name(task, reading, find), image)
                _read(max(done, key=lambda one: (one.ground_truth, one.updated_at or "")), image, reading)
    if unlabelled:
        reading.notes.append(f"{unlabelled} tasks of {file.name} are left out, as nobody has labelled them.")
    if several:
        reading.notes.append(
            f"{several} tasks of {file.name} have several annotations: the ground truth or latest is read."
        )


def _image_name(task: Task, reading: Reading, find: Finder) -> str:
    names = {}
    for key, value in task.data.items():
        if isinstance(value, str):
            url = urlsplit(value)
            is_url = url.netloc or value.startswith("/data/")
            names[key] = parse_qs(url.query).get("d", [unquote(url.path)])[0] if is_url else value
    name = names.get("image") or next((one for one in names.values() if stem(one) != one), "")
    if upload := UPLOADED.fullmatch(name):  # the server puts a random prefix on an upload's name
        return upload[1] if upload[2] in reading.images or find(upload[1]) else upload[2]
    return name.lstrip("/")


def _read(annotation: Annotation, image: Image, reading: Reading) -> None:
    # With separate <Rectangle> and <Labels> tags, a region is two results under one id.
    separate = {one.id: one.value.get("labels") for one in annotation.result if one.type == "labels"}
    for result in annotation.result:
        kind = result.type.removesuffix("labels")
        image.size = stated_size(result.original_width, result.original_height) or image.size
        names = result.value.get(result.type) or separate.get(result.id)
        if kind not in SHAPES:
            reading.skipped.update([] if result.type == "labels" else [result.type])
        elif not names:
            reading.skipped[f"{kind} without a class"] += 1
        elif not isinstance(names, list) or not all(isinstance(name, str) for name in names):
            raise ValueError(f"{result.type} is {names!r}. Give a list of class names.")
        elif image.size is None:
            raise ValueError("a shape has no original_width and original_height. Export the tasks again.")
        else:
            for name in names:
                reading.add(image, name.strip(), _box(kind, result.value, image.size))


def _box(kind: str, value: dict[str, Any], size: tuple[int, int]) -> Sequence[float]:
    sx, sy = size[0] / 100, size[1] / 100
    if kind == "polygon":
        return polygon_box([(x * sx, y * sy) for x, y in Polygon.model_validate(value).points])
    if kind == "ellipse":
        one = Ellipse.model_validate(value)
        return one.x * sx, one.y * sy, 2 * one.rx * sx, 2 * one.ry * sy, math.radians(one.rotation)
    box = Rectangle.model_validate(value)
    w, h, angle = box.width * sx, box.height * sy, math.radians(box.rotation)
    cos, sin = math.cos(angle), math.sin(angle)
    return box.x * sx + (w * cos - h * sin) / 2, box.y * sy + (w * sin + h * cos) / 2, abs(w), abs(h), angle


def write_tasks(
    path: Path,
    dataset: Dataset,
    found: Sequence[Detections | None] | None = None,
    labelled: bool = True,
    url_prefix: str = LOCAL_FILES,
    notes: Mapping[str, Mapping[str, object]] | None = None,
) -> None:
    """Write tasks with the labels, `found` as predictions, or both: then those with most mistakes come first.

    An image whose entry in `found` is None was not predicted. It has no count of mistakes, and comes last.
    `notes` take the place of that count for the images that they name, and the tasks keep their order.
    """
    tasks: list[dict[str, Any]] = []
    for sample, boxes in zip(dataset.samples, found or [None] * len(dataset.samples), strict=True):
        task: dict[str, Any] = {
            "data": {"image": url_prefix + quote(sample.name), "split": sample.split or ""}
        }
        if labelled:
            objects = sample.objects[~sample.objects.crowd]
            task["annotations"] = [{"result": _results(objects, sample, dataset.classes, False)}]
        if boxes is not None:
            results = _results(boxes, sample, dataset.classes, True)
            task["predictions"] = [{"model_version": "raydet", "result": results}]
            if labelled and notes is None:
                task["data"]["mistakes"] = _disagreements(sample.objects, boxes)
        task["data"] |= (notes or {}).get(sample.name, {})
        tasks.append(task)
    if notes is None:
        tasks.sort(key=lambda task: -task["data"].get("mistakes", -1))
    write_text(path, json.dumps(tasks, indent=1) + "\n")


def _results(
    objects: Detections, sample: Sample, classes: Sequence[str], scored: bool
) -> list[dict[str, Any]]:
    width, height = size = sample.size or (0, 0)
    return [
        {
            "id": f"{'p' if scored else 'a'}{row}",
            "type": "rectanglelabels",
            "from_name": "label",
            "to_name": "image",
            "original_width": width,
            "original_height": height,
            "value": {
                **_rectangle(box, size).model_dump(),
                "rectanglelabels": [classes[objects.labels[row]]],
            },
            **({"score": objects.scores[row]} if scored else {}),
        }
        for row, box in enumerate(objects.boxes)
    ]


def _rectangle(box: Floats, size: tuple[int, int]) -> Rectangle:
    """The box in a form that Label Studio takes, where no number but the rotation is above 100%.

    A turned box may start at any corner: the least rotation that fits is taken. One that is longer than the
    image fits only with negative sides, as if drawn backwards. What fits in no form is cut to the image.
    """
    cx, cy, w, h, angle = box
    quarters = sorted(range(-2, 3), key=lambda turns: abs(angle + turns * np.pi / 2))[:4]
    forms = np.array([[cx, cy, *((h, w) if n % 2 else (w, h)), angle + n * np.pi / 2] for n in quarters])
    forms = forms[:1] if is_upright(forms[:1]).all() else np.vstack([forms, forms * [1, 1, -1, -1, 1]])
    start, end = to_xyxy(box[None]).reshape(2, 2).clip(0, size)
    rows = np.vstack([np.hstack([corners(forms)[:, 0], forms[:, 2:]]), [*start, *(end - start), 0]])
    rows = (rows * [*(100 / np.tile(size, 2)), 180 / np.pi]).round(9) + 0.0  # no -0.0
    x, y, width, height, rotation = rows[(rows[:, :4] <= 100).all(axis=1)][0]
    return Rectangle(x=x, y=y, width=width, height=height, rotation=rotation % 360)


def _disagreements(objects: Detections, found: Detections) -> int:
    """The objects that no box fits, and the boxes that fit no object and lie in no crowd."""
    inside = intersection(objects.boxes, found.boxes) >= 0.5 * found.boxes[:, 2] * found.boxes[:, 3]
    fits = np.where(objects.crowd[:, None], inside, iou(objects.boxes, found.boxes) >= 0.5)
    fits &= objects.labels[:, None] == found.labels
    return int((~fits.any(axis=1) & ~objects.difficult).sum() + (~fits.any(axis=0)).sum())
