"""Each form for export against the operator that it stands for, or OpenCV."""

import cv2
import numpy as np
import pytest
import torch
import torchvision

from raydet.boxes import iou
from raydet.ops import portable
from raydet.ops.nms import nms
from raydet.ops.reassemble import reassemble
from raydet.ops.roi_align import pyramid_roi_align_rotated

STRIDES, SCALES = [4, 8, 16], [1 / 4, 1 / 8, 1 / 16]


@pytest.fixture
def pyramid():
    torch.manual_seed(0)
    return [torch.randn(1, 3, 24 >> level, 36 >> level) for level in range(3)]


@pytest.mark.parametrize("aligned", [True, False])
def test_rotated_crops_also_over_the_edge(pyramid, aligned):
    boxes = torch.rand(200, 5) * torch.tensor([200, 140, 90, 90, 6]) - torch.tensor([30, 20, 0, 0, 3])
    levels, rois = torch.randint(3, (200,)), torch.nn.functional.pad(boxes, (1, 0))
    right = pyramid_roi_align_rotated(pyramid, rois, levels, 7, SCALES, 2, aligned, clockwise=True)
    ours = portable.roi_align_rotated(pyramid, torch.tensor([96, 144]), boxes, levels, STRIDES, 7, 2, aligned)
    torch.testing.assert_close(ours, right, atol=1e-4, rtol=0)


def test_upright_crops_keep_their_order_and_a_level_may_have_none(pyramid):
    corners = torch.rand(20, 2) * 60
    boxes, levels = (
        torch.cat([corners, corners + 5 + 40 * torch.rand(20, 2)], dim=1),
        torch.randint(2, (20,)) * 2,
    )
    right = [
        torchvision.ops.roi_align(pyramid[level], [box[None]], 7, SCALES[level], 0, aligned=True)
        for box, level in zip(boxes, levels, strict=True)
    ]
    torch.testing.assert_close(portable.roi_align(pyramid, boxes, levels, STRIDES, 7, 0), torch.cat(right))


def test_deformable_convolution(pyramid):
    offsets, weight = 3 * torch.randn(1, 18, 24, 36), torch.randn(4, 3, 3, 3)
    right = torchvision.ops.deform_conv2d(pyramid[0], offsets, weight, padding=1)
    torch.testing.assert_close(
        portable.deform_conv2d(pyramid[0], offsets, weight, (1, 1)), right, atol=1e-3, rtol=0
    )


def test_reassembly(pyramid):
    weights = torch.rand(1, 25, 48, 72)
    torch.testing.assert_close(
        portable.reassemble(pyramid[0], weights, 5), reassemble(pyramid[0], weights, 5)
    )


def test_suppression_drops_negative_scores(pyramid):
    corners, scores = torch.rand(300, 2) * 60, torch.rand(300)
    boxes, scores = torch.cat([corners, corners + 20], dim=1), torch.where(scores < 0.6, -1, scores)
    kept = nms(boxes, scores, 0.5)
    assert portable.nms(boxes, scores, 0.5, 300).tolist() == kept[scores[kept] > 0].tolist()


def test_enclosing_boxes_are_opencv_s():
    shares = np.random.default_rng(0).uniform(0.05, 0.95, (50, 4))
    top, right, bottom, left = shares.T
    corners = np.array([[top, 0 * top], [0 * top + 1, right], [bottom, 0 * top + 1], [0 * top, left]])
    corners = (corners.transpose(2, 0, 1) * [90, 40] + 100).astype(np.float32)
    theirs = np.array(
        [[*centre, *sides, np.radians(turn)] for centre, sides, turn in map(cv2.minAreaRect, corners)]
    )
    ours = portable.enclosing_boxes(torch.from_numpy(corners)).numpy()
    np.testing.assert_allclose(ours[:, 2:4].prod(axis=1), theirs[:, 2:4].prod(axis=1), rtol=1e-4)
    assert (iou(ours, theirs).diagonal() > 0.999).mean() > 0.8  # some have two rectangles of equal area
