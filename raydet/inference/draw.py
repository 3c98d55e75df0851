"""Boxes on an image, for people to look at."""

from collections.abc import Sequence

from PIL import Image, ImageDraw, ImageFont

from raydet.boxes import Detections, corners
from raydet.data.pixels.images import Pixels
from raydet.data.pixels.sheet import class_colour

MIN_SIDE = 960  # smaller images are enlarged, so that captions do not bury the objects


def draw(image: Pixels, found: Detections, classes: Sequence[str]) -> Image.Image:
    """The image with each box outlined in its class's colour, and captioned with class and score."""
    zoom = -(-MIN_SIDE // max(image.shape[:2]))
    canvas = Image.fromarray(image).resize((image.shape[1] * zoom, image.shape[0] * zoom))
    pen, line = ImageDraw.Draw(canvas), max(2, max(canvas.size) // 700)
    font = ImageFont.load_default(8 * line)
    found = found[found.scores.argsort()]  # the best box ends on top
    for outline, label, score in zip(corners(found.boxes) * zoom, found.labels, found.scores, strict=True):
        colour = class_colour(label)
        pen.line([*map(tuple, outline), tuple(outline[0])], fill=colour, width=line, joint="curve")
        caption = f"{classes[label]} {score:.2f}"
        left, top = outline[(outline @ [0.01, 1]).argmin()]  # the top corner; of two, the left
        place = max(min(left, canvas.width - font.getlength(caption)), 0), max(top - 10 * line, 0)
        pen.text(place, caption, fill=colour, font=font, stroke_width=line // 2, stroke_fill="black")
    return canvas
