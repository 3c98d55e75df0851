"""Conversions between box forms.

A box is `cx, cy, w, h, angle` in continuous pixels: the top-left pixel spans 0 to 1, and y points down. Its
corners are `(cx + dx cos t - dy sin t, cy + dx sin t + dy cos t)` for `dx = +-w/2, dy = +-h/2`. The `w` side
runs along `(cos t, sin t)`, which a growing angle turns from right towards down: clockwise on screen.

`(w, h, t)`, `(h, w, t + pi/2)` and `(w, h, t + pi)` are one box. Its canonical form has `w >= h` and an angle
in `[-pi/2, pi/2)`, or in `[-pi/4, pi/4)` for a square. A tall upright box has the angle `-pi/2`;
files and HTTP answers hold it `as_written`.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]

# Wide enough for a right angle written with three decimals of a radian.
UPRIGHT_TOLERANCE = 1e-3


def canonical(boxes: ArrayLike) -> Floats:
    """(N, 5) boxes with any side order and angle, in canonical form."""
    cx, cy, w, h, angle = np.asarray(boxes, dtype=np.float64).reshape(-1, 5).T
    angle = np.where(w < h, angle + np.pi / 2, angle)
    period = np.where(w == h, np.pi / 2, np.pi)
    angle = angle - period * np.floor(angle / period + 0.5)
    angle = np.where(np.abs(angle) >= period / 2, -period / 2, angle)  # rounding can land on either end
    return np.stack([cx, cy, np.maximum(w, h), np.minimum(w, h), angle], axis=1)


def as_written(boxes: Floats) -> Floats:
    """(N, 5) canonical boxes, but that an upright one has the angle 0, with `w` across and `h` down."""
    cx, cy, w, h, angle = boxes.T
    level, tall = np.abs(np.sin(angle)) < 1e-9, np.abs(np.cos(angle)) < 1e-9
    return np.stack(
        [cx, cy, np.where(tall, h, w), np.where(tall, w, h), np.where(level | tall, 0, angle)], axis=1
    )


def corners(boxes: Floats) -> Floats:
    """(N, 4, 2) corners, clockwise on screen."""
    cos, sin = np.cos(boxes[:, 4:]), np.sin(boxes[:, 4:])
    dx = boxes[:, 2:3] * [-0.5, 0.5, 0.5, -0.5]
    dy = boxes[:, 3:4] * [-0.5, -0.5, 0.5, 0.5]
    return np.stack([dx * cos - dy * sin, dx * sin + dy * cos], axis=2) + boxes[:, None, :2]


def from_xyxy(xyxy: ArrayLike) -> Floats:
    """Boxes from (N, 4) pairs of opposite corners, in either order."""
    x1, y1, x2, y2 = np.asarray(xyxy, dtype=np.float64).reshape(-1, 4).T
    return canonical(np.stack([(x1 + x2) / 2, (y1 + y2) / 2, abs(x2 - x1), abs(y2 - y1), 0 * x1], axis=1))


def to_xyxy(boxes: Floats) -> Floats:
    """(N, 4) left, top, right and bottom of each box's upright hull."""
    cx, cy, w, h, angle = boxes.T
    cos, sin = abs(np.cos(angle)), abs(np.sin(angle))
    across, down = (w * cos + h * sin) / 2, (w * sin + h * cos) / 2
    return np.stack([cx - across, cy - down, cx + across, cy + down], axis=1)


def from_polygon(points: ArrayLike) -> Floats:
    """The (5,) box of least area around (K, 2) points."""
    return canonical(box_around(np.ravel(points).tolist()))[0]


def box_around(values: Sequence[float]) -> tuple[float, ...]:
    """`from_polygon` of x, y, x, y and so on, in any of its forms. Without arrays it is far quicker."""
    import cv2  # slow to load, and most commands meet no polygon

    xs, ys = values[::2], values[1::2]
    x0, y0 = sum(xs) / len(xs), sum(ys) / len(ys)  # OpenCV works in float32
    points = np.array([(x - x0, y - y0) for x, y in zip(xs, ys, strict=True)], np.float32)
    (x, y), (w, h), degrees = cv2.minAreaRect(points)
    return x0 + x, y0 + y, w, h, math.radians(degrees)


def upright(boxes: Floats) -> Floats:
    """Each box's upright hull."""
    return from_xyxy(to_xyxy(boxes))


def is_upright(boxes: Floats) -> NDArray[np.bool_]:
    return np.abs(np.sin(2 * boxes[:, 4])) < 2 * UPRIGHT_TOLERANCE


def transform(boxes: Floats, matrix: Floats) -> Floats:
    """Boxes moved by a (2, 3) matrix. Exact for any mix of shift, even scaling, rotation and mirroring."""
    linear = matrix[:, :2]
    cos, sin = np.cos(boxes[:, 4]), np.sin(boxes[:, 4])
    along, across = linear @ [cos, sin], linear @ [-sin, cos]
    cx, cy = linear @ boxes[:, :2].T + matrix[:, 2:]
    w, h = boxes[:, 2] * np.hypot(*along), boxes[:, 3] * np.hypot(*across)
    return canonical(np.stack([cx, cy, w, h, np.arctan2(along[1], along[0])], axis=1))
