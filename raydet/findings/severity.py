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
from raydet.findings.temperatures import Thermogram
from raydet.safe_yaml import read_yaml

NORMAL = "normal"
REFERENCES = {"similar": "similar part in the picture", "air": "air temperature"}
HOT = 60  # Celsius: 40 over mild air. Parts that are all this hot may all be faulty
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
    cells = [thermogram.inside(box) for box in found.boxes]
    highest = np.array([np.nanmax(one) if np.isfinite(one).any() else np.nan for one in cells]).round(2)
    areas, shared = found.boxes[:, 2] * found.boxes[:, 3], intersection(found.boxes, found.boxes)
    one_spot = (shared > 0) & np.equal.outer(highest, highest)
    same_part = one_spot | (shared >= SAME_PART * np.minimum.outer(areas, areas))
    similar = np.equal.outer(found.labels, found.labels) & ~same_part & np.isfinite(highest)
    readings = []
    for values, t_max, others in zip(cells, highest.tolist(), similar, strict=True):
        if np.isnan(t_max):
            readings.append(Reading(note="the sensor has no value inside this box"))
            continue
        # Of two other phases, the cooler: the warmer may have the same fault.
        like = statistics.median_low(highest[others].tolist()) if others.any() else None
        reading = Reading(t_max, round(float(np.nanmean(values)), 2), note=thermogram.note)
        doubts = {
            "it is at the top of the camera's range, so it may be hotter": t_max >= thermogram.limit - 0.01,
            "the sensor has no value for much of this box": np.isnan(values).mean() > 0.25,
        }
        readings.append(
            _graded(reading, {"air": air, "similar": like}, table, [text for text in doubts if doubts[text]])
        )
    return readings


def _graded(
    reading: Reading, references: dict[str, float | None], table: Severities, doubts: list[str]
) -> Reading:
    """A part with `doubts` may be faulty, but is never normal."""
    assert reading.t_max is not None
    excesses = {key: round(reading.t_max - base, 2) for key, base in references.items() if base is not None}
    values = {**excesses, "t_max": reading.t_max}
    ranks = {key: _rank(table, key, value) for key, value in values.items() if _uses(table, key)}
    reference = max(excesses, key=lambda key: ranks.get(key, -1), default=None)
    worst = max(ranks.values(), default=0)
    if not worst and not ranks.keys() & excesses.keys() and any(one.t_max is None for one in table):
        lacking = " or ".join(words for key, words in REFERENCES.items() if _uses(table, key))
        doubts = [*doubts, f"there is no {lacking} to judge it by"]
    elif not worst and ranks.keys() == {"similar"} and reading.t_max > HOT:
        doubts = [*doubts, "it is hot, and so are the parts like it: judge it by the air temperature"]
    rank = worst or (None if doubts else 0)
    return replace(
        reading,
        delta_t=excesses[reference] if reference else None,
        reference=reference,
        severity=None if rank is None else table[rank - 1].name if rank else NORMAL,
        rank=rank,
        note="; ".join(filter(None, [reading.note, *doubts])),
    )


def _uses(table: Severities, key: str) -> bool:
    return any(getattr(one, key) is not None for one in table)


def _rank(table: Severities, key: str, value: float) -> int:
    figures = enumerate((getattr(one, key) for one in table), 1)
    return max((rank for rank, least in figures if least is not None and round(value, 1) >= least), default=0)
