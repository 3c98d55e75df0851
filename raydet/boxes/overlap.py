"""Exact overlap of rotated boxes, and the suppression built on it.

In the frame of box A, which is `|x| <= a, |y| <= b`, clamping every point of box B's outline into A gives a
closed path whose area is the intersection. That area is a sum of one integral per edge, so it needs no list
of crossing points, and edges that touch or coincide are no special case.

`set_frame`, `pair_intersection` and `pair_iou` are for other Numba loops to call.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import njit
from numba.extending import register_jitable

from raydet.boxes.geometry import Floats, Ints

# Without `_nrt`, as counting references to the arrays would cost ten times a pair that does not overlap.
inlined = register_jitable(forceinline=True, _nrt=False, error_model="numpy", no_cfunc_wrapper=True)


def kernel(loop: Callable[..., Any], **options: Any) -> Any:
    """Compile a loop on its first call, and keep the result on disk if there is anywhere to write.

    Give it its arrays: allocating them inside doubles the time to compile.
    """
    options = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, **options}
    try:
        return njit(loop, cache=True, **options)
    except RuntimeError:
        return njit(loop, **options)


def frames(boxes: Floats) -> Floats:
    """(N, 8) rows of centre, half sides, cosine, sine, and the upright hull's half sides."""
    rows = np.empty((len(boxes), 8))
    _fill_frames(np.require(boxes, np.float64, ["C", "W"]), rows)
    return rows


@kernel
def _fill_frames(boxes: Floats, rows: Floats) -> None:
    for i in range(len(boxes)):
        set_frame(rows, i, boxes[i, 0], boxes[i, 1], boxes[i, 2], boxes[i, 3], boxes[i, 4])


@inlined
def set_frame(rows: Floats, i: int, cx: float, cy: float, w: float, h: float, angle: float) -> None:
    a, b, cos, sin = w / 2, h / 2, np.cos(angle), np.sin(angle)
    rows[i, 0], rows[i, 1], rows[i, 2], rows[i, 3], rows[i, 4], rows[i, 5] = cx, cy, a, b, cos, sin
    rows[i, 6], rows[i, 7] = a * abs(cos) + b * abs(sin), a * abs(sin) + b * abs(cos)


@inlined
def _edge_integral(x0: float, y0: float, x1: float, y1: float, a: float, b: float) -> float:
    """The integral of clamp(y, -b, b) dx along the part of an edge that has |x| <= a."""
    start, end = min(max(x0, -a), a), min(max(x1, -a), a)
    if start == end:
        return 0.0
    slope = (y1 - y0) / (x1 - x0)
    y_start, y_end = y0 + slope * (start - x0), y0 + slope * (end - x0)
    first, last = min(max(y_start, -b), b), min(max(y_end, -b), b)
    if first == last:
        return first * (end - start)
    inside = (last - first) * (last + first) / 2
    outside = last * (y_end - last) + first * (first - y_start)
    return (inside + outside) / (y_end - y_start) * (end - start)


@inlined
def _clamped_area(p: Floats, i: int, q: Floats, j: int) -> float:
    a, b, cos, sin = p[i, 2], p[i, 3], p[i, 4], p[i, 5]
    dx, dy = q[j, 0] - p[i, 0], q[j, 1] - p[i, 1]
    x, y = dx * cos + dy * sin, dy * cos - dx * sin
    turn_cos, turn_sin = q[j, 4] * cos + q[j, 5] * sin, q[j, 5] * cos - q[j, 4] * sin
    ux, uy, vx, vy = q[j, 2] * turn_cos, q[j, 2] * turn_sin, -q[j, 3] * turn_sin, q[j, 3] * turn_cos
    x0, y0, x1, y1 = x - ux - vx, y - uy - vy, x + ux - vx, y + uy - vy
    x2, y2, x3, y3 = x + ux + vx, y + uy + vy, x - ux + vx, y - uy + vy
    area = abs(
        _edge_integral(x0, y0, x1, y1, a, b)
        + _edge_integral(x1, y1, x2, y2, a, b)
        + _edge_integral(x2, y2, x3, y3, a, b)
        + _edge_integral(x3, y3, x0, y0, a, b)
    )
    if area <= 1e-12 * a * b:  # the integrals of a box that lies outside cancel only up to rounding
        return 0.0
    return min(area, 4 * a * b, 4 * q[j, 2] * q[j, 3])


@inlined
def pair_intersection(p: Floats, i: int, q: Floats, j: int, least: float) -> float:
    """The area shared by rows `i` and `j` of two `frames` arrays. It may be 0 if it is under `least`."""
    across = p[i, 6] + q[j, 6] - abs(q[j, 0] - p[i, 0])
    down = p[i, 7] + q[j, 7] - abs(q[j, 1] - p[i, 1])
    if min(across, down) <= 0:  # one branch, which is easy to predict
        return 0.0
    hulls = min(across, 2 * p[i, 6], 2 * q[j, 6]) * min(down, 2 * p[i, 7], 2 * q[j, 7])
    most = min(hulls, 4 * p[i, 2] * p[i, 3], 4 * q[j, 2] * q[j, 3])
    if abs(p[i, 4] * p[i, 5]) + abs(q[j, 4] * q[j, 5]) < 1e-15:  # both are upright
        return most
    return _clamped_area(p, i, q, j) if most * (1 + 1e-9) >= least else 0.0


@inlined
def pair_iou(p: Floats, i: int, q: Floats, j: int, least: float) -> float:
    """The IoU of rows `i` and `j` of two `frames` arrays; 0 if either has no area.

    It may be 0 if it is under `least`, which saves working out most of them.
    """
    areas = 4 * (p[i, 2] * p[i, 3] + q[j, 2] * q[j, 3])
    shared = pair_intersection(p, i, q, j, areas * (least / (1 + least)))
    return shared / (areas - shared) if shared > 0 else 0.0


@kernel
def _all_pairs(p: Floats, q: Floats, over_union: bool, result: Floats) -> Floats:
    for i in range(len(p)):
        for j in range(len(q)):
            result[i, j] = pair_iou(p, i, q, j, 0.0) if over_union else pair_intersection(p, i, q, j, 0.0)
    return result


def intersection(first: Floats, second: Floats) -> Floats:
    """(N, M) areas shared by (N, 5) and (M, 5) boxes."""
    return _all_pairs(frames(first), frames(second), False, np.empty((len(first), len(second))))


def iou(first: Floats, second: Floats) -> Floats:
    """(N, M) intersections over unions of (N, 5) and (M, 5) boxes."""
    return _all_pairs(frames(first), frames(second), True, np.empty((len(first), len(second))))


@kernel
def _survivors(rows: Floats, labels: Ints, threshold: float, kept: Ints) -> int:
    """Fill `kept` from its start, and say how far."""
    count = 0
    for i in range(len(rows)):
        if count == len(kept):
            break
        for k in range(count):
            if labels[kept[k]] == labels[i] and pair_iou(rows, kept[k], rows, i, threshold) > threshold:
                break
        else:
            kept[count] = i
            count += 1
    return count


def nms(
    boxes: Floats, scores: Floats, threshold: float, labels: Ints | None = None, limit: int | None = None
) -> Ints:
    """Indices, best first, of at most `limit` boxes that no better kept box overlaps above `threshold`.

    Boxes with different `labels` never suppress each other. Of equal scores, the earlier box is the better.
    """
    order = np.argsort(-scores, kind="stable")
    if threshold >= 1:
        return order[:limit]
    labels = np.zeros_like(order) if labels is None else labels[order].astype(np.int64)
    kept = np.empty_like(order[:limit])
    return order[kept[: _survivors(frames(boxes[order]), labels, float(threshold), kept)]]
