"""DOTA: a text file per image, with lines of `x1 y1 .. x4 y4 class [difficult]` in pixels."""

import re
from pathlib import Path

from raydet.boxes import as_written, corners
from raydet.data.dataset import Dataset
from raydet.data.faults import number
from raydet.data.io.formats.folders import laid_out, write_file
from raydet.data.io.formats.lines import CORNERS, lines
from raydet.data.io.reading import Reading, polygon_box
from raydet.data.io.sidecars import Sidecars

HEADER = re.compile(r"(imagesource|gsd|acquisition dates)\s*:", re.IGNORECASE)
CLASS = re.compile(r"(?P<name>.+?)(?:\s+(?P<difficult>\d+))?")  # a name may hold spaces


def read_labels(reading: Reading) -> None:
    sidecars = Sidecars(reading, "dota")
    for key, file in sidecars.files():
        with reading.at(file):
            image = sidecars.image(key)
            for line, text in lines(file):
                if HEADER.match(text):
                    continue
                with reading.at(file, line):
                    *cells, rest = text.split(maxsplit=8)
                    if len(cells) < 8 or not (end := CLASS.fullmatch(rest)):
                        raise ValueError("too few values. Write x1 y1 x2 y2 x3 y3 x4 y4 class difficult.")
                    box = polygon_box(list(map(number, cells, CORNERS)))
                    reading.add(image, end["name"], box, difficult=bool((end["difficult"] or "").strip("0")))
    sidecars.finish()


def write_labels(folder: Path, dataset: Dataset) -> None:
    for name, sample in laid_out(folder, dataset):
        objects = sample.objects
        rows = zip(
            corners(as_written(objects.boxes)).reshape(-1, 8), objects.labels, objects.difficult, strict=True
        )
        text = "".join(
            f"{' '.join(f'{value:.9g}' for value in points.round(6))} {dataset.classes[label]} {hard:d}\n"
            for points, label, hard in rows
        )
        write_file(folder / "labelTxt", name, text)
