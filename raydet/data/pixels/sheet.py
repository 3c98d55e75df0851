"""A contact sheet: a glance shows whether the boxes were read as they were drawn."""

import colorsys
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from raydet.boxes import corners
from raydet.data.dataset import Dataset, Sample
from raydet.data.pixels.images import read_image
from raydet.errors import UserError
from raydet.files import atomic

COLUMNS, MOST = 4, 16
WIDTH, HEIGHT, LINE = 480, 384, 22  # of a cell, and of a line of text


def class_colour(label: int) -> tuple[int, ...]:
    """Hues a golden angle apart stay distinct for any number of classes."""
    return tuple(round(255 * level) for level in colorsys.hsv_to_rgb((0.33 + 0.618 * label) % 1, 0.7, 1))


def write_sheet(path: Path, dataset: Dataset) -> bool:
    """Draw a selection of the images with their boxes. Returns False if none can be read."""
    cells = []
    for sample in _selection(dataset):
        with suppress(UserError):  # the check lists it
            cells.append(_cell(sample))
    if not cells:
        return False
    columns = min(COLUMNS, len(cells))
    key_columns = 2 * columns
    top = LINE * -(-len(dataset.classes) // key_columns) + 8
    sheet = Image.new("RGB", (columns * WIDTH, top + -(-len(cells) // columns) * HEIGHT), "#181818")
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(16)
    for label, name in enumerate(dataset.classes):
        place = 6 + label % key_columns * WIDTH // 2, 4 + label // key_columns * LINE
        pen.text(place, f"{label + 1}  {name[:24]}", fill=class_colour(label), font=font)
    for index, cell in enumerate(cells):
        sheet.paste(cell, (index % columns * WIDTH, top + index // columns * HEIGHT))
    with atomic(path) as scratch:
        sheet.save(scratch, quality=90, subsampling=0)
    return True


def _selection(dataset: Dataset) -> list[Sample]:
    """An image of every class, then images from all over the data set. Up to a quarter are empty ones."""
    samples = [sample for sample in dataset.samples if sample.path]
    shuffled = np.random.default_rng(0).permutation(len(samples)).tolist()
    of_class = {label: row for row, sample in enumerate(samples) for label in sample.objects.labels.tolist()}
    busy = list(dict.fromkeys([*of_class.values(), *(row for row in shuffled if len(samples[row].objects))]))
    empty = [row for row in shuffled if not len(samples[row].objects)][: max(MOST // 4, MOST - len(busy))]
    return [samples[row] for row in [*sorted(busy[: MOST - len(empty)]), *sorted(empty)]]


def _cell(sample: Sample) -> Image.Image:
    assert sample.path
    image = Image.fromarray(read_image(sample.path))
    picture = ImageOps.contain(image, (WIDTH - 4, HEIGHT - LINE - 4))
    pen = ImageDraw.Draw(picture)
    outlines = corners(sample.objects.boxes) * picture.width / image.width
    for outline, label in zip(outlines.tolist(), sample.objects.labels.tolist(), strict=True):
        pen.line([*map(tuple, outline), tuple(outline[0])], fill=class_colour(label), width=2)
    cell = Image.new("RGB", (WIDTH, HEIGHT), "#181818")
    cell.paste(picture, (2, LINE))
    caption = f"{sample.split or ''}  {sample.name[-50:]}{'' if len(sample.objects) else '  (empty)'}".strip()
    ImageDraw.Draw(cell).text((4, 4), caption, fill="white", font=ImageFont.load_default(13))
    return cell
