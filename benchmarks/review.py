"""How many damaged labels `raydet data review` puts at the top of its list.

    python benchmarks/review.py RUN

A tenth of the run's val labels are removed, moved or given another class, in equal parts.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np

from raydet.boxes import Detections, iou
from raydet.data.io.labels import read_dataset
from raydet.data.io.predictions import align, load_predictions
from raydet.judging.opinion import opinions
from raydet.judging.recognise import find_source
from raydet.judging.suspects import suspects
from raydet.metrics.stack import Stack


def damaged(truth, classes, rng):
    """The new labels; and of each damaged one its image, the kind of damage, and its box before and after."""
    stack = Stack.of(truth)
    boxes, labels, kept = stack.boxes.boxes.copy(), stack.boxes.labels.copy(), np.ones(len(stack.boxes), bool)
    kinds, harms = ["removed", "moved", "other class"][: 2 + (classes > 1)], []
    for turn, row in enumerate(rng.permutation(len(boxes))[: round(len(boxes) / 10)]):
        kind, before = kinds[turn % len(kinds)], boxes[row].copy()
        if kind == "removed":
            kept[row] = False
        elif kind == "other class":
            labels[row] = (labels[row] + rng.integers(1, classes)) % classes
        else:  # in a random direction, until its IoU with the object is between 0.2 and 0.4
            way, overlap = rng.uniform(0, 2 * np.pi), rng.uniform(0.2, 0.4)
            while iou(before[None], boxes[[row]])[0, 0] > overlap:
                boxes[row, :2] += before[3] / 50 * np.array([np.cos(way), np.sin(way)])
        harms.append((stack.images[row], kind, before, boxes[row]))
    return replace(stack, boxes=replace(stack.boxes, boxes=boxes, labels=labels))[kept].split(), harms


def rank(harm, listed):
    """Of the first row that names the damaged label, or has a box on the object."""
    image, kind, before, after = harm
    for place, one in enumerate(listed, 1):
        if one.image == image and (
            iou(before[None], one.box.boxes).max(initial=0) >= 0.5
            or (kind != "removed" and iou(after[None], one.label.boxes).max(initial=0) > 0.999)
        ):
            return place
    return np.inf


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    fusion, labelled = find_source(options.run).fusion, read_dataset(options.run / "labels.csv")
    saved = {key: load_predictions(options.run / f"predictions/val/{key}.csv") for key in fusion.members}
    saved = {key: align(one, one.images, fusion.classes) for key, one in saved.items()}
    samples = [one for one in labelled.samples if one.name in next(iter(saved.values()))]
    said = opinions(
        fusion,
        {key: [boxes.get(one.name, Detections.of()) for one in samples] for key, boxes in saved.items()},
    )
    truth = [one.objects for one in samples]
    labels, harms = damaged(truth, len(fusion.classes), np.random.default_rng(options.seed))
    listed = suspects(labels, said)
    ranks = np.array([rank(harm, listed) for harm in harms])
    print(f"{sum(map(len, truth))} labels, {len(harms)} damaged, {len(listed)} rows in the list")
    for name, rows in (
        ("top tenth", round(len(listed) / 10)),
        ("a tenth of the labels", len(harms)),
        ("a fifth", 2 * len(harms)),
        ("all", len(listed)),
    ):
        print(f"{name}, {rows} rows: {(ranks <= rows).sum()} damaged labels, {(ranks <= rows).mean():.0%}")
    for kind in dict.fromkeys(harm[1] for harm in harms):
        own = ranks[[harm[1] == kind for harm in harms]]
        print(f"{kind}: {(own <= len(harms)).sum()} of {len(own)} in the first {len(harms)} rows")


if __name__ == "__main__":
    main()
