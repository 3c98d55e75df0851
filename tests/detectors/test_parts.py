"""The papers' parts as the detectors use them."""

import sys
from copy import deepcopy

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from raydet.boxes import Detections
from raydet.config import ModelConfig, TrainConfig
from raydet.detectors.backbone import Backbone
from raydet.detectors.mmrotate.library import MODELS
from raydet.detectors.mmrotate.pyramid import Pyramid
from raydet.detectors.models import find_model
from raydet.errors import UserError
from raydet.inference.heatmap import heat
from raydet.inference.member import Member
from raydet.training.learner import Learner

TARGETS = [Detections.of([[40, 40, 48, 24, 0]], 1)] * 2


@pytest.mark.parametrize(
    ("stock", "options", "upsampler", "merge"),
    [
        ("mmdet.FPN", {}, "nearest", False),
        ("mmdet.FPN", {"add_extra_convs": "on_input"}, "nearest", False),
        ("mmdet.FPN_CARAFE", {}, "carafe", True),
    ],
)
def test_the_pyramid_matches_mmdet_s(stock, options, upsampler, merge):
    options = options | {"in_channels": [4, 6, 10], "out_channels": 8, "num_outs": 5}
    theirs, ours = (
        MODELS.build({"type": stock, **options}),
        Pyramid(upsampler=upsampler, merge_coarse=merge, **options),
    )
    for parameter in theirs.parameters():
        parameter.data.normal_(std=0.1)
    ours.load_state_dict(theirs.state_dict())
    maps = [torch.randn(2, channels, 12 >> level, 20 >> level) for level, channels in enumerate([4, 6, 10])]
    assert_close(ours(maps), theirs(maps))


@pytest.mark.parametrize(
    ("name", "frozen"),
    [("resnet10t", {"conv1", "bn1", "layer1"}), ("lsknet_t", {"patch_embed1", "block1", "norm1"})],
)
def test_freezing_holds_the_first_stage_and_all_statistics(name, frozen):
    backbone = Backbone(name, [8, 16, 32], freeze=True).train()
    assert {key.split(".")[0] for key, p in backbone.body.named_parameters() if not p.requires_grad} == frozen
    before = deepcopy(backbone.state_dict())
    backbone(torch.rand(2, 3, 64, 64))
    assert_close(backbone.state_dict(), before)


def test_random_weights_are_not_frozen():
    model = find_model(ModelConfig(name="oriented-rcnn"), scratch=True)
    assert "freeze" not in model.architecture(2, True).network["backbone"]


def test_mcm_loss_sees_the_labels_that_the_classifier_does(small_spec):
    detector, seen = small_spec("mcm-oriented-rcnn").architecture.build(), []
    head = detector.network.roi_head
    for loss in (head.bbox_head.loss_cls, head.metric):
        loss.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[1]))
    detector(torch.rand(2, 3, 96, 96), TARGETS)["mcm"].backward()
    assert seen[0].tolist() == seen[1].tolist()
    assert set(seen[0].tolist()) == {1, 2}
    assert head.bbox_head.shared_fcs[0].weight.grad.any()


def test_features_that_all_point_one_way_do_not_draw_the_classes_together(small_spec):
    def proxies(offset):
        torch.manual_seed(0)
        detector, images = small_spec("mcm-oriented-rcnn").architecture.build(), torch.rand(2, 3, 96, 96)
        head = detector.network.roi_head
        head.bbox_head.shared_fcs[1].bias.data += offset
        for _ in range(30):
            with torch.no_grad():
                detector(images, TARGETS)
            detector.after_step()
        return torch.nn.functional.normalize(head.metric.proxies.detach(), dim=2)

    near, far = proxies(10), proxies(40)
    torch.testing.assert_close(near, far, atol=0.01, rtol=0)
    # Untrained, some background looks like the object. Its other proxies must lie elsewhere.
    assert (near[1] @ near[2].T).amax(dim=0).min() < 0.5


@pytest.mark.parametrize("name", ["mcm-oriented-rcnn", "ldenet", "yolo26"])
def test_a_loss_s_state_survives_a_resume(name, small_spec):
    images = torch.rand(2, 3, 96, 96)
    first, second = (Learner(small_spec(name).architecture.build(), TrainConfig(), 5) for _ in range(2))
    start = first.detector.statistics()
    first.step(images, TARGETS)
    first.detector.after_epoch(1, 3)
    assert all(first.detector.statistics()[key] != value for key, value in start.items())
    second.load_state_dict(deepcopy(first.state_dict()))
    assert_close(second.step(images, TARGETS), first.step(images, TARGETS))
    assert_close(second.detector.state_dict(), first.detector.state_dict())


def test_two_headed_losses_shift_their_weight_as_the_stock_trainer_does(small_spec):
    detector, shares = small_spec("yolo26").architecture.build(), []
    for epoch in (1, 2, 3):
        detector(torch.rand(2, 3, 96, 96), TARGETS)
        shares.append(detector.criterion.o2m)
        detector.after_epoch(epoch, 3)
    assert shares == pytest.approx([0.8, 0.45, 0.1])


@pytest.mark.parametrize("oriented", [False, True])
@pytest.mark.parametrize(("switch", "term"), [(None, None), ("shape_iou", "box"), ("slide_loss", "cls")])
def test_each_of_ldenet_s_losses_changes_only_its_own_term(switch, term, oriented, small_spec):
    off = dict.fromkeys(["dlcm", "dysample", "shape_iou", "slide_loss"], False)
    plain = small_spec("yolov8", oriented=oriented).architecture.build()
    changed = small_spec(
        "ldenet", oriented=oriented, **off | ({switch: True} if switch else {})
    ).architecture.build()
    changed.network.load_state_dict(plain.network.state_dict())
    if changed.slide:
        changed.slide.mean_iou.zero_()
    images, targets = torch.rand(2, 3, 96, 96), [Detections.of([[44, 44, 88, 70, 0]])] * 2
    ours, theirs = changed(images, targets), plain(images, targets)
    assert [name for name in theirs if ours[name] != theirs[name]] == ([term] if term else [])


@pytest.mark.filterwarnings("ignore:indexing with dtype")
@pytest.mark.parametrize("first", [True, False])
def test_equivariant_weights_start_as_e2cnn_s_do(first):
    from e2cnn.nn import init
    from mmrotate.models.utils.enn import ennConv, ennTrivialConv

    from raydet.detectors.mmrotate.equivariant import deviations

    expansion = (ennTrivialConv(3, 16, 7) if first else ennConv(24, 16)).basisexpansion
    assert_close(deviations(expansion), init._generalized_he_init_variances(expansion))


def test_redet_names_its_extra(small_spec, monkeypatch):
    monkeypatch.delitem(sys.modules, "raydet.detectors.mmrotate.equivariant", raising=False)
    monkeypatch.setitem(sys.modules, "e2cnn.nn", None)
    with pytest.raises(UserError, match=r"raydet\[redet\]"):
        small_spec("redet").architecture.build()


@pytest.mark.parametrize("view", ["", "mirror-200"])
def test_heat_lies_where_the_scores_come_from(small_spec, view):
    class Brightness(torch.nn.Conv2d):
        def evidence(self, images):
            maps = torch.nn.functional.avg_pool2d(images, 8)
            return [maps], maps.mean(dim=1) ** 4

    image = np.zeros((200, 304, 3), dtype=np.uint8)
    image[32:64, 208:256] = 255
    spec = small_spec("yolov8")
    spec = spec.model_copy(update={"resize": spec.resize.model_copy(update={"zoom": 0.5})})
    found = heat(Member(spec, Brightness(1, 1, 1)).viewed(view), image)
    assert found.max() == pytest.approx(1)
    assert np.mean((found > 0.5) == (image[..., 0] > 0)) > 0.995
