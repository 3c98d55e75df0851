"""Pascal VOC and roLabelImg: an XML file per image."""

import math
import re
from collections.abc import Sequence
from pathlib import Path
from xml.etree.ElementTree import Element

from raydet.data.faults import flag, number
from raydet.data.io.collector import box_between
from raydet.data.io.reading import Reading, polygon_box, stated_size
from raydet.data.io.sidecars import Sidecars
from raydet.data.io.xml import line_of, read_xml, text_of


def read_labels(reading: Reading) -> None:
    sidecars = Sidecars(reading, "voc")
    for key, file in sidecars.files():
        with reading.at(file):
            _read_document(file, key, sidecars, reading)
    sidecars.finish()


def _read_document(file: Path, key: str, sidecars: Sidecars, reading: Reading) -> None:
    if (root := read_xml(file, reading.faults)) is None:
        sidecars.image(key)  # so that a split list that names it is no second fault
        return
    if root.tag != "annotation":
        raise ValueError(f"the root element is <{root.tag}>, not VOC's <annotation>. Move the file away.")
    image = sidecars.image(key, text_of(root, "filename"))
    image.size = stated_size(
        *(number(text_of(root, f"size/{side}") or "0", side) for side in ("width", "height"))
    )
    for element in root.iter("object"):
        with reading.at(file, line_of(element)):
            difficult = flag(text_of(element, "difficult"), "difficult")
            reading.add(image, text_of(element, "name"), _box(element), difficult=difficult)


def _box(element: Element) -> Sequence[float]:
    """An object's own box, never that of a nested <part>. A rotated one wins over its upright hull."""

    def holding(tag: str) -> Element | None:
        return next((box for box in element if box.tag != "part" and box.find(tag) is not None), None)

    def numbers(box: Element, *tags: str) -> list[float]:
        return [number(text_of(box, tag), f"<{tag}>") for tag in tags]

    if (box := holding("cx")) is not None:
        return numbers(box, "cx", "cy", "w", "h", "angle")
    if (box := holding("x1")) is not None:  # a ship's four corners, or an outline of any length
        count = sum(bool(re.fullmatch(r"x[1-9]\d*", child.tag)) for child in box)
        count = count if box.tag == "polygon" else max(count, 4)
        return polygon_box(numbers(box, *(f"{axis}{i + 1}" for i in range(count) for axis in "xy")))
    if (box := holding("xmin")) is not None:
        degrees = text_of(element, "attributes/attribute[name='rotation']/value")  # CVAT's
        upright = box_between(*numbers(box, "xmin", "ymin", "xmax", "ymax"))
        return *upright[:4], math.radians(number(degrees or "0", "rotation"))
    raise ValueError("the object has no box. Give it a <bndbox> from <xmin>, or a <robndbox> from <cx>.")
