"""LabelMe and X-AnyLabeling: a JSON file per image, with shapes as points in pixels."""

import math
from collections.abc import Sequence
from typing import Any

from pydantic import Field

from raydet.data.io.collector import box_between
from raydet.data.io.json import Entry, read_json
from raydet.data.io.reading import Reading, polygon_box, stated_size
from raydet.data.io.sidecars import Sidecars

POLYGONS = ("polygon", "rotation", "oriented_rectangle", "quadrilateral")  # their points are turned already


class Document(Entry):
    shapes: list[Any]
    image: str | None = Field(None, alias="imagePath")
    width: float | None = Field(None, alias="imageWidth")
    height: float | None = Field(None, alias="imageHeight")


class Shape(Entry):
    label: str
    points: list[tuple[float, float]]
    shape_type: str | None = None  # the first versions had only polygons
    group_id: str | None = None
    difficult: bool | None = None


def read_labels(reading: Reading) -> None:
    sidecars = Sidecars(reading, "labelme")
    for key, file in sidecars.files():
        with reading.at(file):
            document = Document.model_validate(read_json(file))
            image = sidecars.image(key, document.image or "")
            image.size = stated_size(document.width, document.height)
            shapes: dict[object, tuple[int, Shape]] = {}
            for place, entry in enumerate(document.shapes, 1):
                with reading.at(file, item=f"shape {place}"):
                    shape = Shape.model_validate(entry)
                    # The polygons of one group are the visible parts of one object.
                    part = shape.group_id is not None and shape.shape_type == "polygon"
                    first = shapes.setdefault(
                        (shape.label, shape.group_id) if part else place, (place, shape)
                    )
                    if first[1] is not shape:
                        first[1].points += shape.points
            for place, shape in shapes.values():
                with reading.at(file, item=f"shape {place}"):
                    if box := _box(shape):
                        reading.add(image, shape.label, box, difficult=bool(shape.difficult))
                    else:
                        reading.skipped[str(shape.shape_type)] += 1
    sidecars.finish()


def _box(shape: Shape) -> Sequence[float] | None:
    kind, points = shape.shape_type or "polygon", shape.points
    if kind in POLYGONS:
        return polygon_box(points)
    if kind not in ("rectangle", "mask", "circle"):
        return None
    if len(points) not in (2, 4):
        raise ValueError(f"a {kind} has {len(points)} points. Draw it again.")
    if kind == "circle":
        diameter = 2 * math.dist(*points[:2])
        return *points[0], diameter, diameter, 0
    xs, ys = zip(*points, strict=True)
    return box_between(min(xs), min(ys), max(xs), max(ys))
