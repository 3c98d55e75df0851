"""Every detector on a GPU, with the CPU as the oracle."""

from copy import deepcopy

import numpy as np
import pytest
import torch

from raydet.boxes import Detections, iou
from raydet.config import TrainConfig
from raydet.detectors.models import MODELS
from raydet.detectors.protocol import as_input
from raydet.inference.heatmap import heat
from raydet.inference.member import Member
from raydet.training import learner

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"),
    pytest.mark.parametrize("name", MODELS),
]
GPU = torch.device("cuda")
OBJECTS = Detections.of([[40, 40, 48, 24, 0.4], [90, 60, 30, 44, 0]], [0, 1])


@pytest.mark.parametrize("dtype", [None, torch.bfloat16, torch.float16], ids=str)
def test_it_learns_in_each_precision(name, dtype, small_spec, image, monkeypatch):
    monkeypatch.setattr(learner, "half_type", lambda _: dtype)
    detector = small_spec(name).architecture.build()
    detector.initialise(False)
    pupil = learner.Learner(detector.to(GPU), TrainConfig(warmup_steps=0), 10)
    images, before = as_input(np.stack([image, image[::-1]]), GPU), deepcopy(list(detector.parameters()))
    pupil.step(images, [Detections.of()] * 2)
    for _ in range(16 if dtype == torch.float16 else 1):  # the scaler skips steps until nothing overflows
        losses = pupil.step(images, [OBJECTS, Detections.of()])
    assert all(loss.is_cuda and loss.dtype == torch.float32 and loss.isfinite() for loss in losses.values())
    assert not all(map(torch.equal, before, detector.parameters()))


def test_it_predicts_what_the_cpu_does(name, small_spec, awaken, image, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    spec = small_spec(name)
    detector = spec.architecture.build()
    detector.initialise(False)
    awaken(detector.eval(), detector.predict)
    expected = Member(spec, detector).candidates([image])[0]
    expected = expected[np.argsort(-expected.scores)[:20]]
    member = Member(spec, detector.to(GPU))
    found = member.candidates([image])[0]
    same = (iou(expected.boxes, found.boxes) > 0.999) & (expected.labels[:, None] == found.labels)
    same &= np.isclose(expected.scores[:, None], found.scores, rtol=2e-5, atol=0)
    assert same.any(axis=1).mean() >= 0.9  # rounding may tip a proposal over
    assert heat(member, image).shape == image.shape[:2]
