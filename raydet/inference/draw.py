"""Boxes on an image, for people to look at."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from raydet.boxes import Detections, corners
from raydet.data.pixels.images import Pixels
from raydet.data.pixels.sheet import class_colour

MIN_SIDE = 960  # smaller images are enlarged, so that captions do not bury the objects


def draw(image: Pixels, found: Detections, classes: Sequence[str]) -> Image.Image:
    """The image with each box outlined in its class's colour, and captioned with class and score.

    A caption stands above its box, else below it. Where better boxes' captions take both places, it has none.
    """
    zoom = -(-MIN_SIDE // max(image.shape[:2]))
    canvas = Image.fromarray(image).resize((image.shape[1] * zoom, image.shape[0] * zoom))
    pen, line = ImageDraw.Draw(canvas), max(2, max(canvas.size) // 700)
    found = found[found.scores.argsort()]  # the best box ends on top
    marks = list(zip(corners(found.boxes) * zoom, found.labels, found.scores, strict=True))
    for outline, label, _ in marks:
        pen.line([*map(tuple, outline), tuple(outline[0])], class_colour(label), line, joint="curve")

    font, height = ImageFont.load_default(8 * line), 10 * line
    taken = np.zeros((canvas.height, canvas.width), dtype=bool)
    for outline, label, score in reversed(marks):
        caption = f"{classes[label]} {score:.2f}"
        width = int(font.getlength(caption)) + line
        top, bottom = (outline[(outline @ [0.01, way]).argmin()] for way in (1, -1))  # of two, the left
        for place in (top - [0, height], bottom):
            x, y = np.minimum(place, [canvas.width - width, canvas.height - height]).clip(0).astype(int)
            if not (room := taken[y : y + height, x : x + width]).any():
                room[:] = True
                pen.text(
                    (x, y), caption, class_colour(label), font, stroke_width=line // 2, stroke_fill="black"
                )
                break
    return canvas
