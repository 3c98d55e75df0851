"""Pascal VOC's result files: `comp4_det_test_CLASS.txt`, with lines of `image score xmin ymin xmax ymax`."""

import logging
import re
from pathlib import Path

from raydet.data.collector import Collector, box_between
from raydet.data.dataset import Predictions
from raydet.data.faults import Faults, listing, number
from raydet.data.names import list_files
from raydet.errors import UserError
from raydet.files import read_text

log = logging.getLogger(__name__)

FILE_NAME = re.compile(r"comp\d.*?_det_[^_]+_(.+)\.txt", re.IGNORECASE)
NUMBERS = ("score", "xmin", "ymin", "xmax", "ymax")


def read_predictions(path: Path) -> Predictions:
    """From one result file, or a folder of them."""
    files = list(list_files(path, {".txt"}, "*").values()) if path.is_dir() else [path]
    classes = {file: match[1] for file in files if (match := FILE_NAME.fullmatch(file.name))}
    if not classes:
        raise UserError(
            f"{path}: no VOC results. Name each file comp4_det_test_CLASS.txt, or give a CSV file."
        )
    if others := [file.name for file in files if file not in classes]:
        log.warning("%s: not read, as not named comp4_det_test_CLASS.txt: %s.", path, listing(others))
    collector = Collector()
    with Faults(path) as faults:
        for file, name in classes.items():
            for line, text in enumerate(map(str.strip, read_text(file).splitlines()), 1):
                if not text or text.startswith("#"):
                    continue
                try:
                    image, *cells = text.rsplit(maxsplit=len(NUMBERS))  # the image's name may hold spaces
                    if len(cells) != len(NUMBERS):
                        raise ValueError(
                            f"too few values. Write image {' '.join(NUMBERS)}, with spaces between."
                        )
                    score, *sides = map(number, cells, NUMBERS)
                    collector.add(collector.image(image), name, box_between(*sides), score)
                except ValueError as error:
                    faults.add(file, line, error)
    return collector.predictions(path)
