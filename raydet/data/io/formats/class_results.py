"""Result files with one class each: VOC's `comp4_det_test_CLASS.txt`, and DOTA's `Task1_CLASS.txt`.

A line is the image, the score, and then four sides or, in DOTA's task 1, four corners.
"""

import logging
import re
from pathlib import Path

from raydet.boxes import box_around
from raydet.data.dataset import Predictions
from raydet.data.faults import Faults, listing, number
from raydet.data.io.collector import Collector, box_between
from raydet.data.io.formats.lines import CORNERS, lines, text_files

log = logging.getLogger(__name__)

FILE_NAME = re.compile(r"(?:comp\d.*?_det_[^_]+|task2|(?P<rotated>task1))_(?P<name>.+)\.txt", re.IGNORECASE)
SIDES = ["xmin", "ymin", "xmax", "ymax"]


def recognises(path: Path) -> bool:
    return any(FILE_NAME.fullmatch(file.name) for file in text_files(path))


def read_predictions(path: Path) -> Predictions:
    """From one result file, or a folder of them."""
    files = text_files(path)
    named = {file: match for file in files if (match := FILE_NAME.fullmatch(file.name))}
    if others := [file.name for file in files if file not in named]:
        log.warning(
            "%s: not read, as not named comp4_det_test_CLASS.txt or Task1_CLASS.txt: %s.",
            path,
            listing(others),
        )
    collector = Collector()
    with Faults(path) as faults:
        if len({bool(match["rotated"]) for match in named.values()}) > 1:
            faults.add(path, None, "holds results for both rotated and upright boxes. Keep one kind in it.")
        for file, match in named.items():
            columns = ["score", *(CORNERS if match["rotated"] else SIDES)]
            for line, text in lines(file, named=True):
                try:
                    image, *cells = text.rsplit(maxsplit=len(columns))  # the image's name may hold spaces
                    if len(cells) != len(columns):
                        raise ValueError(
                            f"too few values. Write image {' '.join(columns)}, with spaces between."
                        )
                    score, *values = map(number, cells, columns)
                    box = box_around(values) if match["rotated"] else box_between(*values)
                    collector.add(collector.image(image), match["name"], box, score)
                except ValueError as error:
                    faults.add(file, line, error)
    return collector.predictions(path)
