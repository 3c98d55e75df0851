"""What a step asks of a GPU, counted on the CPU: the operators that it launches, and its reads of results."""

import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import raydet
from raydet.boxes import Detections
from raydet.config import TrainConfig
from raydet.detectors.mmrotate import assigners, library
from raydet.detectors.precision import use_half
from raydet.training import learner

READS = {"_local_scalar_dense", "nonzero", "_unique2", "unique_dim", "masked_select", "equal"}


class Counting(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.launches, self.reads = 0, Counter()

    def __torch_dispatch__(self, operator, _, args=(), kwargs=None):
        name = operator.overloadpacket.__name__
        by_mask = name == "index" or (name == "index_put_" and args[2].numel() > 1)
        if name in READS or (by_mask and any(one is not None and one.dtype == torch.bool for one in args[1])):
            self.reads[caller()] += 1
        self.launches += not operator.is_view
        return operator(*args, **kwargs or {})


def caller():
    """raydet's file that asks, or None if it is a library's, or the backward pass of a library's call."""
    frame = sys._getframe(2)
    while Path(frame.f_code.co_filename).is_relative_to(Path(torch.__file__).parent):
        frame = frame.f_back
    file = Path(frame.f_code.co_filename)
    own = file.is_relative_to(Path(raydet.__file__).parent) and file.stem not in ("passes", "indexing")
    return file.stem if own else None


@pytest.mark.parametrize(
    ("name", "launches", "library_reads", "own_reads"),
    [
        ("oriented-rcnn", 1950, 48, {}),
        ("s2anet", 3150, 70, {}),
        ("rtmdet-r", 1300, 18, {"assigners": 2, "rtmdet_head": 1}),
        ("yolov8", 1450, 19, {}),
        ("ldenet", 2450, 19, {"changes": 1}),
        ("yolo26", 2800, 38, {}),
    ],
)
def test_a_step_s_launches_and_reads_do_not_grow(
    name, launches, library_reads, own_reads, small_spec, monkeypatch
):
    monkeypatch.setitem(learner.CHECK_EVERY, "cpu", learner.CHECK_EVERY["cuda"])
    detector = small_spec(name).architecture.build()
    detector.initialise(False)
    detector.speed_up_on_cpu = lambda own_norms: None
    pupil, images = learner.Learner(detector, TrainConfig(precision="fp32"), 10), torch.rand(2, 3, 96, 96)
    boxes = np.random.default_rng(0).uniform([8, 8, 12, 12, -1], [88, 88, 40, 40, 1], (30, 5))
    pupil.step(images, targets := [Detections.of(boxes)] * 2)
    with Counting() as counted:
        pupil.step(images, targets)
    assert counted.launches <= launches
    assert counted.reads.pop(None) <= library_reads
    assert counted.reads == own_reads


@pytest.mark.parametrize("low_quality", [False, True])
@pytest.mark.parametrize("objects", [0, 1, 9])
def test_max_iou_assigns_as_mmdet_does(objects, low_quality):
    overlaps = (torch.rand(objects, 200) * torch.rand(objects, 1)).round(decimals=1)  # with many ties
    overlaps[:, :3], labels = -1, torch.randint(5, (objects,))
    ours, stock = (
        kind(0.7, 0.3, 0.3, match_low_quality=low_quality).assign_wrt_overlaps(overlaps, labels)
        for kind in (assigners.MaxIoU, library.MaxIoUAssigner)
    )
    for field in "gt_inds", "max_overlaps", "labels":
        torch.testing.assert_close(getattr(ours, field), getattr(stock, field))


@pytest.mark.parametrize(("candidates", "objects"), [(1, 1), (5, 3), (60, 9)])
def test_dynamic_matching_chooses_as_mmdet_does(candidates, objects):
    cost, ious = torch.rand(2, candidates, objects)
    valid, results = torch.randperm(2 * candidates) < candidates, []
    for kind in assigners.DynamicSoftLabel, library.DynamicSoftLabelAssigner:
        results.append((*kind().dynamic_k_matching(cost, ious, objects, mask := valid.clone()), mask))
    torch.testing.assert_close(*results)


def test_a_yolo_in_half_precision_decodes_its_boxes_in_fp32(small_spec):
    detector, images = small_spec("yolov8").architecture.build().eval(), torch.rand(1, 3, 32, 1280)
    with torch.no_grad():
        [exact] = detector.predict(images)
        use_half(detector, torch.device("cpu"), torch.bfloat16)
        [found] = detector.predict(images)
    apart = np.abs(exact.boxes[:, None, :2] - found.boxes[:, :2]).max(axis=2).min(axis=1)
    assert apart.max() < 0.5  # near 1280, bf16's numbers are 8 apart
