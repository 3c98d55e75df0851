"""Pascal VOC and its rotated dialects, such as roLabelImg, DIOR and HRSC2016: an XML file per image."""

import math
import re
from collections.abc import Sequence
from pathlib import Path
from xml.etree.ElementTree import Element

from raydet.data.faults import flag, number
from raydet.data.io.collector import Image, box_between
from raydet.data.io.reading import Reading, polygon_box, stated_size
from raydet.data.io.sidecars import Sidecars
from raydet.data.io.xml import line_of, read_xml, text_of

DIOR_CORNERS = [
    f"{axis}_{corner}" for corner in ("left_top", "right_top", "right_bottom", "left_bottom") for axis in "xy"
]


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
    if root.tag == "hrsc_image":
        _read_hrsc(file, root, sidecars.image(key), reading)
        return
    if root.tag != "annotation":
        raise ValueError(f"the root element is <{root.tag}>, not VOC's <annotation>. Move the file away.")
    image = sidecars.image(key, text_of(root, "filename"))
    image.size = _size(root, "size/")
    for element in root.iter("object"):
        with reading.at(file, line_of(element)):
            difficult = flag(text_of(element, "difficult"), "difficult")
            reading.add(image, text_of(element, "name"), _box(element), difficult=difficult)


def _read_hrsc(file: Path, root: Element, image: Image, reading: Reading) -> None:
    """Every object is a `ship`, as in MMRotate."""
    image.size = _size(root, "img_size")
    for element in root.iter("hrsc_object"):
        with reading.at(file, line_of(element)):
            box = _numbers(element, "mbox_cx", "mbox_cy", "mbox_w", "mbox_h", "mbox_ang")
            reading.add(image, "ship", box, difficult=flag(text_of(element, "difficult"), "difficult"))


def _size(root: Element, prefix: str) -> tuple[int, int] | None:
    return stated_size(*(number(text_of(root, prefix + side) or "0", side) for side in ("width", "height")))


def _numbers(element: Element, *tags: str) -> list[float]:
    return [number(text_of(element, tag), f"<{tag}>") for tag in tags]


def _box(element: Element) -> Sequence[float]:
    """An object's own box, never that of a nested <part>. A rotated one wins over its upright hull."""

    def holding(tag: str) -> Element | None:
        return next((box for box in element if box.tag != "part" and box.find(tag) is not None), None)

    if (box := holding("cx")) is not None:
        return _numbers(box, "cx", "cy", "w", "h", "angle")
    if (box := holding("x_left_top")) is not None:
        return polygon_box(_numbers(box, *DIOR_CORNERS))
    if (box := holding("x1")) is not None:  # a ship's four corners, or an outline of any length
        count = sum(bool(re.fullmatch(r"x[1-9]\d*", child.tag)) for child in box)
        count = count if box.tag == "polygon" else max(count, 4)
        return polygon_box(_numbers(box, *(f"{axis}{i + 1}" for i in range(count) for axis in "xy")))
    if (box := holding("xmin")) is not None:
        degrees = text_of(element, "attributes/attribute[name='rotation']/value")  # CVAT's
        upright = box_between(*_numbers(box, "xmin", "ymin", "xmax", "ymax"))
        return *upright[:4], math.radians(number(degrees or "0", "rotation"))
    raise ValueError("the object has no box. Give it a <bndbox> from <xmin>, or a <robndbox> from <cx>.")
