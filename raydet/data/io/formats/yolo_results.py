"""YOLO's text files, one per image: `class cx cy w h score`, or `class x1 y1 ... score`, normalised."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from raydet.data.dataset import Predictions
from raydet.data.faults import Faults, number
from raydet.data.io.collector import Collector
from raydet.data.io.formats.lines import lines, text_files
from raydet.data.io.formats.yolo_line import named_box
from raydet.data.io.legend import Legend
from raydet.data.names import find_file, subfolders
from raydet.errors import UserError

NAME_FILES = ("classes.txt", "data.yaml")


def read_predictions(path: Path, legend: Legend) -> Predictions:
    """From a folder of files, the folder around its `labels`, or one file."""
    folder = (subfolders(path, "labels") or [path])[0] if path.is_dir() else path.parent
    files = [
        file for file in text_files(folder if path.is_dir() else path) if file.name.lower() not in NAME_FILES
    ]
    if not files:
        raise UserError(
            f"{path}: no VOC, DOTA or YOLO results here. Give their folder, or a CSV or JSON file."
        )
    # Members may number their classes differently, so a member's own list comes first.
    beside = (find_file(place, *NAME_FILES) for place in (folder, path) if place.is_dir())
    if not (names := next(filter(None, beside), legend.names)):
        raise UserError(
            f"{path}: read as YOLO text, whose classes are numbers. Put classes.txt there, or give --names. "
            "Name VOC results comp4_det_test_CLASS.txt, and DOTA's Task1_CLASS.txt."
        )
    legend, collector = replace(legend, names=names), Collector()
    with Faults(path) as faults:
        for file in files:
            image, line = collector.image(file.stem), None
            try:
                size = None
                for line, text in lines(file):  # noqa: B007  (a fault names the line)
                    size = size or legend.size(file.stem)
                    collector.add(image, *_detection(text.split(), legend.classes, size))
            except ValueError as error:
                faults.add(file, line, error)
    return collector.predictions(path)


def _detection(
    cells: list[str], classes: Mapping[int, str], size: tuple[int, int]
) -> tuple[str, Sequence[float], float]:
    if len(cells) != 6 and (len(cells) < 10 or len(cells) % 2):
        raise ValueError(
            f"{len(cells)} values. Write class cx cy w h score, or class, corners and score (save_conf=True)."
        )
    return *named_box(cells[:-1], classes, size), number(cells[-1], "the score")
