import math

import pytest
import shapely
import torch
from torch.testing import assert_close

from raydet.boxes import corners
from raydet.ops import iou
from raydet.ops.iou import box_iou_rotated, overlaps_on_device

pytestmark = pytest.mark.parametrize("mode", ["iou", "iof"])
both_paths = pytest.mark.parametrize("overlaps", [box_iou_rotated, overlaps_on_device])


def by_shapely(first, second, mode):
    p, q = (shapely.polygons(corners(boxes.double().cpu().numpy())) for boxes in (first, second))
    # Without a grid, shapely itself can lose the whole intersection when edges nearly coincide.
    shared, own = shapely.area(shapely.intersection(p[:, None], q, grid_size=1e-9)), shapely.area(p)[:, None]
    return first.new_tensor(shared / (own + shapely.area(q) - shared if mode == "iou" else own))


def slid(boxes, lengths):
    direction = torch.stack([boxes[:, 4].cos(), boxes[:, 4].sin()], dim=1)
    return torch.cat([boxes[:, :2] + lengths * boxes[:, 2:3] * direction, boxes[:, 2:]], dim=1)


@both_paths
@pytest.mark.parametrize("origin", [0, 20_000])
def test_matches_shapely(overlaps, mode, origin, device, random_boxes, monkeypatch):
    monkeypatch.setattr(iou, "PAIRS_AT_ONCE", 1000)
    first = random_boxes(24, origin, origin + 100)
    first[:8] = first[:8].round() * torch.tensor([1, 1, 1, 1, math.pi / 2])
    swapped = first[:, [0, 1, 3, 2, 4]] + torch.tensor([0, 0, 0, 0, math.pi / 2])
    narrow = first * torch.tensor([1, 1, 1, 0.5, 1])
    second = torch.cat([first, swapped, narrow, slid(first, 0.5), slid(first, 1)]).to(device)
    first = first.to(device)
    assert_close(overlaps(first, second, mode), by_shapely(first, second, mode), atol=2e-5, rtol=0)


@both_paths
def test_disjoint_boxes_give_exactly_zero(overlaps, mode, device, random_boxes):
    """Assigners treat any overlap above zero as a possible match."""
    first, second = random_boxes(50).to(device), random_boxes(50).to(device)
    assert torch.equal(overlaps(first, second, mode) > 0, by_shapely(first, second, mode) > 0)


@both_paths
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_degenerate_boxes_overlap_nothing(overlaps, mode, device):
    rows = [[5, 5, 0, 0, 0], [5, 5, 4, 0, 1], [1e30, 5, 4, 4, 1], [math.inf, 5, 4, 4, 1], [math.nan] * 5]
    bad, good = torch.tensor(rows, device=device), torch.tensor([[5.0, 5, 9, 9, 0]], device=device)
    assert not overlaps(bad, good, mode).any()
    assert not overlaps(good, bad, mode).any()
    assert overlaps(bad, bad, mode).isfinite().all()


@both_paths
@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (0, 0)])
def test_no_boxes(overlaps, mode, shape, device, random_boxes):
    assert overlaps(*(random_boxes(count).to(device) for count in shape), mode).shape == shape


def test_aligned_counter_clockwise_and_half_precision(mode, device, half, random_boxes):
    first, second = (random_boxes(30, 0, 30).to(device, half) for _ in range(2))
    mirror = torch.tensor([1.0, 1, 1, 1, -1], device=device)
    with torch.autocast(device, half):
        actual = box_iou_rotated(first, second, mode, aligned=True, clockwise=False)
    assert_close(actual, by_shapely(first * mirror, second * mirror, mode).diag())


def test_an_unknown_mode_is_refused(mode, random_boxes):
    with pytest.raises(ValueError, match=f"g{mode}"):
        box_iou_rotated(random_boxes(1), random_boxes(1), f"g{mode}")
