"""`raydet findings`: saved boxes with their temperatures, worst first."""

import math
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from rich.console import Console
from rich.progress import track

from raydet.boxes import Detections
from raydet.data.io.formats.csv import BoxRow, read_rows
from raydet.data.io.table import as_text, write_table
from raydet.data.io.tree import walk
from raydet.data.names import IMAGE_SUFFIXES, FileIndex, stem
from raydet.data.pixels.images import read_image
from raydet.errors import UserError
from raydet.files import protect
from raydet.findings.photo import time_and_place
from raydet.findings.severity import Reading, Severities, judge, read_severities
from raydet.findings.temperatures import (
    ZERO,
    NoTemperatureError,
    Thermogram,
    parse_units,
    read_thermogram,
    under,
)

COLUMNS = ("t_max", "t_mean", "delta_t", "severity", "time", "latitude", "longitude", "reference", "note")


@dataclass(frozen=True)
class Finding:
    row: BoxRow
    file: Path | None
    reading: Reading
    time: str | None = None
    latitude: float | None = None
    longitude: float | None = None


@dataclass(frozen=True)
class Conditions:
    emissivity: float | None = None  # None keeps each file's own
    air: float | None = None  # Celsius
    units: str | None = None  # of float and 16-bit files

    def __post_init__(self) -> None:
        if self.emissivity is not None and not 0 < self.emissivity <= 1:
            raise UserError(f"An emissivity is above 0 and at most 1, not {self.emissivity:g}.")
        if self.air is not None and not ZERO < self.air < 100:
            raise UserError(f"{self.air:g} is no air temperature in Celsius.")
        if self.units:
            parse_units(self.units)


def write_findings(
    boxes: Path | str,
    images: Path | str,
    out: Path | str,
    report: Path | str | None = None,
    emissivity: float | None = None,
    air: float | None = None,
    units: str | None = None,
    severities: Path | str | None = None,
) -> list[Finding]:
    """Measure each box of a CSV file in its image, and write the findings to the CSV file `out`, worst first.

    `report` is an HTML page to write too. `air` is in Celsius. `units` are those of float and 16-bit files.
    `severities` is a YAML table in place of the shipped one.
    """
    conditions, table = Conditions(emissivity, air, units), read_severities(severities)
    if not Path(images).is_dir():
        raise UserError(f"{images}: no such folder. Give the one that holds the images.")
    files = walk(Path(images), Path(images), for_labels=False)
    files = {name: file for name, file in files.items() if file.suffix.lower() in IMAGE_SUFFIXES}
    for output in filter(None, (out, report)):
        protect([Path(boxes), *files.values(), *([Path(severities)] if severities else [])], Path(output))
    if report and Path(report).resolve() == Path(out).resolve():
        raise UserError(f"{out}: named for both the table and the page. Give each its own file.")
    columns, rows = read_rows(Path(boxes))
    by_image = defaultdict(list)
    for row in rows:
        by_image[row.image].append(row)

    exports = {stem(name): file for name, file in files.items() if file.suffix.lower() in (".tif", ".tiff")}
    index, console, found = FileIndex(files), Console(stderr=True), []
    for name, own in track(by_image.items(), "Measuring", console=console, disable=not console.is_terminal):
        matches = index.matches(name)
        if len(matches) == 1:
            found += _in_image(files[matches[0]], exports.get(stem(matches[0])), own, table, conditions)
        else:
            cause = "several images have this name" if matches else "the image is not in the folder"
            found += [Finding(row, None, Reading(note=cause)) for row in own]
    if found and not any(one.file for one in found):
        raise UserError(
            f"{images}: cannot tell which is {rows[0].image}, or any other image of {boxes}. Check --images."
        )
    found.sort(key=_urgency, reverse=True)
    own_columns = [name for name in columns if name and name not in COLUMNS]
    write_table(
        Path(out), [*map(as_text, own_columns), *COLUMNS], (_cells(one, own_columns) for one in found)
    )
    if report:
        from raydet.findings.page import write_page

        write_page(Path(report), found, table, conditions)
    return found


def _in_image(
    file: Path, export: Path | None, rows: Sequence[BoxRow], table: Severities, conditions: Conditions
) -> list[Finding]:
    classes, content = [unicodedata.normalize("NFKC", row.name).casefold() for row in rows], b""
    found = Detections.of([row.box for row in rows], list(map(classes.index, classes)))
    try:
        content = file.read_bytes()
        thermogram = _thermogram(content, export if export != file else None, conditions)
        _check_same_picture(rows[0], file, thermogram.size)
        readings = judge(thermogram, found, table, conditions.air)
    except (NoTemperatureError, OSError, UserError) as cause:
        readings = [Reading(note=str(cause).replace("the image: ", "the file: "))] * len(rows)
    taken = time_and_place(content)
    return [Finding(row, file, reading, *taken) for row, reading in zip(rows, readings, strict=True)]


def _thermogram(content: bytes, export: Path | None, conditions: Conditions) -> Thermogram:
    """The file's own temperatures, or else those of the TIFF beside it."""
    try:
        return read_thermogram(content, conditions.units, conditions.emissivity)
    except NoTemperatureError:
        if not export:
            raise
    return under(
        read_image(content), read_thermogram(export.read_bytes(), conditions.units, conditions.emissivity)
    )


def _check_same_picture(row: BoxRow, file: Path, size: tuple[int, int]) -> None:
    """Boxes from a picture of another size would be measured in the wrong places."""
    stated = row.cells.get("width"), row.cells.get("height")
    if all(stated) and stated != size:
        raise NoTemperatureError("its boxes are from a picture of another size than {} by {}".format(*size))
    if (
        not all(stated)
        and row.image != stem(row.image)
        and not row.image.lower().endswith(file.suffix.lower())
    ):
        raise NoTemperatureError("its boxes are from a file of another kind: put that beside this one")


def _urgency(finding: Finding) -> tuple[float, ...]:
    """What could not be judged comes after the faults, and before what is normal."""
    one = finding.reading
    return 0.5 if one.rank is None else one.rank, *(
        -math.inf if value is None else value for value in (one.delta_t, one.t_max)
    )


def _cells(finding: Finding, columns: Sequence[str]) -> list[object]:
    one = finding.reading
    own = [finding.row.cells.get(name, "") for name in columns]
    added = [
        one.t_max,
        one.t_mean,
        one.delta_t,
        one.severity,
        finding.time,
        finding.latitude,
        finding.longitude,
    ]
    return [
        as_text(cell) if isinstance(cell, str) else cell for cell in [*own, *added, one.reference, one.note]
    ]
