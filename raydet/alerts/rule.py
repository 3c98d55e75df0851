"""From each frame's boxes to alerts: one for a detection that persists in one place, and later one clear.

The pooling follows Pyronear's engine, on calibrated scores.
"""

from collections.abc import Mapping, Sequence
from typing import Self

import cv2
import numpy as np
from pydantic import BaseModel

from raydet.alerts.settings import Polygon, Rectangle, WatchSettings
from raydet.boxes import Detections, as_written, intersection

FLOOR = 0.05  # a weaker box is no evidence
OVERLAP = 0.1  # of the smaller box, from which two are in one place: a plume grows and drifts
KEEP = 0.5  # of the threshold, that keeps an alert open


class Sighting(BaseModel):
    name: str  # of the class
    score: float
    box: tuple[float, float, float, float, float]  # as `Detections` has it

    @classmethod
    def all_of(cls, found: Detections, classes: Sequence[str]) -> list[Self]:
        rows = zip(found.labels, found.scores.tolist(), as_written(found.boxes).tolist(), strict=True)
        return [cls(name=classes[label], score=score, box=box) for label, score, box in rows]

    def meets(self, other: "Sighting") -> bool:
        if self.name != other.name:
            return False
        smaller = min(one.box[2] * one.box[3] for one in (self, other))
        return bool(intersection(np.array([self.box]), np.array([other.box]))[0, 0] > OVERLAP * smaller)


class Alert(BaseModel):
    id: str = ""  # of its event
    first: Sighting
    last: Sighting
    missed: int = 0  # frames in a row

    def covers(self, sighting: Sighting) -> bool:
        return sighting.meets(self.last) or sighting.meets(self.first)


class Tracker(BaseModel):
    """What one camera has lately shown."""

    recent: list[list[Sighting]] = []  # by frame
    alerts: list[Alert] = []  # those that are open

    def update(
        self, seen: list[Sighting], thresholds: Mapping[str, float], settings: WatchSettings, may_clear: bool
    ) -> tuple[list[Alert], list[Alert]]:
        """Take in a frame's boxes, and return the alerts that it opens and those that it clears.

        A frame that may hide an object, such as a black one, must not have `may_clear`.
        """
        seen = [one for one in seen if one.score >= min(FLOOR, thresholds[one.name])]
        seen.sort(key=lambda one: -one.score)
        self.recent = [*self.recent, seen][-settings.window :]
        for alert in self.alerts:
            still = (one for one in seen if one.score >= KEEP * thresholds[one.name] and alert.covers(one))
            if best := next(still, None):
                alert.last, alert.missed = best, 0
            elif may_clear:
                alert.missed += 1
        opened = []
        for one in seen:
            if one.score < KEEP * thresholds[one.name] or any(alert.covers(one) for alert in self.alerts):
                continue
            scores = [next((other.score for other in frame if one.meets(other)), 0) for frame in self.recent]
            if (
                np.count_nonzero(scores) >= settings.hits
                and sum(scores) >= thresholds[one.name] * settings.window
            ):
                opened.append(Alert(first=one, last=one))
                self.alerts.append(opened[-1])
        cleared = [alert for alert in self.alerts if alert.missed >= settings.clear_after]
        self.alerts = [alert for alert in self.alerts if alert.missed < settings.clear_after]
        return opened, cleared


def unmasked(seen: Sequence[Sighting], masks: Sequence[Rectangle | Polygon]) -> list[Sighting]:
    """The boxes whose centres lie in no mask."""
    outlines = [np.array(_corners(mask), dtype=np.float32) for mask in masks]
    return [
        one for one in seen if all(cv2.pointPolygonTest(area, one.box[:2], False) < 0 for area in outlines)
    ]


def _corners(mask: Rectangle | Polygon) -> Polygon:
    if isinstance(mask, list):
        return mask
    left, top, right, bottom = mask
    return [(left, top), (right, top), (right, bottom), (left, bottom)]
