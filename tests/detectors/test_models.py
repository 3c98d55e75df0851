"""Every detector on offer, at a small size."""

import json
from copy import deepcopy
from pathlib import Path

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

from raydet.boxes import Detections, is_upright
from raydet.cli import app
from raydet.config import ModelConfig, TrainConfig, load_config
from raydet.detectors.models import MODELS, find_model
from raydet.detectors.precision import use_half
from raydet.detectors.protocol import as_input
from raydet.errors import UserError
from raydet.inference.heatmap import heat
from raydet.inference.member import Member
from raydet.inference.spec import MemberSpec
from raydet.inference.weights import load_detector, save_weights
from raydet.training.learner import Learner

CPU = torch.device("cpu")
UPRIGHT_ONLY = {"yolov5", "yolov9", "yolov10", "rt-detr"}
VARIANTS = [
    *((name, {}) for name in MODELS),
    *((name, {"oriented": False}) for name in ("ldenet", "yolov8", "yolo11", "yolo26", "gliding-vertex")),
    ("rtmdet-r", {"oriented": False, "first_stride": 4, "head_depth": 1, "upsampler": "dysample"}),
    ("ldenet", {"dlcm": False, "slide_loss": False, "dysample_style": "pl"}),
    ("ldenet", {"dysample": False, "shape_iou": False}),
    ("mcm-oriented-rcnn", {"mcm": False, "merge_coarse": False, "freeze": True}),
    ("s2anet", {"backbone": "lsknet_t", "upsampler": "dysample"}),
    ("s2anet", {"backbone": "mobilenetv3_small_100", "upsampler": "carafe", "freeze": True}),
    ("roi-transformer", {"backbone": "swin_tiny_patch4_window7_224"}),
]


@pytest.mark.parametrize(("name", "settings"), VARIANTS, ids=str)
def test_it_learns_and_its_predictions_survive_saving(name, settings, small_spec, image, tmp_path):
    spec = small_spec(name, **settings)
    detector = spec.architecture.build()
    assert not detector.initialise(False)
    assert detector.oriented == (name not in UPRIGHT_ONLY and (spec.oriented or name == "gliding-vertex"))

    learner = Learner(detector, TrainConfig(precision="fp32", ema_decay=0), 10)
    images = as_input(np.stack([image, image[::-1]]), CPU)
    objects = Detections.of([[40, 40, 48, 24, 0.4 * spec.oriented], [90, 60, 30, 44, 0]], [0, 1])
    learner.step(images, [Detections.of()] * 2)
    use_half(detector, CPU, torch.bfloat16)
    losses = learner.step(images, [objects, Detections.of()])
    assert all(loss.dtype == torch.float32 and loss.isfinite() for loss in losses.values())
    gradients = [parameter.grad for parameter in detector.parameters() if parameter.requires_grad]
    assert all(gradient is not None and gradient.isfinite().all() for gradient in gradients)
    # The learner lists the tensors once, so no layer may replace one of its own.
    torch.testing.assert_close(learner.average.state_dict(), detector.state_dict())

    member = Member(spec, learner.average)
    save_weights(member.detector.state_dict(), tmp_path / "weights")
    spec = MemberSpec.model_validate_json(spec.model_dump_json())
    before, after = (
        member.predict(image),
        Member(spec, load_detector(spec, tmp_path / "weights", CPU)).predict(image),
    )
    assert len(before) == len(after) > 0
    np.testing.assert_allclose(after.scores, before.scores, rtol=1e-4)
    assert spec.oriented or is_upright(after.boxes).all()
    assert heat(member, image[:90]).shape == (90, 128)


def built(name, **settings):
    return find_model(ModelConfig(name=name, **settings)).architecture(2, oriented=False).build()


def count(parameters):
    return sum(map(torch.numel, parameters))


@pytest.mark.parametrize(
    ("settings", "unfused", "fused"),
    [
        ({}, 7_829_830, 7_822_310),
        ({"dysample": False}, 7_805_190, 7_797_670),
        ({"dlcm": False}, 11_161_014, 11_150_998),
        ({"dlcm": False, "dysample": False}, 11_136_374, 11_126_358),
    ],
)
def test_ldenet_has_the_paper_s_sizes(settings, unfused, fused):
    detector = built("ldenet", **settings)
    assert count(detector.parameters()) == unfused
    assert count(detector.network.fuse(verbose=False).parameters()) == fused


def test_fpn_carafe_adds_what_the_paper_says():
    def neck(**settings):
        return count(built("mcm-oriented-rcnn", head_width=8, **settings).network.neck.parameters())

    assert neck() - neck(upsampler="nearest") == 5_605_520


def test_the_models_command_counts_as_the_paper_does():
    result = CliRunner().invoke(app, ["models", "oriented-rcnn", "--json"])
    (row,) = json.loads(result.stdout)
    assert (row["name"], row["parameters"], row["trainable"]) == ("oriented-rcnn", 41_351_773, 41_126_429)


def test_the_models_command_takes_settings_and_counts_flops():
    result = CliRunner().invoke(app, ["models", "yolov8", "size=s", "--classes", "80"])
    # Ultralytics' own figures for YOLOv8s, with the norms folded away.
    assert result.stdout.split()[-5:] == ["yolov8", "upright", "11,166,560", "11,166,544", "28.6"]


def test_the_models_command_lists_them_all():
    rows = json.loads(CliRunner().invoke(app, ["models", "--json"]).stdout)
    assert [row["name"] for row in rows] == list(MODELS)
    assert all(row["flops"] > row["parameters"] >= row["trainable"] > 1e6 for row in rows)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"name": "yolov7"}, "Choose from mcm-oriented-rcnn"),
        ({"name": "yolov8", "backbone": "resnet18"}, "backbone: unknown key"),
        ({"name": "s2anet", "backbone": "hf-hub:someone/model"}, "no backbone is called"),
        ({"name": "s2anet", "backbone": "vit_tiny_patch16_224"}, "gives no feature maps"),
        ({"name": "ldenet", "size": "n", "dysample_groups": 3}, "Choose other groups"),
    ],
)
def test_mistaken_settings_are_explained(settings, message):
    with pytest.raises(UserError, match=message):
        built(**settings)


@pytest.mark.parametrize(
    "recipe", sorted(Path(__file__).parents[2].glob("configs/*.yaml")), ids=lambda p: p.name
)
def test_every_recipe_resolves(recipe):
    for member in load_config(recipe).members.values():
        assert find_model(member.model).architecture(2, oriented=True).network


def test_straightened_boxes_keep_their_sides():
    settings = {"name": "oriented-rcnn", "backbone": "resnet10t", "width": 16, "proposals": 20}
    tilted, upright = (
        find_model(ModelConfig(**settings, straighten=one)).architecture(1, False).build().eval()
        for one in (False, True)
    )
    upright.load_state_dict(tilted.state_dict())
    with torch.no_grad():
        [before], [after] = tilted.predict(image := torch.rand(1, 3, 96, 96)), upright.predict(image)
    assert abs(np.sin(2 * before.boxes[:, 4])).max() > 0.01
    np.testing.assert_allclose(after.boxes[:, :4], before.boxes[:, :4])
    np.testing.assert_allclose(np.sin(2 * after.boxes[:, 4]), 0, atol=1e-6)


@pytest.mark.parametrize("name", ["yolov8", "ldenet", "oriented-rcnn"])
def test_the_cpu_s_faster_operators_leave_the_gradients_as_they_are(name, small_spec, image):
    plain = small_spec(name).architecture.build().train()
    plain.initialise(False)
    quick, gradients = deepcopy(plain), []
    quick.speed_up_on_cpu(own_norms=True)
    for detector in plain, quick:
        torch.manual_seed(0)
        images = as_input(np.stack([image, image[::-1]]), torch.device("cpu"))
        sum(detector(images, [Detections.of([40, 40, 48, 24, 0.4])] * 2).values()).backward()
        gradients.append(torch.cat([p.grad.flatten() for p in detector.parameters() if p.grad is not None]))
    assert (gradients[0] - gradients[1]).norm() < 1e-3 * gradients[0].norm()


@pytest.mark.parametrize(("name", "oriented"), [("yolov8", True), ("yolov8", False), ("yolo26", True)])
def test_assigning_image_by_image_gives_the_batch_s_losses(name, oriented, small_spec, image, monkeypatch):
    detector = small_spec(name, oriented=oriented).architecture.build().train()
    images = as_input(np.stack([image, image[::-1], image[:, ::-1]]), torch.device("cpu"))
    objects = Detections.of([[40, 40, 48, 24, 0.4], [50, 44, 30, 44, 0], [99, 70, 9, 6, 1]], [0, 1, 0])
    expected = detector(images, targets := [objects[:1], objects[:0], objects])
    monkeypatch.setattr("raydet.detectors.ultralytics.changes.CACHED_PAIRS", 0)
    torch.testing.assert_close(detector(images, targets), expected)
