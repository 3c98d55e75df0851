"""A member's answer on a generated image, kept to notice when a library upgrade changes its answers."""

import numpy as np

from raydet.boxes import Detections, iou
from raydet.bundle.manifest import ProbeBox
from raydet.data.pixels.images import Pixels
from raydet.inference.member import Member

KEPT = 8


def probe_image() -> Pixels:
    """Part of the bundle format: whole numbers only, so that it is the same on every machine."""
    y, x, channel = np.indices((160, 192, 3))
    bars = (abs(x - 2 * y + 40) < 14) | (abs(3 * x + y - 400) < 22)
    return ((x * x + 3 * y * y + x * y) // 97 % 96 + 20 * channel + 110 * (bars & (y // 40 % 2 == 1))).astype(
        np.uint8
    )


def record(member: Member) -> list[ProbeBox]:
    found = member.candidates([probe_image()])[0]
    best = np.argsort(-found.scores, kind="stable")[:KEPT]
    return [ProbeBox(box=found.boxes[i].tolist(), label=found.labels[i], score=found.scores[i]) for i in best]


def agrees(member: Member, rows: list[ProbeBox], half: bool = False) -> bool:
    """Whether the recorded boxes come again. Rounding on another processor may tip a few proposals over."""
    found = member.candidates([probe_image()])[0]
    return sum(_among(row, found, half) for row in rows) >= 0.75 * len(rows)


def _among(row: ProbeBox, found: Detections, half: bool) -> bool:
    slack, overlap = (0.05, 0.8) if half else (1e-7, 0.98)
    alike = found[(found.labels == row.label) & np.isclose(found.scores, row.score, rtol=0.01, atol=slack)]
    return bool((iou(np.array([row.box]), alike.boxes) > overlap).any())
