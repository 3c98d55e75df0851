"""Boxes on an image, for people to look at."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from raydet.boxes import Detections, Floats, corners, to_xyxy
from raydet.data.pixels.images import Pixels
from raydet.data.pixels.sheet import class_colour

MIN_SIDE = 960  # smaller images are enlarged, so that captions do not bury the objects
LINES = 45  # of text would fill the longer side, so a caption is legible when the picture is shrunk to fit
MOST_CAPTIONS = 300


def draw(image: Pixels, found: Detections, classes: Sequence[str]) -> Image.Image:
    """The image with each box outlined in its class's colour, and captioned with class and score.

    A caption lies beside or inside its box, clear of other boxes and captions. Where there is no such place,
    it is only the score, or is left out.
    """
    zoom = -(-MIN_SIDE // max(image.shape[:2]))
    canvas = Image.fromarray(image).resize((image.shape[1] * zoom, image.shape[0] * zoom))
    pen, line = ImageDraw.Draw(canvas), max(2, max(canvas.size) // 500)
    found = found[found.scores.argsort()]  # the best box ends on top
    marks = list(zip(corners(found.boxes) * zoom, found.labels, found.scores, strict=True))
    for outline, label, _ in marks:
        pen.line([*map(tuple, outline), tuple(outline[0])], class_colour(label), line, joint="curve")

    size = max(canvas.size) // LINES
    font, height = ImageFont.load_default(size), round(1.25 * size)
    hulls, captions = to_xyxy(found.boxes) * zoom, list[Floats]()
    for row in reversed(range(len(found))[-MOST_CAPTIONS:]):
        label, score = found.labels[row], f"{found.scores[row]:.2f}"
        others = np.vstack([np.delete(hulls, row, axis=0), *captions])
        for caption in f"{classes[label]} {score}", score:
            extent = font.getlength(caption) + line, height
            if (place := _free_place(hulls[row], extent, others, canvas.size)) is not None:
                colour, edge = class_colour(label), max(size // 10, 1)
                pen.text(tuple(place[:2]), caption, colour, font, stroke_width=edge, stroke_fill="black")
                captions.append(place)
                break
    return canvas


def _free_place(
    hull: Floats, extent: tuple[float, float], others: Floats, canvas: tuple[int, int]
) -> Floats | None:
    """Left, top, right and bottom of a caption above, below, beside or inside `hull`."""
    (left, top, right, bottom), (width, height) = hull, extent
    starts = [(x, y) for y in (top - height, bottom) for x in (left, right - width)]
    starts += [(right + 4, top), (left - width - 4, top), *[(left, top)] * bool(right - left > width)]
    # A box that holds this one, as an insulator holds its defect, is no neighbour.
    others = others[~((others[:, :2] <= hull[:2]) & (others[:, 2:] >= hull[2:])).all(axis=1)]
    for start in np.clip(starts, 0, np.subtract(canvas, extent).clip(0)):
        if not ((start < others[:, 2:]) & (start + extent > others[:, :2])).all(axis=1).any():
            return np.concatenate([start, start + extent])
    return None
