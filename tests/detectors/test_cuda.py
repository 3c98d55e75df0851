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
from raydet.inference.weights import speed_up
from raydet.training import learner, passes
from raydet.training.replay import Replay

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
    speed_up(member.detector, half=True, threads=None)
    assert (iou(expected.boxes, member.candidates([image])[0].boxes) > 0.8).any(axis=1).mean() >= 0.7


@pytest.mark.parametrize("dtype", [None, torch.bfloat16, torch.float16], ids=str)
def test_a_replayed_step_is_the_eager_one(name, dtype, small_spec, image, monkeypatch):
    monkeypatch.setattr(learner, "half_type", lambda _: dtype)
    monkeypatch.setattr(passes, "STEADY_STEPS", 1)
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    detector = small_spec(name).architecture.build()
    if detector.replayable() is None:
        pytest.skip("it always runs eagerly")
    detector.initialise(False)
    eager = deepcopy(detector.to(GPU, memory_format=torch.channels_last))
    eager.replayable = lambda: None
    pupils = [learner.Learner(one, TrainConfig(), 1000) for one in (detector, eager)]
    for pupil in pupils:
        pupil.steps, pupil.scaler = 500, torch.GradScaler(init_scale=2, enabled=dtype == torch.float16)
    for step, height in enumerate([96, 96, 96, 64, 96]):  # the second is recorded
        images = as_input(np.stack([np.roll(image, 9 * step, 1), image[::-1]])[:, :height], GPU)
        losses = [pupil.backward(images, [OBJECTS, OBJECTS[:1]]) for pupil in pupils]
        torch.testing.assert_close(*losses)
        ours, theirs = (
            torch.cat([p.grad.flatten() for p in one.parameters() if p.requires_grad])
            for one in (detector, eager)
        )
        assert (ours - theirs).norm() < (0.03 if dtype else 1e-3) * theirs.norm()
        torch.testing.assert_close(list(detector.buffers()), list(eager.buffers()))
        for pupil in pupils:
            pupil.scaler.update()
        with torch.no_grad():  # the graphs must read the weights as they are now
            torch._foreach_mul_([*detector.parameters(), *eager.parameters()], 1.01)
    assert isinstance(detector.replayable().forward, Replay)
