"""What a user can tell the readers, where the files do not say."""

from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Literal

Format = Literal[
    "voc",
    "rolabelimg",
    "dota",
    "yolo",
    "yolo-obb",
    "coco",
    "coco-bbox",
    "cvat",
    "labelme",
    "x-anylabeling",
    "label-studio",
    "csv",
]
Target = Literal["csv", "dota", "yolo", "yolo-obb", "coco", "label-studio"]  # the formats that are written
CocoAngle = Literal["detectron2", "mmrotate"]
LOCAL_FILES = "/data/local-files/?d="  # before an image's name, where Label Studio serves a folder


@dataclass(frozen=True)
class Hints:
    names: Path | None = None  # a classes.txt, a YOLO data.yaml, or a COCO annotation file
    coco_angle: CocoAngle | None = None  # whose five-number boxes they are
    _: KW_ONLY
    format: Format | None = None  # of the labels
    encoding: str | None = None  # of text that is not Unicode
    images: Path | None = None  # their folder, if it is not near the labels
    image_size: tuple[int, int] | None = None  # of the images that are missing
    group_pattern: str | None = None  # images in whose names it finds the same text are one group
