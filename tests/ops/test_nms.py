import pytest
import shapely
import torch
from torchvision.ops import box_convert

from raydet.boxes import corners
from raydet.ops import nms

UPRIGHT = [nms.nms, nms.nms_on_device]


@pytest.fixture(params=[*UPRIGHT, nms.nms_rotated, nms.nms_rotated_on_device])
def upright_and_suppress(request, device, monkeypatch):
    monkeypatch.setattr(nms, "BLOCK", 32)
    upright = request.param in UPRIGHT

    def suppress(boxes, scores, threshold, labels=None, limit=None):
        boxes = box_convert(boxes[:, :4], "cxcywh", "xyxy") if upright else boxes
        labels = None if labels is None else labels.to(device)
        kept = request.param(boxes.to(device), scores.to(device), threshold, labels, limit)
        assert (kept.device.type, kept.dtype) == (device, torch.long)
        return kept.tolist()

    return upright, suppress


@pytest.fixture
def suppress(upright_and_suppress):
    return upright_and_suppress[1]


def greedy(boxes, scores, threshold, labels):
    shapes, kept = shapely.polygons(corners(boxes.double().numpy())), []
    for i in sorted(range(len(boxes)), key=lambda i: -scores[i].item()):
        rivals = shapes[[k for k in kept if labels is None or labels[k] == labels[i]]]
        shared = shapely.area(shapely.intersection(rivals, shapes[i]))
        if (shared <= threshold * (shapely.area(rivals) + shapes[i].area - shared)).all():
            kept.append(i)
    return kept


@pytest.mark.parametrize("labelled", [False, True])
@pytest.mark.parametrize("threshold", [0, 0.3, 1])
def test_matches_the_greedy_definition(upright_and_suppress, threshold, labelled, random_boxes):
    upright, suppress = upright_and_suppress
    boxes, labels = random_boxes(100, -80, 0), torch.randint(3, (100,)) if labelled else None
    boxes[:, 4] *= not upright
    scores = (torch.randint(20, (100,)) / 20).bfloat16()  # many ties
    expected = greedy(boxes, scores, threshold, labels)
    assert suppress(boxes, scores, threshold, labels) == expected
    assert suppress(boxes, scores, threshold, labels, 5) == expected[:5]
    assert suppress(boxes, scores, threshold, labels, 500) == expected


def test_a_suppressed_box_suppresses_nothing(suppress):
    chain = torch.tensor([[3.0 * i, 0, 10, 10, 0] for i in range(70)])
    assert suppress(chain, -chain[:, 0], 0.5) == list(range(0, 70, 2))


def test_a_threshold_of_one_keeps_duplicates(suppress, random_boxes):
    assert suppress(random_boxes(1).repeat(3, 1), torch.tensor([0.1, 0.9, 0.1]), 1.0) == [1, 0, 2]


def test_boxes_without_area_are_kept(suppress):
    assert suppress(torch.zeros(2, 5), torch.ones(2), 0.5) == [0, 1]


def test_no_boxes(suppress):
    assert suppress(torch.zeros(0, 5), torch.zeros(0), 0.5, torch.zeros(0, dtype=torch.long)) == []
