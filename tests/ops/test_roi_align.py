import math

import pytest
import torch
import torch.nn.functional as F
import torchvision
from torch.testing import assert_close

from raydet.ops.roi_align import pyramid_roi_align_rotated, roi_align_rotated


@pytest.fixture
def features(device):
    return torch.randn(2, 3, 9, 12, dtype=torch.float64, device=device, requires_grad=True)


@pytest.fixture
def rois(random_boxes, device):
    boxes = random_boxes(24, -6, 30, longest=24)  # many cross the border of the 24 x 18 image
    return torch.cat([torch.randint(2, (24, 1)), boxes], dim=1).to(device, torch.float64)


def crop_by_definition(features, roi, bins, scale, ratio, aligned, clockwise):
    image, cx, cy, w, h, angle = roi.tolist()
    centre = complex(cx * scale - aligned / 2, cy * scale - aligned / 2)
    w, h = (side * scale if aligned else max(side * scale, 1) for side in (w, h))
    turn = complex(math.cos(angle), math.sin(angle) if clockwise else -math.sin(angle))
    per_bin = (ratio or math.ceil(h / bins[0]), ratio or math.ceil(w / bins[1]))
    rows, columns = bins[0] * per_bin[0], bins[1] * per_bin[1]
    points = [
        [
            centre + turn * complex(w * ((j + 0.5) / columns - 0.5), h * ((i + 0.5) / rows - 0.5))
            for j in range(columns)
        ]
        for i in range(rows)
    ]
    xy = torch.view_as_real(torch.tensor(points, dtype=torch.complex128, device=features.device))
    size = xy.new_tensor([features.shape[3], features.shape[2]])
    grid = (2 * xy + 1) / size - 1
    samples = F.grid_sample(
        features[int(image), None], grid[None], padding_mode="border", align_corners=False
    )
    return F.avg_pool2d(samples * ((xy >= -1) & (xy <= size)).all(dim=2), per_bin)[0]


@pytest.mark.parametrize("clockwise", [True, False])
@pytest.mark.parametrize("aligned", [True, False])
@pytest.mark.parametrize("ratio", [0, 1, 2])
def test_matches_the_definition(features, rois, ratio, aligned, clockwise, assert_same_with_gradients):
    options = ((2, 3), 0.5, ratio, aligned, clockwise)
    expected = torch.stack([crop_by_definition(features, roi, *options) for roi in rois])
    assert_same_with_gradients(roi_align_rotated(features, rois, *options), expected, features)


@pytest.mark.parametrize("aligned", [True, False])
@pytest.mark.parametrize("ratio", [0, 2])
def test_upright_rois_match_torchvision(features, rois, ratio, aligned, assert_same_with_gradients):
    rois[:, 3:5] += 2  # unaligned, the two grow a side below one pixel from different ends
    rois[:, 5] = 0
    xyxy = torch.cat([rois[:, :1], torchvision.ops.box_convert(rois[:, 1:5], "cxcywh", "xyxy")], dim=1)
    expected = torchvision.ops.roi_align(features, xyxy, 3, 0.5, ratio, aligned)
    assert_same_with_gradients(roi_align_rotated(features, rois, 3, 0.5, ratio, aligned), expected, features)


def test_a_clockwise_quarter_turn_reads_downwards():
    features = torch.arange(4.0).view(1, 1, 4, 1)
    rois = torch.tensor([[0, 0.5, 2, 4, 1, math.pi / 2]])
    crop = roi_align_rotated(features, rois, (1, 4), 1, 1, clockwise=True)
    assert_close(crop.flatten(), torch.arange(4.0))


@pytest.mark.parametrize("ratio", [0, 2])
def test_a_pyramid_crops_each_roi_from_its_level(features, rois, ratio, assert_same_with_gradients):
    pyramid, scales = [features, features[..., ::2, ::2] * 2, features[..., :1, :1] + 1], [0.5, 0.25, 0.05]
    levels = torch.randint(3, (len(rois),), device=rois.device)
    expected = [
        crop_by_definition(pyramid[level], roi, (3, 3), scales[level], ratio, True, False)
        for roi, level in zip(rois, levels, strict=True)
    ]
    leaves = pyramid[1:]
    actual = pyramid_roi_align_rotated(pyramid, rois, levels, 3, scales, ratio)
    assert_same_with_gradients(actual, torch.stack(expected), leaves)


@pytest.mark.parametrize("ratio", [0, 2])
def test_no_rois_still_give_a_gradient(features, rois, ratio):
    crops = roi_align_rotated(features, rois[:0], 7, 0.5, ratio)
    crops.sum().backward()
    assert crops.shape == (0, 3, 7, 7)
    assert not features.grad.any()


@pytest.mark.parametrize("ratio", [0, 2])
def test_wild_rois_read_zero(features, ratio):
    nan, inf = math.nan, math.inf
    rows = [
        [1e30, 5, 4, 4, 0],
        [5, -inf, 4, 4, 1],
        [nan] * 5,
        [5, 5, inf, 4, 1],
        [5, 5, 4, 4, nan],
        [5, 5, 1e9, 1e9, 1],
    ]
    crops = roi_align_rotated(features, F.pad(features.new_tensor(rows), (1, 0)), 2, 1, ratio)
    crops.sum().backward()
    assert not crops[:-1].any()
    assert crops.isfinite().all()
    assert features.grad.isfinite().all()


def test_a_roi_without_area_reads_its_centre_unless_sampling_follows_size(features):
    rois = features.new_tensor([[1, 3.5, 2.5, 0, 0, 1]])
    assert_close(roi_align_rotated(features, rois, 1, 1, 2).flatten(), features[1, :, 2, 3])
    assert not roi_align_rotated(features, rois, 1, 1, 0).any()


def test_autocast_rounds_values_but_not_positions(device, half, random_boxes):
    features = (
        torch.randn(1, 4, 320, 320).to(device, half, memory_format=torch.channels_last).requires_grad_()
    )
    rois = F.pad(random_boxes(20, 280, 310), (1, 0)).to(device)
    with torch.autocast(device, half):
        crops = roi_align_rotated(features, rois, 7, 1, 2)
    expected = roi_align_rotated(features.float(), rois, 7, 1, 2).to(half)
    assert_close(crops, expected)
    assert_close(*(torch.autograd.grad(each.sum(), features) for each in (crops, expected)))
