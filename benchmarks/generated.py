"""Generated labels, images and predictions of any size: `python -m benchmarks.generated FOLDER IMAGES`."""

import json
from pathlib import Path

import cv2
import numpy as np
import typer

from raydet.boxes import Detections, corners
from raydet.config import EnsembleConfig
from raydet.data.dataset import Dataset, Sample
from raydet.data.io.convert import write_dataset
from raydet.data.io.predictions import write_predictions
from raydet.ensemble import fit_fusion
from raydet.files import write_text

CLASSES = tuple(f"part{label}" for label in range(6))
WIDTH, HEIGHT = 320, 256
MEMBERS = {"a": 0.08, "b": 0.1, "c": 0.13}  # each one's error, as a share of a box's sides
FOUND = 50  # by each member in each image, so 10,000 images have 1.5 million boxes
THERMOGRAMS = 50  # unlike ones; the others are links to these


def _boxes(rng: np.random.Generator, count: int) -> Detections:
    low, high = [20, 20, 16, 8, -np.pi / 2], [WIDTH - 20, HEIGHT - 20, 60, 30, np.pi / 2]
    return Detections.of(rng.uniform(low, high, (count, 5)), rng.zipf(1.5, count) % len(CLASSES))


def _found(rng: np.random.Generator, objects: Detections, error: float) -> Detections:
    """Three boxes around most objects, scored by how close they are, and faint ones anywhere."""
    near = Detections.concatenate([objects[rng.random(len(objects)) < 0.85]] * 3)[:FOUND]
    noise = rng.normal(0, error, (len(near), 5)) * rng.uniform(0.5, 2.5, (len(near), 1))
    boxes = near.boxes + noise * np.column_stack([near.boxes[:, [3, 3, 2, 3]], np.ones(len(near))])
    scores = np.exp(-3 * np.abs(noise).sum(axis=1)) * rng.uniform(0.2, 1, len(near))
    stray = _boxes(rng, FOUND - len(near))
    faint = Detections.of(stray.boxes, stray.labels, 0.001 + 0.9 * rng.beta(0.3, 6, len(stray)))
    boxes[:, 2:4] = boxes[:, 2:4].clip(1)
    return Detections.concatenate([Detections.of(boxes, near.labels, scores.clip(0.001)), faint])


def generate(count: int, seed: int = 0) -> tuple[Dataset, dict[str, list[Detections]]]:
    """Labels of five objects an image on average, and three detectors' boxes."""
    rng = np.random.default_rng(seed)
    samples = tuple(Sample(f"{row:06d}.jpg", _boxes(rng, rng.poisson(5))) for row in range(count))
    found = {name: [_found(rng, one.objects, error) for one in samples] for name, error in MEMBERS.items()}
    return Dataset(CLASSES, samples, oriented=True), found


def write_inputs(folder: Path, count: int) -> None:
    dataset, found = generate(count)
    dataset = _with_images(folder, dataset)
    write_dataset(dataset, "csv", folder / "csv" / "labels.csv")
    for kind in ("dota", "yolo-obb", "coco"):
        write_dataset(dataset, kind, folder / kind)
    names = [sample.name for sample in dataset.samples]
    for name, boxes in found.items():
        write_predictions(folder / f"{name}.csv", CLASSES, zip(names, boxes, strict=True))
    _write_other_formats(folder, names, found["a"])
    stems = (Path(name).stem for name in names)
    write_predictions(folder / "objects.csv", CLASSES, zip(stems, dataset.truth, strict=True))
    fusion = fit_fusion(*generate(100, seed=1), EnsembleConfig(method="learned", calibrator="isotonic"))
    write_text(folder / "fusion.json", fusion.model_dump_json())


def _with_images(folder: Path, dataset: Dataset) -> Dataset:
    """Unrelated JPEG scenes, and a float TIFF of temperatures for each."""
    rng, samples = np.random.default_rng(0), []
    for place in ("csv/images", "thermal"):
        (folder / place).mkdir(parents=True)
    for row, sample in enumerate(dataset.samples):
        scene = cv2.resize(rng.uniform(20, 90, (12, 16)).astype(np.float32), (WIDTH, HEIGHT))
        cv2.imwrite(str(path := folder / "csv/images" / sample.name), (2.5 * scene).astype(np.uint8))
        thermogram = folder / "thermal" / f"{path.stem}.tif"
        if row < THERMOGRAMS:
            cv2.imwrite(str(thermogram), scene)
        else:
            thermogram.hardlink_to(thermogram.with_stem(f"{row % THERMOGRAMS:06d}"))
        samples.append(Sample(sample.name, sample.objects, path, (WIDTH, HEIGHT)))
    return Dataset(dataset.classes, tuple(samples), dataset.oriented)


def _write_other_formats(folder: Path, names: list[str], found: list[Detections]) -> None:
    """As DOTA's results, and as COCO's with corners."""
    rows = [
        {
            "image_id": name,
            "category_id": label,
            "category_name": CLASSES[label],
            "score": score,
            "poly": poly,
        }
        for name, one in zip(names, found, strict=True)
        for label, score, poly in zip(
            one.labels.tolist(),
            one.scores.round(5).tolist(),
            corners(one.boxes).reshape(-1, 8).round(2).tolist(),
            strict=True,
        )
    ]
    write_text(folder / "a.json", json.dumps(rows))
    for name in CLASSES:
        lines = (
            [row["image_id"], row["score"], *row["poly"]] for row in rows if row["category_name"] == name
        )
        write_text(
            folder / "a-dota" / f"Task1_{name}.txt",
            "".join(" ".join(map(str, line)) + "\n" for line in lines),
        )


if __name__ == "__main__":
    typer.run(write_inputs)
