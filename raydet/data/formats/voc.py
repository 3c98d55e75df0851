"""Pascal VOC and roLabelImg: an XML file per image."""

from collections.abc import Sequence
from pathlib import Path
from xml.etree.ElementTree import Element

from raydet.data.collector import box_between
from raydet.data.faults import flag, number
from raydet.data.reading import Reading, image_size, polygon_box
from raydet.data.sidecars import Sidecars
from raydet.data.xml import line_of, read_xml, text_of

CORNERS = [f"{axis}{corner}" for corner in "1234" for axis in "xy"]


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
    image.size = image_size(
        *(number(text_of(root, f"size/{side}") or "0", side) for side in ("width", "height"))
    )
    for element in root.iter("object"):
        with reading.at(file, line_of(element)):
            difficult = flag(text_of(element, "difficult"), "difficult")
            reading.add(image, text_of(element, "name"), _box(element), difficult=difficult)


def _box(element: Element) -> Sequence[float]:
    """An object's own box, never that of a nested <part>. A rotated one wins over its upright hull."""

    def numbers(first: str, *others: str) -> list[float]:
        boxes = (box for box in element if box.tag != "part" and box.find(first) is not None)
        return next(
            ([number(text_of(box, tag), f"<{tag}>") for tag in (first, *others)] for box in boxes), []
        )

    if rotated := numbers("cx", "cy", "w", "h", "angle"):
        return rotated
    if points := numbers(*CORNERS):
        return polygon_box(points)
    if sides := numbers("xmin", "ymin", "xmax", "ymax"):
        return box_between(*sides)
    raise ValueError("the object has no box. Give it a <bndbox> from <xmin>, or a <robndbox> from <cx>.")
