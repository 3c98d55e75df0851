"""Weak boxes are dropped early only where that changes no answer."""

from dataclasses import dataclass

import numpy as np
import pytest

from raydet.boxes import Detections
from raydet.bundle.manifest import read_manifest
from raydet.data.pixels.tiles import Tiling
from raydet.ensemble import Fusion
from raydet.inference.bundle import Bundle
from raydet.inference.member import Member

PLAIN, DOUBLED = {"kind": "none"}, {"kind": "linear", "slope": 2, "intercept": 0}


@dataclass
class Scatter:
    seed: int

    def find(self, batch):
        rng = np.random.default_rng(self.seed)
        boxes = rng.uniform([0, 0, 30, 20, -1], [128, 128, 60, 30, 1], (200, 5))
        return [Detections.of(boxes, rng.integers(2, size=200), rng.random(200) ** 3)] * len(batch)


@pytest.mark.parametrize(
    ("changes", "early"),
    [
        ({}, True),
        ({"method": {"kind": "soft-nms", "decay": "gaussian"}, "weights": {"a": 2}}, True),
        ({"method": {"kind": "soft-nms", "voting": True}}, False),
        ({"method": {"kind": "wbf"}}, False),
        ({"members": {"a": PLAIN, "b": DOUBLED}}, False),
        ({"fused": DOUBLED}, False),
    ],
)
@pytest.mark.parametrize("tiling", [None, Tiling(size=128, overlap=0.25)])
@pytest.mark.parametrize("min_score", [None, 0.2])
def test_the_boxes_are_those_of_fusing_everything(request, changes, early, tiling, min_score):
    stored = read_manifest(request.config.rootpath / "tests/stored/format-1/bundle")
    spec = stored.members["rcnn"].spec.model_copy(update={"tiling": tiling})
    settings = {"members": {"a": PLAIN, "b": PLAIN}, "method": {"kind": "soft-nms"}} | changes
    fusion = Fusion(classes=("x", "y"), oriented=True, thresholds={"x": 0.3, "y": 0.6}, **settings)
    bundle = Bundle({"a": Member(spec, Scatter(0)), "b": Member(spec, Scatter(1))}, fusion)
    image = np.zeros((128, 200, 3), np.uint8)
    right = fusion.operating(fusion.apply_all(bundle.raw([image]))[0], min_score)
    found = bundle.predict(image, min_score)
    assert len(right)
    np.testing.assert_array_equal(found.boxes, right.boxes)
    np.testing.assert_array_equal(found.scores, right.scores)
    assert bool(fusion.least_raw(min_score)) == early
