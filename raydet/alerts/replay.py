"""How a watch did on finished sequences whose fires began at known times."""

import re
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import pairwise
from pathlib import PurePosixPath

from raydet.errors import UserError

DAY = 86_400
FROM_START = re.compile(r"(1\d{9})_([+-]\d+)")  # the Fire Ignition Library's names: a time, and its offset


@dataclass(frozen=True)
class Judged:
    frame: str
    time: float
    flagged: bool
    alerts: int


@dataclass(frozen=True)
class Stretch:
    """Some of a sequence's frames."""

    frames: int
    flagged: int  # by a box over its threshold, with no regard to other frames
    alerts: int
    days: float

    @classmethod
    def of(cls, frames: Sequence[Judged], seconds: float) -> "Stretch":
        flagged, alerts = sum(one.flagged for one in frames), sum(one.alerts for one in frames)
        return cls(len(frames), flagged, alerts, seconds / DAY)


@dataclass(frozen=True)
class Replayed:
    """One camera's sequence. Without a known start it has only `whole`."""

    whole: Stretch
    before: Stretch | None = None  # the start, so every alert here is false
    after: Stretch | None = None
    delay: float | None = None  # seconds from the start to the first alert, if one came
    first_flag: float | None = None  # the same, to the first flagged frame


def score(
    camera: str, frames: Sequence[Judged], start: float | datetime | str | None, silent: float
) -> Replayed:
    """`start` is a time, a frame's name, seconds from the first frame, or `never`."""

    # A gap is no time on watch, unless it is the camera's usual pace.
    longest = max(silent, 3 * statistics.median(_gaps(frames) or [0]))

    def watched(part: Sequence[Judged]) -> float:
        return sum(gap for gap in _gaps(part) if 0 < gap <= longest)

    whole = Stretch.of(frames, watched(frames))
    if (found := _start(camera, frames, start)) is None:
        return Replayed(whole)
    index, time = found
    before, after = frames[:index], frames[index:]
    return Replayed(
        whole,
        Stretch.of(before, watched(frames[: index + 1])),
        Stretch.of(after, watched(after)),
        delay=next((one.time - time for one in after if one.alerts), None),
        first_flag=next((one.time - time for one in after if one.flagged), None),
    )


def _gaps(frames: Sequence[Judged]) -> list[float]:
    return [later.time - one.time for one, later in pairwise(frames)]


def _start(
    camera: str, frames: Sequence[Judged], start: float | datetime | str | None
) -> tuple[int, float] | None:
    """The first frame that may show the fire, and when the fire began."""
    if start == "never":
        return len(frames), 0
    if isinstance(start, str):
        for index, one in enumerate(frames):
            if start in (one.frame, PurePosixPath(one.frame).name):
                return index, one.time
        raise UserError(
            f"cameras.{camera}.start: no frame called {start} was looked at. Give a time or seconds."
        )
    if start is not None:
        time = start.timestamp() if isinstance(start, datetime) else frames[0].time + start
        return next((index for index, one in enumerate(frames) if one.time >= time), len(frames)), time
    names = [FROM_START.fullmatch(PurePosixPath(one.frame).stem) for one in frames]
    offsets = [int(name[2]) for name in names if name]
    if len(offsets) < len(frames):
        return None
    index = sum(offset < 0 for offset in offsets)
    nearest = min(index, len(frames) - 1)
    return index, frames[nearest].time - offsets[nearest]
