"""CVAT's XML, for images and for video. A shape turns clockwise about its centre, by degrees."""

import math
import re
from collections.abc import Sequence
from pathlib import Path
from xml.etree.ElementTree import Element

from raydet.data.faults import flag, number
from raydet.data.io.collector import Image, box_between
from raydet.data.io.documents import Finder
from raydet.data.io.reading import Reading, polygon_box, stated_size
from raydet.data.io.tree import split_of
from raydet.data.io.xml import line_of, read_xml, text_of
from raydet.data.names import frame_name

MAX_FRAMES = 1_000_000


def read_labels(file: Path, reading: Reading, _: Finder) -> None:
    if (root := read_xml(file, reading.faults)) is None:
        return
    if root.tag != "annotations":
        raise ValueError(f"the root element is <{root.tag}>, not CVAT's <annotations>. Check --format.")
    elements = root.findall("image")
    names = [element.get("name", "") for element in elements]
    by_subset = len(set(names)) < len(names)  # a project's subsets may repeat a name
    for name, element in zip(names, elements, strict=True):
        with reading.at(file, line_of(element)):
            subset = element.get("subset", "")
            image = Image(split=split_of([subset]))
            reading.put(f"{subset}/{name}" if by_subset and subset else name, image)
            image.size = stated_size(*(number(element.get(side, "0"), side) for side in ("width", "height")))
            for shape in element:
                _read_shape(file, shape, shape.get("label", ""), image, reading)
    if root.find("track") is not None:
        _read_tracks(file, root, reading)


def _read_tracks(file: Path, root: Element, reading: Reading) -> None:
    tasks = {text_of(task, "id"): task for task in root.iterfind("meta/project/tasks/task")}
    only = None if tasks else next(root.iterfind("meta/*[size]"), None)

    def frame(index: int, task: Element | None) -> Image:
        subset = "" if task is None else text_of(task, "subset")
        image = reading.image(f"{subset}/{frame_name(index)}" if tasks and subset else frame_name(index))
        size = (root if task is None or task.find("original_size") is None else task).find(".//original_size")
        if size is not None:
            image.size = stated_size(*(number(text_of(size, side), side) for side in ("width", "height")))
        image.split = split_of([subset]) if tasks else None
        return image

    if only is not None:  # frames without objects are backgrounds
        start, count = (int(number(text_of(only, tag) or "0", tag)) for tag in ("start_frame", "size"))
        step = int(number(text_of(only, "frame_filter").removeprefix("step=") or "1", "frame_filter"))
        if count > MAX_FRAMES:
            raise ValueError(f"the video has over {MAX_FRAMES:,} frames. Export it in parts.")
        for place in range(count):
            frame(start + place * step, only)
    for track in root.iterfind("track"):
        for shape in track:
            with reading.at(file, line_of(shape)):
                index = int(number(shape.get("frame", ""), "frame"))
                if not flag(shape.get("outside", ""), "outside"):
                    image = frame(index, tasks.get(track.get("task_id", ""), only))
                    _read_shape(file, shape, track.get("label", ""), image, reading)


def _read_shape(file: Path, shape: Element, name: str, image: Image, reading: Reading) -> None:
    with reading.at(file, line_of(shape)):
        if (box := _box(shape)) is None:
            reading.skipped[shape.tag] += 1
        elif shape.get("label") == "":
            reading.skipped[f"{shape.tag} without a class"] += 1
        else:
            difficult = flag(text_of(shape, "attribute[@name='difficult']"), "difficult")
            reading.add(image, name.strip(), box, difficult=difficult)


def _box(shape: Element) -> Sequence[float] | None:
    def numbers(*names: str) -> list[float]:
        return [number(shape.get(name, ""), name) for name in names]

    angle = math.radians(number(shape.get("rotation", "0"), "rotation"))
    if shape.tag == "box":
        return *box_between(*numbers("xtl", "ytl", "xbr", "ybr"))[:4], angle
    if shape.tag == "ellipse":
        cx, cy, rx, ry = numbers("cx", "cy", "rx", "ry")
        return cx, cy, 2 * rx, 2 * ry, angle
    if shape.tag == "mask":
        left, top, width, height = numbers("left", "top", "width", "height")
        return box_between(left, top, left + width, top + height)
    if shape.tag == "polygon":
        return polygon_box([number(cell, "a point") for cell in re.split("[,;]", shape.get("points", ""))])
    return None
