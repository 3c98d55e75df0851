"""raydet's RTMDet head beside MMRotate's own, with the same weights."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close
from torchvision.ops import box_convert, box_iou

from raydet.boxes import Detections
from raydet.detectors.mmrotate.adapter import Adapter
from raydet.detectors.precision import use_half
from raydet.detectors.transfer import transfer

OBJECTS = [
    Detections.of([[40, 40, 48, 24, 0.4], [90, 60, 30, 44, 0], [50, 44, 30, 20, -1]], [0, 1, 1]),
    Detections.of(),
    Detections.of([[64, 48, 100, 70, 1.2]], [1]),
]


@pytest.fixture
def images():
    return torch.rand(3, 3, 96, 128)


def started(spec):
    detector = spec.architecture.build()
    detector.initialise(False)
    for layer in (head := detector.network.bbox_head).rtm_cls + head.rtm_reg:
        torch.nn.init.normal_(layer.weight, std=0.2)
    return detector


@pytest.fixture
def pair(small_spec):
    ours, network = started(spec := small_spec("rtmdet-r")), spec.architecture.network
    head = {key: value for key, value in network["bbox_head"].items() if key != "oriented"}
    head |= {"type": "RotatedRTMDetSepBNHead", "share_conv": False, "exp_on_reg": True}
    changes = {
        "bbox_head": head | {"with_objectness": False},
        "train_cfg": network["train_cfg"] | {"allowed_border": -1, "pos_weight": -1},
        "test_cfg": {"nms_pre": 999, "nms": {"type": "nms_rotated", "iou_threshold": 1}, "max_per_img": 999},
    }
    stock = Adapter(network | changes)
    stock.load_state_dict(ours.state_dict())
    return ours, stock


def test_the_losses_and_gradients_are_mmrotate_s(pair, images):
    ours, stock = (detector(images, OBJECTS) for detector in pair)
    assert_close(ours, stock)
    (sum(ours.values()) + sum(stock.values())).backward()
    assert_close(*([one.grad for one in detector.parameters()] for detector in pair), rtol=1e-3, atol=1e-4)


@torch.no_grad()
def test_the_boxes_are_mmrotate_s(pair, images):
    for ours, stock in zip(*(detector.predict(images) for detector in pair), strict=True):
        np.testing.assert_allclose(ours.scores, stock.scores, rtol=1e-5)
        np.testing.assert_array_equal(ours.labels[:20], stock.labels[:20])
        np.testing.assert_allclose(ours.boxes[:20], stock.boxes[:20], atol=1e-3)


def test_an_upright_box_is_drawn_to_a_tall_label_as_by_plain_iou(small_spec):
    loss = started(small_spec("rtmdet-r", oriented=False)).network.bbox_head.loss_bbox
    box, tall = torch.tensor([[50.0, 52, 30, 36, 0]], requires_grad=True), torch.tensor([[48.0, 50, 20, 60]])
    plain = 2 * (1 - box_iou(*(box_convert(one, "cxcywh", "xyxy") for one in (box[:, :4], tall)))).sum()
    turned = loss(box, torch.tensor([[48, 50, 60, 20, -np.pi / 2]]))
    assert_close(turned, plain)
    assert_close(*(torch.autograd.grad(one, box)[0][:, :4] for one in (turned, plain)))


@torch.no_grad()
def test_half_precision_does_not_round_large_boxes(small_spec, images):
    detector = small_spec("rtmdet-r", oriented=False).architecture.build()
    detector.initialise(False)
    for layer in detector.network.bbox_head.rtm_reg:
        layer.weight.zero_()
        layer.bias.fill_(2.507)  # half way between two bf16 numbers
    use_half(detector.eval(), torch.device("cpu"), torch.bfloat16)
    sides = np.unique(detector.predict(images)[0].boxes[:, 2].round(2))
    np.testing.assert_allclose(sides, 2 * np.exp(2.507) * np.array([8, 16, 32]), atol=0.01)


def test_a_class_keeps_its_rows_on_every_level(small_spec, tmp_path):
    source, target = started(small_spec("rtmdet-r")), started(small_spec("rtmdet-r", 3, oriented=False))
    transfer(target, source.state_dict(), tmp_path, source.class_rows(), [2, 0])
    for old, new in zip(source.network.bbox_head.rtm_cls, target.network.bbox_head.rtm_cls, strict=True):
        assert_close(new.weight[[2, 0]], old.weight)
