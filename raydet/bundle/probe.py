"""A member's answer on a generated image, kept to notice when a library upgrade changes its answers."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from raydet.boxes import Detections, iou
from raydet.bundle.manifest import ProbeBox
from raydet.data.pixels.images import Pixels
from raydet.inference.member import Member

KEPT = 8


@dataclass(frozen=True)
class Tolerance:
    overlap: float
    score: float  # as a share of the score
    found: float  # the share of the boxes that must come again: rounding may tip a few proposals over


EXACT, HALF, ROUGH = Tolerance(0.98, 0.01, 0.75), Tolerance(0.8, 0.25, 0.75), Tolerance(0.6, 0.75, 0.5)


def probe_image() -> Pixels:
    """Part of the bundle format: whole numbers only, so that it is the same on every machine."""
    y, x, channel = np.indices((160, 192, 3))
    bars = (abs(x - 2 * y + 40) < 14) | (abs(3 * x + y - 400) < 22)
    return ((x * x + 3 * y * y + x * y) // 97 % 96 + 20 * channel + 110 * (bars & (y // 40 % 2 == 1))).astype(
        np.uint8
    )


def record(member: Member[Any], image: Pixels | None = None, count: int = KEPT) -> list[ProbeBox]:
    """The best boxes on `image`, by default the probe image."""
    found = _answer(member, image)
    best = np.argsort(-found.scores, kind="stable")[:count]
    return [ProbeBox(box=found.boxes[i].tolist(), label=found.labels[i], score=found.scores[i]) for i in best]


def agrees(
    member: Member[Any], rows: list[ProbeBox], tolerance: Tolerance = EXACT, image: Pixels | None = None
) -> bool:
    """Whether the recorded boxes come again."""
    found = _answer(member, image)
    return sum(_among(row, found, tolerance) for row in rows) >= tolerance.found * len(rows)


def _answer(member: Member[Any], image: Pixels | None) -> Detections:
    return member.candidates([probe_image() if image is None else image])[0]


def _among(row: ProbeBox, found: Detections, tolerance: Tolerance) -> bool:
    close = np.isclose(found.scores, row.score, rtol=tolerance.score, atol=1e-7)
    alike = found[(found.labels == row.label) & close]
    return bool((iou(np.array([row.box]), alike.boxes) > tolerance.overlap).any())
