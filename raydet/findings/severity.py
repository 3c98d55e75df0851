"""From a picture's boxes to their temperatures, excesses and severities."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Annotated, Self

import numpy as np
from pydantic import Field, TypeAdapter, ValidationError, model_validator

from raydet.boxes import Detections, intersection
from raydet.config import Section
from raydet.errors import UserError, describe
from raydet.findings.temperatures import NoTemperatureError, Thermogram
from raydet.safe_yaml import read_yaml

NORMAL = "normal"
SAME_PART = 0.5  # of the smaller box, from which two boxes show one part


class Severity(Section):
    name: Annotated[str, Field(min_length=1)]
    similar: float | None = None
    air: float | None = None
    t_max: float | None = None

    @model_validator(mode="after")
    def _can_be_reached(self) -> Self:
        if self.similar is None and self.air is None and self.t_max is None:
            raise ValueError("give at least one of similar, air and t_max")
        return self


Severities = Sequence[Severity]  # from mild to worst


@dataclass(frozen=True)
class Reading:
    """One box's. What cannot be known is None, and `note` says why."""

    t_max: float | None = None
    t_mean: float | None = None
    delta_t: float | None = None
    reference: str | None = None  # what `delta_t` is the excess over: similar or air
    severity: str | None = None
    rank: int | None = None  # 0 is normal, and the table's last is the highest
    note: str = ""


def read_severities(path: Path | str | None = None) -> Severities:
    """A user's table, or else the shipped one."""
    if path is None:
        return _shipped()
    try:
        table = TypeAdapter(Annotated[list[Severity], Field(min_length=1)]).validate_python(
            read_yaml(Path(path))
        )
    except ValidationError as error:
        raise UserError(
            f"{path}: correct this table (see `raydet docs findings`):\n{describe(error)}"
        ) from None
    for key in ("similar", "air", "t_max"):
        figures = [figure for one in table if (figure := getattr(one, key)) is not None]
        if figures != sorted(figures):
            raise UserError(
                f"{path}: its `{key}` figures do not rise. List the severities from mild to worst."
            )
    return table


@cache
def _shipped() -> Severities:
    return read_severities(Path(__file__).with_name("severities.yaml"))


def judge(
    thermogram: Thermogram, found: Detections, table: Severities, air: float | None = None
) -> list[Reading]:
    """Measure each box, and compare it with the others of its class, and with the `air` if that is given."""
    readings = [_measure(thermogram, box) for box in found.boxes]
    areas = found.boxes[:, 2] * found.boxes[:, 3]
    apart = intersection(found.boxes, found.boxes) < SAME_PART * np.minimum.outer(areas, areas)
    judged = []
    for index, reading in enumerate(readings):
        others = (
            readings[other].t_max
            for other in np.flatnonzero(apart[index] & (found.labels == found.labels[index]))
        )
        similar = [one for one in others if one is not None]
        # Of two other phases, the cooler: the warmer may have the same fault.
        references = {"air": air, "similar": statistics.median_low(similar) if similar else None}
        judged.append(_graded(reading, references, table, thermogram.limit))
    return judged


def _measure(thermogram: Thermogram, box: np.ndarray) -> Reading:
    try:
        t_max, t_mean = thermogram.inside(box)
    except NoTemperatureError as cause:
        return Reading(note=str(cause))
    return Reading(round(t_max, 2), round(t_mean, 2), note=thermogram.note)


def _graded(
    reading: Reading, references: dict[str, float | None], table: Severities, limit: float
) -> Reading:
    if reading.t_max is None:
        return reading

    def rank(key: str, value: float) -> int:
        figures = enumerate((getattr(one, key) for one in table), 1)
        return max(
            (rank for rank, least in figures if least is not None and round(value, 1) >= least), default=0
        )

    excesses = {key: round(reading.t_max - base, 2) for key, base in references.items() if base is not None}
    values = {**excesses, "t_max": reading.t_max}
    ranks = {
        key: rank(key, value)
        for key, value in values.items()
        if any(getattr(one, key) is not None for one in table)
    }
    reference = max(excesses, key=lambda key: ranks.get(key, -1), default=None)
    worst, notes = max(ranks.values(), default=None), [reading.note]
    if not worst and not ranks.keys() & excesses.keys() and any(one.t_max is None for one in table):
        worst = None
        notes.append("there is no similar part in the picture, and no air temperature, to judge it by")
    if reading.t_max >= limit - 0.01:
        worst = worst or None  # its true temperature is unknown, so it is never normal
        notes.append("it is at the top of the camera's range, so it may be hotter")
    return replace(
        reading,
        delta_t=excesses[reference] if reference else None,
        reference=reference,
        severity=None if worst is None else table[worst - 1].name if worst else NORMAL,
        rank=worst,
        note="; ".join(filter(None, notes)),
    )
