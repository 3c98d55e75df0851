from copy import deepcopy
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn

from raydet.boxes import Detections
from raydet.config import AugmentConfig, TrainConfig
from raydet.data.io.labels import read_dataset
from raydet.data.pixels.images import read_image
from raydet.data.pixels.resize import Resize
from raydet.detectors.precision import use_half
from raydet.detectors.protocol import Detector
from raydet.devices import pick_device
from raydet.inference.weights import load_detector
from raydet.training.batches import Epoch, stream
from raydet.training.learner import Learner
from raydet.training.optimizer import rate


class Line(Detector):
    """A loss whose gradient is its input, so that steps can be worked by hand."""

    optimizer_defaults = dict.fromkeys(["sgd", "adamw"], {"lr": 0.5, "weight_decay": 0, "clip_norm": 100})  # noqa: RUF024

    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(2, 1, bias=False)
        nn.init.zeros_(self.layer.weight)

    def forward(self, images, targets):
        return {"line": self.layer(images).sum()}

    def dense_parts(self):
        return [self.layer]

    initialise = predict = evidence = class_rows = traced = None


def learner(**settings):
    flat = {"schedule": "step", "decay_epochs": [99], "warmup_steps": 0, "precision": "fp32"}
    return Learner(Line(), TrainConfig(**flat | settings), steps_per_epoch=10)


@pytest.mark.parametrize("optimizer", ["sgd", "adamw"])
@pytest.mark.parametrize(("lr", "moved"), [(1e-4, 1e-4), (1e-2, 1e-2), (None, 0.5)])
def test_the_first_step_is_as_long_as_the_learning_rate(optimizer, lr, moved):
    pupil = learner(optimizer=optimizer, lr=lr)
    pupil.step(torch.tensor([[1.0, -1]]), [])
    assert pupil.detector.layer.weight.tolist() == [pytest.approx([-moved, moved], rel=1e-5)]


def test_gradients_are_clipped_by_their_norm():
    pupil = learner(optimizer="sgd", lr=1, clip_norm=1)
    pupil.step(torch.tensor([[30.0, 40]]), [])
    assert pupil.detector.layer.weight.tolist() == [pytest.approx([-0.6, -0.8])]


def test_the_average_follows_its_recurrence():
    pupil, expected = learner(ema_decay=0.5), 0
    for step in range(1, 15):
        pupil.step(torch.ones(1, 2), [])
        decay = min(0.5, step / (step + 9))
        expected = decay * expected + (1 - decay) * pupil.detector.layer.weight[0, 0].item()
    assert pupil.average.layer.weight[0, 0].item() == pytest.approx(expected)


def test_without_decay_the_average_is_the_weights_and_costs_a_step_nothing():
    pupil = learner(ema_decay=0)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        pupil.step(torch.ones(1, 2), [])
    assert not [event for event in profile.events() if "lerp" in event.name]
    assert pupil.detector.layer.weight.all()
    assert torch.equal(pupil.average.layer.weight, pupil.detector.layer.weight)


def test_sgd_continues_from_the_checkpoint_of_an_unfused_one():
    pupil, plain = learner(optimizer="sgd", lr=0.5), Line()
    stock = torch.optim.SGD([{"params": plain.parameters()}, {"params": []}], lr=0.5, momentum=0.9)
    for step in range(3):
        if step == 2:
            state = {"detector": plain.state_dict(), "optimizer": deepcopy(stock.state_dict())}
            pupil.load_state_dict(pupil.state_dict() | state)
            pupil.step(torch.ones(1, 2), [])
        stock.zero_grad()
        plain(torch.ones(1, 2), [])["line"].backward()
        stock.step()
    torch.testing.assert_close(pupil.detector.state_dict(), plain.state_dict())


def test_a_short_run_leaves_the_data_s_variance_in_its_norms():
    line = Line()
    line.layer = nn.Sequential(nn.BatchNorm1d(2, momentum=0.03), line.layer)
    pupil, batch = Learner(line, TrainConfig(precision="fp32"), 10), torch.tensor([[0.0, 0], [0.01, 0.02]])
    for _ in range(30):
        pupil.step(batch, [])
    assert pupil.average.layer[0].running_var.tolist() == pytest.approx(batch.var(dim=0).tolist(), rel=0.01)


@pytest.mark.parametrize("optimizer", ["sgd", "adamw"])
def test_a_nan_stops_before_it_reaches_the_weights(optimizer):
    pupil = learner(optimizer=optimizer)
    with pytest.raises(FloatingPointError):
        pupil.step(torch.full((1, 2), torch.nan), [])
    assert not pupil.detector.layer.weight.any()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("optimizer", ["sgd", "adamw"])
def test_on_a_gpu_a_nan_is_told_later_and_changes_no_weight_meanwhile(optimizer):
    pupil = Learner(Line().cuda(), TrainConfig(optimizer=optimizer, precision="fp32"), 10)
    batches = [torch.full((1, 2), value, device="cuda") for value in (torch.nan, 1.0)]
    torch.cuda.set_sync_debug_mode("error")
    try:
        for batch in batches:
            pupil.step(batch, [])
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert not pupil.detector.layer.weight.any()
    with pytest.raises(FloatingPointError):
        pupil.state_dict()


def test_half_precision_stays_inside_the_layers():
    line = Line()
    nn.init.ones_(line.layer.weight)
    use_half(line, torch.device("cpu"), torch.bfloat16)
    result = line.layer(torch.tensor([[601.0, 0]]))
    assert (result.dtype, result.item()) == (torch.float32, 600)


@pytest.mark.parametrize(
    ("settings", "step", "expected"),
    [
        ({"schedule": "cosine"}, 0, 0.05),
        ({"schedule": "cosine"}, 500, 0.505),
        ({"schedule": "linear"}, 750, 0.2575),
        ({"schedule": "step", "decay_epochs": [6, 9], "warmup_from": 0.5}, 100, 0.75),
        ({"schedule": "step", "decay_epochs": [6, 9]}, 599, 1),
        ({"schedule": "step", "decay_epochs": [6, 9]}, 600, 0.1),
        ({"schedule": "step", "decay_epochs": [6, 9]}, 900, 0.01),
    ],
)
def test_schedules(settings, step, expected):
    assert rate(TrainConfig(epochs=10, **settings), step, steps_per_epoch=100) == pytest.approx(expected)


def test_an_epoch_shows_every_image_and_workers_share_its_batches(few_scenes):
    dataset = read_dataset(few_scenes).split("train")
    first = dataset.samples[0]
    dataset = replace(dataset, samples=(replace(first, objects=first.objects[:0]), *dataset.samples[1:]))
    config = TrainConfig(batch_size=4, augment=AugmentConfig(scale=1, rotation=0, flip=0, brightness=0))
    whole = Epoch(dataset, Resize(), config, epoch=1)
    shown = np.concatenate([whole[step][0] for step in range(len(whole))])
    assert {image.tobytes() for image in shown} == {read_image(s.path).tobytes() for s in dataset.samples}

    config = TrainConfig(batch_size=4, augment=AugmentConfig(mosaic=0.5))
    halves = [Epoch(dataset, Resize(), config, 1, rank, workers=2)[1][0] for rank in (0, 1)]
    assert torch.equal(torch.cat(halves), Epoch(dataset, Resize(), config, 1)[1][0])
    assert not torch.equal(torch.cat(halves), Epoch(dataset, Resize(), config, 2)[1][0])


def test_a_stream_gives_each_epoch_s_batches_in_turn(few_scenes):
    views = partial(Epoch, read_dataset(few_scenes).split("train"), Resize(), TrainConfig())
    streamed = [images for images, _ in stream(views, range(2, 5), pick_device())]
    torch.testing.assert_close(streamed, [views(epoch)[step][0] for epoch in (2, 3, 4) for step in (0, 1)])


def test_a_checkpoint_without_loss_scaling_continues_with_it(monkeypatch):
    saved = learner()
    saved.step(torch.ones(1, 2), [])
    monkeypatch.setattr("raydet.training.learner.half_type", lambda _: torch.float16)
    pupil = learner(precision="auto")
    pupil.load_state_dict(saved.state_dict())
    assert pupil.scaler.is_enabled()
    assert torch.equal(pupil.detector.layer.weight, saved.detector.layer.weight)


@pytest.mark.parametrize("name", ["yolo", "rcnn"])
def test_the_backbone_learns_at_its_own_rate(make_job, name):
    job = make_job(name, "train.backbone_rate=0.1", "train.warmup_steps=0", "train.weight_decay=0")
    detector = load_detector(job.spec, job.folder.initial, torch.device("cpu"))
    before = {weights: weights.detach().clone() for weights in detector.parameters()}
    Learner(detector, job.train, 10).step(torch.rand(2, 3, 96, 96), [Detections.of([40, 40, 30, 20, 0])] * 2)
    backbone = set(detector.backbone().parameters())
    for inside, share in (True, 0.1), (False, 1):  # Adam's first step is as long as the rate
        moves = [
            (now.detach() - was).abs().max() for now, was in before.items() if (now in backbone) == inside
        ]
        assert max(moves) == pytest.approx(share * job.train.lr, rel=0.01)
