"""Generated thermal scenes of substation parts, for the demo and the tests."""

from collections.abc import Mapping
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from raydet.boxes import Detections, Floats, iou, to_xyxy
from raydet.data.pixels.images import Pixels
from raydet.files import write_text

CLASSES = ("arrester", "bushing", "insulator", "transformer")
_ELONGATION = (3.0, 2.4, 3.2, 1.4)

_OBJECT = """  <object>
    <type>robndbox</type>
    <name>{}</name>
    <robndbox><cx>{:.3f}</cx><cy>{:.3f}</cy><w>{:.3f}</w><h>{:.3f}</h><angle>{:.5f}</angle></robndbox>
  </object>
"""


def write_scenes(folder: Path, counts: Mapping[str, int], size: int = 160, seed: int = 0) -> None:
    """Write `counts[split]` scenes for each split, as a roLabelImg data set."""
    rng = np.random.default_rng(seed)
    (folder / "JPEGImages").mkdir(parents=True, exist_ok=True)
    for split, count in counts.items():
        stems = [f"{split}-{index:04d}" for index in range(count)]
        for stem in stems:
            image, parts = scene(rng, size)
            Image.fromarray(image).save(folder / "JPEGImages" / f"{stem}.jpg", quality=92)
            rows = [
                _OBJECT.format(CLASSES[k], *box) for k, box in zip(parts.labels, parts.boxes, strict=True)
            ]
            write_text(
                folder / "Annotations" / f"{stem}.xml", f"<annotation>\n{''.join(rows)}</annotation>\n"
            )
        write_text(folder / "ImageSets" / "Main" / f"{split}.txt", "".join(f"{stem}\n" for stem in stems))


def scene(rng: np.random.Generator, size: int) -> tuple[Pixels, Detections]:
    """Warm, tilted parts before cool steelwork, in false colours. Some scenes are empty."""
    heat = cv2.resize(rng.uniform(10, 70, (4, 4)), (size, size), interpolation=cv2.INTER_CUBIC).astype(float)
    for _ in range(rng.integers(3, 8)):
        ends = rng.integers(-size // 2, size * 3 // 2, (2, 2)).tolist()
        cv2.line(heat, ends[0], ends[1], rng.uniform(50, 110), int(rng.integers(1, 4)))

    parts = Detections.of()
    for label in rng.integers(len(CLASSES), size=0 if rng.random() < 0.05 else 16):
        length = rng.uniform(34, 62) * (0.7 if CLASSES[label] == "transformer" else 1)
        box = np.array(
            [*rng.uniform(0, size, 2), length, length / _ELONGATION[label], rng.normal(-np.pi / 2, 0.6)]
        )
        hull = to_xyxy(box[None])
        if hull.min() >= 0 and hull.max() <= size and not iou(box[None], parts.boxes).any():
            cover, warmth = _paint(CLASSES[label], box, size)
            heat += cover * (warmth * rng.uniform(160, 250) - heat)
            parts = Detections.concatenate([parts, Detections.of(box, label)])

    heat = cv2.GaussianBlur(heat, (0, 0), 0.5) + rng.normal(0, 4, heat.shape)
    colours = cv2.applyColorMap(heat.clip(0, 255).astype(np.uint8), cv2.COLORMAP_INFERNO)
    return np.ascontiguousarray(colours[..., ::-1], dtype=np.uint8), parts


def _paint(name: str, box: Floats, size: int) -> tuple[Floats, Floats]:
    """Two (size, size) maps in [0, 1]: where a part that fills `box` is, and how warm."""
    rows, columns = np.indices((2 * size, 2 * size)) / 2 + 0.25  # two samples a pixel, for smooth edges
    dx, dy, cos, sin = columns - box[0], rows - box[1], np.cos(box[4]), np.sin(box[4])
    along, across = (dx * cos + dy * sin) / box[2] + 0.5, (dy * cos - dx * sin) / box[3] * 2
    if name == "insulator":  # a string of discs
        radius, warmth = np.where(along * 5.5 % 1 < 0.5, 1.0, 0.25), 0.9 + 0 * along
    elif name == "bushing":  # a cone with a hot terminal
        radius, warmth = 1 - 0.7 * along, 0.65 + 0.35 * along
    elif name == "arrester":  # a column between a foot and a grading ring
        radius, warmth = np.where(abs(along - 0.5) > 0.36, 1.0, 0.45), 1 - 0.25 * abs(across)
    else:  # a tank with cooling fins
        radius, warmth = 1 + 0 * along, 0.8 + 0.2 * np.cos(along * 10 * np.pi)
    cover = (abs(along - 0.5) <= 0.5) & (abs(across) <= radius)
    return cover.reshape(size, 2, size, 2).mean(axis=(1, 3)), warmth[::2, ::2]
