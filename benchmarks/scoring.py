"""Fusion and evaluation."""

import warnings
from functools import partial
from typing import Any

import numpy as np

from benchmarks.case import Case, Setting, Work, random_boxes

IOU = 0.55
CLASSES = 15


def _voc(setting: Setting, split: str) -> tuple[Any, dict[str, Any]]:
    from raydet.data.io.labels import read_dataset
    from raydet.data.io.predictions import read_predictions

    assert setting.voc
    dataset = read_dataset(setting.voc / split / "labels.csv")
    folders = sorted(path for path in (setting.voc / split).iterdir() if path.is_dir())
    return dataset, {folder.name: read_predictions(folder, dataset) for folder in folders}


def our_fusion(copies: int, setting: Setting) -> Work:
    """Weighted boxes fusion of raw scores, as the peer does it."""
    from raydet.config import EnsembleConfig
    from raydet.ensemble import fit_fusion

    fusion = fit_fusion(*_voc(setting, "val"), EnsembleConfig(method="wbf", calibrator="none", iou=IOU))
    found = {name: boxes * copies for name, boxes in _voc(setting, "test")[1].items()}
    return lambda: fusion.apply_all(found)


def peer_fusion(setting: Setting) -> Work:
    from ensemble_boxes import weighted_boxes_fusion

    from raydet.boxes import to_xyxy

    warnings.simplefilter("ignore")
    images = [
        (
            [(to_xyxy(one.boxes) + 1000) / 4000 for one in image],
            [one.scores for one in image],
            [one.labels for one in image],
        )
        for image in zip(*_voc(setting, "test")[1].values(), strict=True)
    ]  # it wants coordinates from 0 to 1
    return lambda: [weighted_boxes_fusion(*image, iou_thr=IOU) for image in images]


def _fused_map50(setting: Setting, fused: list[Any]) -> list[float]:
    from raydet.boxes import Detections, from_xyxy
    from raydet.metrics import evaluate

    dataset = _voc(setting, "test")[0]
    if isinstance(fused[0], tuple):
        fused = [
            Detections.of(from_xyxy(xyxy * 4000 - 1000), labels, scores) for xyxy, scores, labels in fused
        ]
    return [evaluate(dataset.truth, fused[: len(dataset.truth)], dataset.classes).map50]


def _scenes(images: int) -> list[tuple[np.ndarray, ...]]:
    """Each has 20 generated objects, and 100 detections around them: boxes and labels of both, and scores."""
    rng, scenes = np.random.default_rng(0), []
    for seed in range(images):
        truth, labels = random_boxes(20, 1024, seed), rng.integers(CLASSES, size=20)
        noise = rng.normal(size=(100, 5)) * [8, 8, 3, 3, 0.2]
        scores = 1 / (1 + np.abs(noise[:, 0]) + 8 * rng.random(100))
        scenes.append(
            (truth, labels, (np.tile(truth, (5, 1)) + noise).astype(np.float32), np.tile(labels, 5), scores)
        )
    return scenes


def our_map(images: int, _: Setting) -> Work:
    """It also works out nine more IoU thresholds, P, R, F1 and LaECE."""
    from raydet.boxes import Detections
    from raydet.metrics import evaluate

    scenes, classes = _scenes(images), [str(label) for label in range(CLASSES)]
    truth, found = [Detections.of(*one[:2]) for one in scenes], [Detections.of(*one[2:]) for one in scenes]
    return lambda: [evaluate(truth, found, classes).map50]


def peer_map(setting: Setting) -> Work:
    from mmrotate.evaluation import eval_rbbox_map

    scenes = _scenes(1000)
    nothing = {"bboxes_ignore": np.zeros((0, 5), np.float32), "labels_ignore": np.zeros(0)}
    truth = [{"bboxes": one[0], "labels": one[1], **nothing} for one in scenes]
    found = [
        [np.column_stack([boxes, scores])[labels == label].astype(np.float32) for label in range(CLASSES)]
        for *_, boxes, labels, scores in scenes
    ]
    options = {"use_07_metric": False, "logger": "silent", "nproc": setting.threads}
    return lambda: [float(eval_rbbox_map(found, truth, **options)[0])]


CASES = {
    "fusion": Case(
        {"raydet": partial(our_fusion, 1)}, {"ensemble-boxes": peer_fusion}, 0.005, ("voc",), 3, _fused_map50
    ),
    "map": Case({"raydet": partial(our_map, 1000)}, {"mmrotate": peer_map}, 1e-4, repeats=3),
    # Here the ratio is the cost of ten times the work.
    "fusion-tenfold": Case({"1x": partial(our_fusion, 1)}, {"10x": partial(our_fusion, 10)}, None, ("voc",)),
    "map-tenfold": Case({"1x": partial(our_map, 1000)}, {"10x": partial(our_map, 10_000)}, None),
}
