"""How the values of 16-bit and float images become 256 levels.

`None` takes 8-bit images only. A `(low, high)` window takes deep images only, and gives one temperature one
level in every image. `"image"` stretches each deep image over its own range, and takes 8-bit ones too.
"""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from numpy.typing import NDArray

Span = tuple[float, float]
Levels = Span | Literal["image"] | None

OUTLIERS = 1e-4  # at each end: dead pixels, but not a small hot object
LEAST_LEVELS = 48  # a shared window must leave the median image this many


def span_of(values: NDArray[np.float32]) -> Span:
    """An image's range, without dead pixels and missing values."""
    finite = values[np.isfinite(values)]
    if not finite.size:
        return 0, 0
    low, high = np.quantile(finite, [OUTLIERS, 1 - OUTLIERS], method="nearest").tolist()
    return (low, high) if low < high else (float(finite.min()), float(finite.max()))


def choose_levels(spans: Sequence[Span | None]) -> Levels:
    """From each training image's span, or None for an 8-bit one."""
    if not any(spans):
        return None
    if not all(spans):
        return "image"
    lows, highs = np.array(spans).T
    window = float(lows.min()), float(highs.max())
    # An uncalibrated sensor drifts by more than a scene spans, and one window would flatten every scene.
    return window if holds(window, spans) else "image"


def holds(levels: Levels, spans: Sequence[Span | None]) -> bool:
    """Whether these are deep images that `levels` neither clips nor flattens."""
    if levels == "image":
        return any(spans)
    if levels is None or not all(spans):
        return False
    (low, high), (lows, highs) = levels, np.array(spans).T
    inside = low <= lows.min() and highs.max() <= high
    return bool(inside and 255 * np.median(highs - lows) > LEAST_LEVELS * (high - low))


def misfit(span: Span | None, levels: Levels) -> str | None:
    """Why an image cannot be shown to a model: it would answer, but not for what is in the image."""
    if levels is None and span:
        return "has 16-bit or float values, but the model is for 8-bit images. Export it as those were"
    if isinstance(levels, tuple):
        wanted = "the model is for 16-bit or float values from {:g} to {:g}".format(*levels)
        if span is None:
            return f"has 8-bit values, but {wanted}. Use the original"
        if span[1] < levels[0] or span[0] > levels[1]:
            return f"has values from {span[0]:g} to {span[1]:g}, but {wanted}. Use the same unit"
    return None


def to_bytes(values: NDArray[np.float32], window: Span) -> NDArray[np.uint8]:
    low, high = window
    scaled = (values.clip(low, high) - low) / ((high - low) or 1) * 255
    return np.nan_to_num(scaled, copy=False).round().astype(np.uint8)
