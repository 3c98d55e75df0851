"""Each family learns a few generated images by heart, which a wrong angle or box convention would prevent."""

import numpy as np
import pytest
import torch

from raydet.config import TrainConfig
from raydet.data.io.labels import read_dataset
from raydet.data.pixels.images import read_image
from raydet.detectors.protocol import as_input
from raydet.devices import pick_device
from raydet.inference.member import Member
from raydet.metrics import evaluate
from raydet.training.learner import Learner

WIDER = {"width": 32, "head_width": 128}


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "settings", "steps", "lr"),
    [
        ("mcm-oriented-rcnn", WIDER, 150, 0.002),
        ("oriented-rcnn", WIDER, 150, 0.002),
        ("s2anet", {"backbone": "lsknet_t", "width": 32, "anchor_size": 2, "head_norm": True}, 120, 0.002),
        ("rtmdet-r", {"width": 32}, 120, 0.002),
        ("rtmdet-r", {"width": 32, "oriented": False}, 120, 0.002),
        ("roi-transformer", WIDER, 150, 0.002),
        ("gliding-vertex", WIDER, 200, 0.002),
        ("rotated-faster-rcnn", WIDER, 200, 0.002),
        ("redet", WIDER, 120, 0.002),
        ("ldenet", {}, 120, 0.005),
        ("ldenet", {"oriented": False}, 120, 0.005),
        ("yolov8", {}, 120, 0.005),
        ("yolov10", {"oriented": False}, 120, 0.005),
        ("yolo26", {}, 150, 0.005),
        ("rt-detr", {"oriented": False}, 100, 0.0003),
    ],
    ids=str,
)
def test_it_overfits(name, settings, steps, lr, small_spec, few_scenes):
    dataset = read_dataset(few_scenes)
    samples = dataset.split("train").samples[:2]
    spec = small_spec(name, len(dataset.classes), **settings)
    images = [read_image(sample.path) for sample in samples]
    truth = [sample.objects if spec.oriented else sample.objects.upright() for sample in samples]
    detector = spec.architecture.build()
    detector.initialise(False)
    learner = Learner(detector.to(pick_device()), TrainConfig(epochs=1, lr=lr, warmup_steps=10), steps)
    batch = as_input(np.stack(images), learner.device)
    for _ in range(steps):
        learner.step(batch, truth)
    member = Member(spec, learner.average)
    for module in member.detector.modules():  # maps of a few pixels leave running statistics far off
        if isinstance(module, torch.nn.BatchNorm2d):
            module.train()
    found = member.predict_batch(images)
    assert evaluate(truth, found, dataset.classes).map50 > 0.9
