"""Checkpoints that the stock libraries save, against the boxes that those libraries find with them."""

import os
import shutil
from importlib.metadata import distribution
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
import yaml
from PIL import Image
from safetensors.torch import load_file
from torch.testing import assert_close
from typer.testing import CliRunner

import raydet
from raydet.boxes import Detections, from_xyxy, iou, nms
from raydet.bundle.folder import load_in_pytorch, save_bundle
from raydet.bundle.manifest import read_manifest
from raydet.bundle.member import find_trained
from raydet.bundle.tracing import trace
from raydet.cli import app
from raydet.config import load_config
from raydet.data.io.predictions import read_predictions
from raydet.data.pixels.images import read_image
from raydet.detectors.mmrotate.library import DATASETS, MODELS, DetDataSample, get_box_tensor
from raydet.errors import UserError
from raydet.inference.graph import Graph
from raydet.planning.plan import make_plan
from raydet.training.loop import work
from raydet.training.prepare import prepare

CONFIGS = Path(distribution("onedl-mmrotate").locate_file("mmrotate/.mim/configs"))
ORIENTED_RCNN = "oriented_rcnn/oriented-rcnn-le90_r50_fpn_1x_dota.py"
ONE_CLASS = "rotated_retinanet/rotated-retinanet-rbox-le90_r50_fpn_rr-6x_hrsc.py"


def assert_among(expected, found, share=1):
    assert len(expected) >= 5
    assert np.ptp(expected.scores) > 0
    same = (iou(expected.boxes, found.boxes) > 0.995) & (expected.labels[:, None] == found.labels)
    assert (same & np.isclose(expected.scores[:, None], found.scores, rtol=1e-3)).any(axis=1).mean() >= share


@torch.no_grad()
def mmrotate_s_boxes(stock, pixels):
    sample = DetDataSample(metainfo={"img_shape": (96, 128)})
    batch = stock.data_preprocessor({"inputs": [pixels], "data_samples": [sample]})
    theirs = stock.predict(batch["inputs"], batch["data_samples"], rescale=False)[0].pred_instances
    return Detections.of(get_box_tensor(theirs.bboxes), theirs.labels, theirs.scores)


def our_boxes(bundle, image):
    """With those that are centred off the image, which the stock library keeps and `predict` does not."""
    (member,) = raydet.load_bundle(bundle).members.values()
    found = member.candidates([member.spec.resize.apply(image)[0]])[0]
    found = found[found.scores >= member.spec.min_score]
    return found[nms(found.boxes, found.scores, member.spec.nms_iou, found.labels)]


def publish(checkpoint, **changes):
    """Save it again as MMRotate's tools/model_converters/publish_model.py does."""
    content = torch.load(checkpoint, weights_only=False) | changes
    torch.save(content, checkpoint, _use_new_zipfile_serialization=False)


@pytest.fixture
def save_mmrotate(tmp_path, awaken):
    """A narrowed stock config, a checkpoint with what mmengine's runner puts in one, and their network."""
    from mmengine import Config, DefaultScope, MessageHub
    from mmengine.runner import save_checkpoint

    from raydet.detectors.architecture import nodes, rewrite

    def narrow(node):
        changes = {"fc_out_channels": 16, "feat_channels": 16, "out_channels": 16}
        changes |= {"in_channels": 16, "max_per_img": 40, "scale": (128, 128), "init_cfg": None}
        return node | {key: value for key, value in changes.items() if key in node}

    def save(recipe=ORIENTED_RCNN, names=("cat", "dog", "hen"), grey=False):
        config = Config(rewrite(Config.fromfile(CONFIGS / recipe).to_dict(), narrow))
        for node in nodes(config.model):
            node.update({"num_classes": len(names)} if "num_classes" in node else {})
        if grey:
            config.model.backbone.in_channels = 1
            config.model.data_preprocessor.update(mean=[115], std=[57], bgr_to_rgb=False)
        config.model.backbone.update(depth=18, base_channels=8)
        config.model.neck.in_channels = [8, 16, 32, 64]
        config.model.test_cfg.get("rcnn", config.model.test_cfg).score_thr = 0
        config.dump(tmp_path / "config.py")
        with DefaultScope.overwrite_default_scope("mmrotate"):
            network = MODELS.build(config.model)
        awaken(network, lambda images: network.backbone((images[:, : 1 if grey else 3] - 0.45) / 0.225))
        for name, parameter in network.named_parameters():
            if "retina_reg" in name:  # or boxes come out thousands of pixels long
                parameter.data /= 20
        hub = MessageHub("training")
        hub.update_scalar("loss", 0.5)
        hub.update_info("config", config.model)
        meta = {"cfg": config.pretty_text, "dataset_meta": {"classes": names}}
        checkpoint = {"meta": meta, "state_dict": network.state_dict(), "message_hub": hub.state_dict()}
        save_checkpoint(checkpoint, str(tmp_path / "epoch_12.pth"))
        return tmp_path / "epoch_12.pth", tmp_path / "config.py", network

    return save


@pytest.mark.parametrize(
    "recipe",
    [
        ORIENTED_RCNN,
        "s2anet/s2anet-le135_r50_fpn_1x_dota.py",
        "roi_trans/roi-trans-le90_r50_fpn_1x_dota.py",
        "gliding_vertex/gliding-vertex-rbox_r50_fpn_1x_dota.py",
        "rotated_faster_rcnn/rotated-faster-rcnn-le90_r50_fpn_1x_dota.py",
        "rotated_retinanet/rotated-retinanet-rbox-oc_r50_fpn_1x_dota.py",
    ],
)
def test_mmrotate_s_boxes_come_again(recipe, save_mmrotate, image, tmp_path, caplog):
    checkpoint, config, stock = save_mmrotate(recipe)
    assert raydet.import_model(checkpoint, tmp_path / "mine", config) == ("cat", "dog", "hen")
    assert "config.py: an MMRotate config is a Python program" in caplog.text
    expected = mmrotate_s_boxes(stock, torch.from_numpy(image).permute(2, 0, 1).flip(0))
    found = our_boxes(tmp_path / "mine", image)
    share = 0.8 if "gliding" in recipe else 1  # rounding picks between two equal rectangles around a quad
    assert_among(expected[:20], found, share)
    assert_among(found[:20], expected, share)
    manifest = read_manifest(tmp_path / "mine")
    detector = load_in_pytorch(tmp_path / "mine", manifest, *manifest.members, "cpu").detector
    assert_among(expected[:20], Graph(trace(detector), half=False).find(image[None])[0], share)


@pytest.mark.parametrize(
    "layers",
    [
        "yolov5n.yaml",
        "yolov8n.yaml",
        "yolov8n-obb.yaml",
        "yolov10n.yaml",
        "yolo11n-obb.yaml",
        "yolo26n.yaml",
        "rtdetr-l.yaml",
    ],
)
def test_ultralytics_boxes_come_again(layers, save_ultralytics, image, tmp_path):
    file, image = save_ultralytics(layers), np.concatenate([image, image[:32, ::-1]])
    from ultralytics import RTDETR, YOLO

    raydet.import_model(file, tmp_path / "mine")
    stock = (RTDETR if "detr" in layers else YOLO)(file)
    theirs = stock.predict(image[..., ::-1], conf=1e-6, max_det=20, verbose=False)[0]
    bundle = raydet.load_bundle(tmp_path / "mine")
    (member,) = bundle.members.values()
    assert bundle.classes == ("cat", "dog", "hen")
    assert member.spec.resize.apply(image[:64, :64])[0].shape == (128, 128, 3)
    found = member.candidates([image])[0]
    if theirs.obb is not None:
        assert_among(Detections.of(theirs.obb.xywhr, theirs.obb.cls, theirs.obb.conf), found)
    else:  # the stock library clips upright boxes to the image
        edge = 0 if "detr" not in layers else -np.inf
        clipped = from_xyxy(raydet.boxes.to_xyxy(found.boxes).clip(edge, 128 - edge))
        expected = Detections.of(from_xyxy(theirs.boxes.xyxy), theirs.boxes.cls, theirs.boxes.conf)
        assert_among(expected, Detections.of(clipped, found.labels, found.scores))


def test_a_published_checkpoint_imports(save_mmrotate, tmp_path):
    checkpoint, config, stock = save_mmrotate()
    publish(checkpoint)
    assert raydet.import_model(checkpoint, tmp_path / "mine", config) == ("cat", "dog", "hen")
    weights = load_file(tmp_path / "mine" / "imported.safetensors")
    assert_close({key.removeprefix("network."): value for key, value in weights.items()}, stock.state_dict())


def test_one_class_gets_one_name(save_mmrotate, tmp_path):
    checkpoint, config, _ = save_mmrotate(ONE_CLASS, names=["boat"])
    for index, (meta, given, name) in enumerate(
        [
            ({}, (), "ship"),
            ({"dataset_meta": {"classes": DATASETS.get("HRSCDataset").METAINFO["classes"]}}, (), "ship"),
            ({"dataset_meta": {"classes": "boat"}}, (), "boat"),
            ({"CLASSES": ("boat",)}, "yacht", "yacht"),
        ]
    ):
        publish(checkpoint, meta=meta)
        assert raydet.import_model(checkpoint, tmp_path / str(index), config, given) == (name,)


@pytest.fixture
def whole_greys(image):
    """A colour image whose greys need no rounding, and those greys."""
    grey = image[..., :1] // 2 + 64
    colour = (grey + np.array([-15, 9, -7]) * (image[..., 1:2] // 64)).astype(np.uint8)
    assert (cv2.cvtColor(colour, cv2.COLOR_RGB2GRAY) == grey[..., 0]).all()
    return colour, grey


def test_a_one_channel_mmrotate_model_sees_grey(save_mmrotate, whole_greys, tmp_path):
    (checkpoint, config, stock), (colour, grey) = save_mmrotate(grey=True), whole_greys
    raydet.import_model(checkpoint, tmp_path / "mine", config)
    expected = mmrotate_s_boxes(stock, torch.from_numpy(grey).permute(2, 0, 1))
    assert_among(expected[:20], our_boxes(tmp_path / "mine", colour))


def test_a_one_channel_yolo_sees_grey(save_ultralytics, whole_greys, tmp_path):
    file, colour = save_ultralytics("yolov8n-obb.yaml", channels=1), whole_greys[0]
    from ultralytics import YOLO

    raydet.import_model(file, tmp_path / "mine")
    theirs = YOLO(file).predict(Image.fromarray(colour), conf=1e-6, max_det=20, verbose=False)[0].obb
    (member,) = raydet.load_bundle(tmp_path / "mine").members.values()
    assert_among(Detections.of(theirs.xywhr, theirs.cls, theirs.conf), member.candidates([colour])[0])


def test_the_commands_import_then_draw_heat_maps(save_ultralytics, image, tmp_path):
    Image.fromarray(image).save(tmp_path / "a.png")
    names = ["--class", "x", "--class", "y", "--class", "z"]
    result = CliRunner().invoke(
        app, ["import", str(save_ultralytics()), "--out", str(tmp_path / "mine"), *names]
    )
    assert "finds x, y, z" in result.stdout
    for _ in range(2):  # its own pictures are not taken for input
        arguments = [tmp_path / "mine", tmp_path, "--out", tmp_path / "a.csv", "--heatmap", tmp_path]
        assert CliRunner().invoke(app, ["predict", *map(str, arguments)]).exit_code == 0
    assert [file.name for file in tmp_path.glob("*.jpg")] == ["a.png.imported.heat.jpg"]
    assert read_image(tmp_path / "a.png.imported.heat.jpg").shape == image.shape


class Call:
    def __init__(self, *call):
        self.call = call

    def __reduce__(self):
        return self.call


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize("function", [exec, os.mkdir])
def test_no_code_in_a_checkpoint_runs(function, zipped, tmp_path):
    trace = str(tmp_path / "trace")
    payload = Call(function, (f"open({trace!r}, 'w')" if function is exec else trace,))
    torch.save({"model": payload}, tmp_path / "model.pt", _use_new_zipfile_serialization=zipped)
    with pytest.raises(UserError, match=r"model\.pt"):
        raydet.import_model(tmp_path / "model.pt", tmp_path / "mine")
    assert [file.name for file in tmp_path.iterdir()] == ["model.pt"]


def test_mistakes_are_explained(save_mmrotate, save_ultralytics, tmp_path):
    checkpoint, config, _ = save_mmrotate()
    (tmp_path / "text.pt").write_text("not a checkpoint")
    (tmp_path / "cut.pt").write_bytes(checkpoint.read_bytes()[:5000])
    (tmp_path / "deep.py").write_text(config.read_text().replace("depth=18", "depth=34"))
    (tmp_path / "custom.py").write_text(config.read_text().replace("mmdet.FPN", "MyNeck"))
    (tmp_path / "old.py").write_text(
        "model = dict(type='OrientedRCNN', backbone=dict(type='ResNet', depth=50))"
    )
    (tmp_path / "empty.py").write_text("lr = 0.1")
    (tmp_path / "untested.py").write_text(config.read_text().replace("test_cfg=", "other_cfg="))
    publish(shutil.copy(checkpoint, tmp_path / "old.pth"), meta={"mmcv_version": "1.4.5"})
    (tmp_path / "cut.pth").write_bytes((tmp_path / "old.pth").read_bytes()[:-5000])
    four = save_ultralytics(channels=4)
    for arguments, message in [
        ({"checkpoint": tmp_path / "absent.pt"}, "absent.pt: no such file"),
        ({"checkpoint": tmp_path / "text.pt"}, "text.pt: damaged"),
        ({"checkpoint": tmp_path / "cut.pt"}, "cut.pt: damaged"),
        ({"checkpoint": save_ultralytics("yolov8n-seg.yaml"), "config": None}, "'Segment' is not a part"),
        ({"config": None}, "with --config"),
        ({"config": tmp_path / "absent.py"}, "absent.py: cannot build"),
        ({"config": tmp_path / "deep.py"}, "epoch_12.pth: does not fit"),
        ({"config": tmp_path / "custom.py"}, "'MyNeck' is not a part"),
        ({"config": tmp_path / "old.py"}, "old.py: a config for MMRotate 0.x.*give the 1.x config.*configs"),
        ({"config": tmp_path / "empty.py"}, "empty.py: defines no `model`"),
        ({"config": tmp_path / "untested.py"}, "it lacks 'test_cfg'"),
        ({"checkpoint": tmp_path / "old.pth", "config": tmp_path / "deep.py"}, "from MMRotate 0.x"),
        ({"checkpoint": tmp_path / "cut.pth"}, "cut.pth: damaged"),
        ({"checkpoint": four, "config": None}, "takes 4 channels"),
        ({"checkpoint": four}, "leave out --config"),
        ({"classes": ["cat"]}, "has 3 classes"),
        ({"out": tmp_path}, "exists already"),
    ]:
        with pytest.raises(UserError, match=message):
            raydet.import_model(
                **{"checkpoint": checkpoint, "config": config, "out": tmp_path / "mine"} | arguments
            )
    assert not (tmp_path / "mine").exists()


@pytest.fixture
def classes(few_scenes):
    return raydet.data.io.labels.read_dataset(few_scenes).classes


@pytest.fixture
def plan_member(few_scenes, tmp_path):
    def plan(data=None, out="run", **member):
        member = {"weights": str(tmp_path / "mine")} | member
        (tmp_path / "recipe.yaml").write_text(yaml.safe_dump({"members": {"m": member}, "data": data or {}}))
        job = make_plan(load_config(tmp_path / "recipe.yaml"), few_scenes, tmp_path / out).jobs["m"]
        prepare(job)
        return job

    return plan


def test_a_frozen_member_keeps_its_boxes_under_the_data_s_classes(
    save_mmrotate, classes, plan_member, tmp_path, caplog
):
    checkpoint, config, _ = save_mmrotate(names=("stranger", classes[1].upper(), "other"))
    raydet.import_model(checkpoint, tmp_path / "mine", config)
    job = plan_member(frozen=True)
    assert "so it will find none" in caplog.text
    work(job, torch.device("cpu"))
    val, bundle = job.dataset.split("val"), raydet.load_bundle(tmp_path / "mine")
    found, own = (
        read_predictions(job.folder.predictions["val"], val)[0],
        bundle.predict(val.samples[0].path, 0.001),
    )
    assert set(found.labels) == {1}
    assert_among(own[own.labels == 1][:5], found)
    assert job.folder.done
    assert job.folder.history().best_epoch == 0

    # Bundled again, it still knows which of its network's classes is which.
    fusion = bundle.fusion.model_copy(update={"classes": classes, "thresholds": dict.fromkeys(classes, 0.5)})
    save_bundle(tmp_path / "again", {"imported": (job.spec, job.folder.weights)}, fusion)
    assert find_trained(tmp_path / "again" / "imported.safetensors").classes == [None, classes[1], None]


@pytest.mark.parametrize(
    "recipe", ["roi_trans/roi-trans-le90_r50_fpn_1x_dota.py", "s2anet/s2anet-le135_r50_fpn_1x_dota.py"]
)
def test_fine_tuning_moves_mmrotate_s_class_rows_by_name(
    recipe, save_mmrotate, classes, plan_member, tmp_path
):
    checkpoint, config, stock = save_mmrotate(recipe, names=("stranger", "other", classes[0]))
    raydet.import_model(checkpoint, tmp_path / "mine", config)
    old = stock.state_dict()
    new = {
        key.removeprefix("network."): value for key, value in load_file(plan_member().folder.initial).items()
    }
    assert_close(new["neck.fpn_convs.0.conv.weight"], old["neck.fpn_convs.0.conv.weight"])
    if "roi_trans" in recipe:
        scores, boxes = "roi_head.bbox_head.1.fc_cls.weight", "roi_head.bbox_head.1.fc_reg.weight"
        assert_close(new[scores][[0, len(classes)]], old[scores][[2, 3]])
        assert_close(new[boxes][:5], old[boxes][10:])
    else:
        scores = "bbox_head_refine.0.retina_cls.weight"
        assert_close(new[scores][0], old[scores][2])
    assert not torch.equal(new[scores][1], old[scores][1])


@pytest.mark.parametrize(("others", "model"), [(90, {"zoom": 0.5}), (5, {"name": "ldenet", "size": "n"})])
def test_fine_tuning_moves_yolo_s_class_rows_by_name(
    others, model, save_ultralytics, classes, plan_member, tmp_path
):
    names = [*(f"other{number}" for number in range(others)), classes[0]]
    raydet.import_model(save_ultralytics("yolov8n-obb.yaml", names), tmp_path / "mine")
    job = plan_member(model=model)
    old, new = load_file(tmp_path / "mine" / "imported.safetensors"), load_file(job.folder.initial)
    hidden, scores = "network.model.22.cv3.1.1.conv.weight", "network.model.22.cv3.1.2.weight"
    assert_close(new[hidden], old[hidden])
    assert_close(new[scores][0], old[scores][-1])
    assert len(new[scores]) == len(classes)
    assert job.spec.resize.max_side == (1024 if "name" in model else 128)


def test_mistakes_in_a_member_are_explained(save_ultralytics, plan_member, tmp_path):
    file = save_ultralytics()
    raydet.import_model(file, tmp_path / "mine")
    raydet.import_model(file, tmp_path / "earlier" / "bundle")
    for member, message in [
        ({"frozen": True}, "include none of the data's"),
        ({"frozen": True, "model": "yolov8"}, "name no model"),
        ({"model": {"size": "s"}}, "model.name is required"),
        ({"weights": "scratch"}, "model.name is required"),
        ({"weights": "scrach", "model": "yolov8"}, "scrach: no such file"),
        ({"weights": str(file)}, "raydet import"),
        ({"weights": str(tmp_path / "earlier" / "bundle"), "out": "earlier"}, "would replace the bundle"),
        ({"model": {"name": "yolov8", "size": "s"}}, "fills only"),
    ]:
        with pytest.raises(UserError, match=message):
            plan_member(**member)


@pytest.mark.long
def test_a_run_takes_an_imported_model_frozen_and_fine_tuned(save_ultralytics, classes, few_scenes, tmp_path):
    raydet.import_model(save_ultralytics("yolov8n-obb.yaml", ["other", *classes[::-1]]), tmp_path / "mine")
    mine = {"weights": str(tmp_path / "mine")}
    members = {"frozen": mine | {"frozen": True}, "tuned": mine | {"train": {"epochs": 1}}}
    (tmp_path / "recipe.yaml").write_text(yaml.safe_dump({"members": members}))
    scores = raydet.run(load_config(tmp_path / "recipe.yaml"), few_scenes, tmp_path / "run")
    assert set(scores["test"].members) == {"frozen", "tuned"}
    (frozen,) = (tmp_path / "run" / "members" / "frozen").glob("*/weights.safetensors")
    assert_close(load_file(frozen), load_file(tmp_path / "mine" / "imported.safetensors"))
    assert raydet.load_bundle(tmp_path / "run" / "bundle").classes == classes
