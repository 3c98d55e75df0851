"""What a line of YOLO's labels and one of its results share: a class number, and fractions of the image."""

from collections.abc import Mapping, Sequence

import numpy as np

from raydet.data.faults import number
from raydet.data.io.reading import polygon_box

MOST = 2  # of the image's size: a box may stick out, but pixels are far beyond this


def named_box(
    cells: Sequence[str], names: Mapping[int, str] | None, size: tuple[int, int]
) -> tuple[str, Sequence[float]]:
    """From `class cx cy w h`, or the class and a polygon. Without `names`, the number is the name."""
    label, *values = (number(cell, f"value {i}") for i, cell in enumerate(cells, 1))
    if not label.is_integer() or label < 0 or (names is not None and int(label) not in names):
        known = f" among the {len(names)} names" if names is not None else " a class number"
        raise ValueError(f"class {cells[0]} is not{known}. Correct the line, or the list of names.")
    if abs(largest := max(values, key=abs)) > MOST:
        raise ValueError(f"{largest:g} is not a fraction of the image. Divide by its width and height.")
    points = np.reshape(values, (-1, 2)) * size
    box = [*points.ravel().tolist(), 0] if len(points) == 2 else polygon_box(points)
    return str(int(label)) if names is None else names[int(label)], box
