"""The operators as MMRotate reaches them: through its own classes and mmcv's."""

import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
import torchvision
from torch.testing import assert_close

from raydet.ops.mmcv import install
from raydet.ops.roi_align import roi_align_rotated

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")


@pytest.fixture
def ops():
    install()
    return import_module("mmcv.ops")


@pytest.fixture
def models(ops):
    return import_module("mmrotate.models")


def test_install_is_quiet_and_can_be_repeated():
    code = (
        "from raydet.ops.mmcv import install; install(); install();"
        "from mmrotate.utils import register_all_modules; register_all_modules()"
    )
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, cwd=Path(__file__).parents[2])
    assert (result.returncode, result.stdout, result.stderr) == (0, b"", b"")


def test_a_late_install_is_refused(ops):
    with pytest.raises(RuntimeError, match=r"mmdet\.models is already imported"):
        install.__wrapped__()


def test_a_missing_operator_is_named_when_called(ops):
    if hasattr(import_module("mmcv._ext"), "__file__"):
        pytest.skip("mmcv is compiled")
    with pytest.raises(NotImplementedError, match="box_iou_quadri"):
        ops.box_iou_quadri(torch.zeros(1, 8), torch.zeros(1, 8))


def test_the_extractor_keeps_rois_exact_beside_half_precision_features(models, device, random_boxes):
    layer = {"type": "RoIAlignRotated", "output_size": 3, "sampling_ratio": 2, "clockwise": True}
    extractor = models.RotatedSingleRoIExtractor(layer, 4, [4, 8, 16], finest_scale=16)
    pyramid = [torch.randn(1, 4, n, n).to(device, torch.bfloat16).requires_grad_() for n in (128, 64, 32)]
    rois = F.pad(random_boxes(20, 400, 500, longest=60), (1, 0)).to(device)
    levels = (rois[:, 3] * rois[:, 4] >= 32**2).tolist()
    pairs = list(zip(levels, rois.split(1), strict=True))
    crops = extractor(pyramid, rois)
    assert set(levels) == {0, 1}
    assert_close(crops, torch.cat([extractor.roi_layers[i](pyramid[i], roi) for i, roi in pairs]))
    assert_close(
        crops,
        torch.cat([roi_align_rotated(pyramid[i], roi, 3, 0.25 / 2**i, 2, True, True) for i, roi in pairs]),
    )
    assert not torch.autograd.grad(crops.sum(), pyramid)[2].any()
    assert not extractor(pyramid, F.pad(rois[:, 1:] * torch.nan, (1, 0))).any()
    assert extractor(pyramid, rois[:0]).shape == (0, 4, 3, 3)


@pytest.mark.parametrize("side", [1, 6])
def test_deform_conv_module(ops, side, device, assert_same_with_gradients):
    layer = ops.DeformConv2d(4, 6, 3, padding=1, groups=2, deform_groups=2).to(device)
    features, offsets = (torch.randn(3, n, side, side, device=device, requires_grad=True) for n in (4, 36))
    expected = torchvision.ops.deform_conv2d(features, offsets, layer.weight, padding=(1, 1))
    assert_same_with_gradients(layer(features, offsets), expected, [features, offsets, layer.weight])


@pytest.mark.parametrize("orientations", [1, 8])
def test_rotated_filters_turn_clockwise(models, orientations, device, assert_same_with_gradients):
    layer = models.utils.ORConv2d(2, 3, arf_config=(orientations, 8)).to(device)
    quarter_turns = layer.rotate_arf().view(3, 8, 2, orientations, 3, 3)[:, ::2]
    expected = [layer.weight.rot90(-k, (3, 4)).roll(k * orientations // 4, dims=2) for k in range(4)]
    assert_same_with_gradients(quarter_turns, torch.stack(expected, dim=1), layer.weight)


def test_the_cuda_branch_of_focal_loss_matches_the_cpu_branch(ops, device, assert_same_with_gradients):
    losses = import_module("mmdet.models.losses.focal_loss")
    logits = (torch.randn(40, 3, device=device) * 10).requires_grad_()
    labels, weights = torch.randint(4, (40,), device=device), torch.rand(40, device=device)
    options = {"gamma": 1.5, "alpha": 0.3, "avg_factor": 7}
    expected = losses.py_sigmoid_focal_loss(logits, F.one_hot(labels, 4)[:, :3], weights, **options)
    assert_same_with_gradients(
        losses.sigmoid_focal_loss(logits, labels, weights, **options), expected, logits
    )
    assert ops.sigmoid_focal_loss(logits.half(), labels).dtype == torch.float32


def test_focal_loss_weighs_classes_and_averages_over_rows(ops):
    logits, labels, weights = torch.randn(9, 3), torch.randint(3, (9,)), torch.rand(3)
    each = torchvision.ops.sigmoid_focal_loss(logits, F.one_hot(labels, 3).float()).sum(dim=1)
    assert_close(ops.SigmoidFocalLoss(2, 0.25, weights)(logits, labels), (each * weights[labels]).mean())


@pytest.mark.parametrize(("kind", "box"), [("nms", [-9.0, -9, -5, -5]), ("nms_rotated", [-9.0, -9, 4, 4, 1])])
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [1, 2]),
        ({"class_agnostic": True}, [1]),
        ({"iou_threshold": 1.0}, [1, 2, 0]),
        ({"max_num": 1, "split_thr": 2}, [1]),
    ],
)
def test_batched_nms(ops, kind, box, options, expected, device):
    boxes, scores, labels = (
        torch.tensor(each, device=device) for each in ([box] * 3, [0.2, 0.9, 0.5], [0, 0, 1])
    )
    found, kept = ops.batched_nms(boxes, scores, labels, {"type": kind, "iou_threshold": 0.5} | options)
    assert kept.tolist() == expected
    assert_close(found, torch.cat([boxes, scores[:, None]], dim=1)[expected])


def test_nms_options(ops):
    pixels, scores = torch.tensor([[0.0, 0, 1, 0], [1, 0, 2, 0]]), torch.tensor([0.9, 0.4])
    assert ops.nms(pixels, scores, 0.3)[1].tolist() == [0, 1]
    assert ops.nms(pixels, scores, 0.3, offset=1)[1].tolist() == [0]
    assert ops.nms(pixels, scores, 0.3, score_threshold=0.5)[1].tolist() == [0]
    sticks = torch.tensor([[0, 0, 20, 1, torch.pi / 4], [2, 2, 20, 1, torch.pi / 4]])
    assert ops.nms_rotated(sticks, scores, 0.3)[1].tolist() == [0]
    assert ops.nms_rotated(sticks, scores, 0.3, clockwise=False)[1].tolist() == [0, 1]


@pytest.mark.parametrize("version", ["le90", "le135", "oc"])
def test_proposals_decode_as_with_opencv(models, version, device, monkeypatch):
    coder = models.MidpointOffsetCoder(angle_version=version)
    anchors, deltas = torch.tensor([[100.0, 200, 164, 232]] * 200, device=device), torch.randn(200, 6) / 8
    ours = coder.decode(anchors, deltas.to(device)).tensor
    stock = import_module("mmrotate.structures.bbox").qbox2rbox
    monkeypatch.setattr(sys.modules[type(coder).__module__], "qbox2rbox", stock)
    theirs = coder.decode(anchors, deltas.to(device)).tensor
    assert_close(ours, theirs, atol=1e-3, rtol=0)


@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize(
    "recipe",
    ["oriented_rcnn/oriented-rcnn-le90_r50_fpn_1x_dota.py", "s2anet/s2anet-le135_r50_fpn_1x_dota.py"],
)
def test_stock_models_train_and_predict(models, recipe, autocast, device):
    from mmdet.structures import DetDataSample
    from mmengine import Config, DefaultScope
    from mmengine.structures import InstanceData
    from mmrotate.registry import MODELS
    from mmrotate.structures import RotatedBoxes

    config = Config.fromfile(Path(models.__file__).parents[1] / ".mim/configs" / recipe).model
    config.backbone.update(depth=18, base_channels=8, frozen_stages=-1, init_cfg=None)
    config.neck.in_channels = [8, 16, 32, 64]
    if "roi_head" in config:
        config.roi_head.bbox_head.fc_out_channels = 16
        config.train_cfg.rcnn.sampler.num = config.test_cfg.rpn.max_per_img = 32
    with DefaultScope.overwrite_default_scope("mmrotate"):
        model = MODELS.build(config).to(device)
    # No smaller: on the CPU, PyTorch's strided bfloat16 convolution of a one-pixel map has garbage gradients.
    images = torch.randn(2, 3, 128, 128).to(device, memory_format=torch.channels_last)
    samples = [
        DetDataSample(
            metainfo={"img_shape": (128, 128), "pad_shape": (128, 128), "scale_factor": (1, 1)},
            gt_instances=InstanceData(
                bboxes=RotatedBoxes(torch.tensor([[30, 30, 40, 20, 0.3]])[:count]),
                labels=torch.zeros(count, dtype=torch.long),
            ),
        ).to(device)
        for count in (1, 0)
    ]
    with torch.autocast(device, enabled=autocast):
        loss, _ = model.parse_losses(model.loss(images, samples))
    loss.backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())
    with torch.autocast(device, enabled=autocast), torch.no_grad():
        boxes = model.eval().predict(images, samples)[0].pred_instances.bboxes
    assert len(boxes) > 0
    assert boxes.isfinite().all()


def test_upright_and_invariant_roi_layers_agree_with_the_rotated_one(ops, device):
    features = torch.randn(1, 8, 12, 12, device=device)
    corners, box = (
        torch.tensor([row], device=device) for row in ([0.0, 3, 5, 19, 13], [0.0, 11, 9, 16, 8, 0])
    )
    assert_close(ops.RoIAlign(3, 0.5)(features, corners), roi_align_rotated(features, box, 3, 0.5))
    box[0, 5] = torch.pi / 2
    crops = roi_align_rotated(features, box, 3, 0.5, 2, aligned=False, clockwise=True)
    assert_close(ops.RiRoIAlignRotated(3, 0.5, 2, 8, clockwise=True)(features, box), crops.roll(2, dims=1))
