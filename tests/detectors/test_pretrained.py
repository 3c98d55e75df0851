"""Published weights, with local files standing in for the publishers'."""

import re
import shutil
from urllib.error import URLError

import pytest
import timm
import torch
from huggingface_hub import constants
from safetensors.torch import load_file, save_file
from torch.testing import assert_close

from raydet.detectors.ultralytics import published
from raydet.errors import UserError
from raydet.nn.lsknet import VARIANTS, LSKNet


@pytest.fixture(autouse=True)
def release(tmp_path, monkeypatch):
    """Empty caches. Returns the folder that stands in for Ultralytics' release."""
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(published, "FOLDER", tmp_path / "cache")
    monkeypatch.setattr(published, "RELEASE", (release := tmp_path / "release").as_uri())
    release.mkdir()
    return release


def test_a_yolo_starts_from_its_publisher_s_file(make_job, save_ultralytics, release):
    # With 80 classes, the class branch is wider than that of the member.
    file = save_ultralytics("yolov8n-obb.yaml", [str(number) for number in range(80)])
    shutil.copy(file, release / "yolov8n-obb.pt")
    make_job("yolo", "weights=pretrained", out="first")
    shutil.rmtree(release)
    job = make_job("yolo", "weights=pretrained", out="cached")
    start = load_file(job.folder.initial)
    job.spec.architecture.build().load_state_dict(start)
    stock = torch.load(file, weights_only=False)["model"].float()
    assert_close(start["network.model.8.cv1.conv.weight"], stock.model[8].cv1.conv.weight)


@pytest.mark.parametrize("source", ["pretrained", "file"])
def test_ldenet_starts_from_the_layers_that_it_shares_with_yolov8(
    source, make_job, save_ultralytics, release, caplog
):
    file = shutil.copy(save_ultralytics("yolov8n-obb.yaml"), release / "yolov8n-obb.pt")
    model = "model={name: ldenet, size: n}"
    fresh = load_file(make_job("yolo", model, out="fresh").folder.initial)
    caplog.set_level("INFO", "raydet")
    start = load_file(
        make_job("yolo", model, f"weights={file if source == 'file' else source}").folder.initial
    )
    stock = torch.load(file, weights_only=False)["model"].float().state_dict()
    for key in ("model.0.conv.weight", "model.8.cv2.bn.running_var", "model.22.cv2.1.0.conv.weight"):
        assert_close(start[f"network.{key}"], stock[key])
    own = [key for key in start if re.search(r"\.m\.\d|\.offset\.", key)]  # DLCM's and DySample's
    assert own
    assert all(torch.equal(start[key], fresh[key]) for key in own)
    share = 1 - sum(start[key].numel() for key in own) / sum(map(torch.numel, start.values()))
    assert f"{share:.0%} of the weights start from" in caplog.text


@pytest.mark.parametrize("name", ["yolo", "rcnn"])
def test_a_failed_download_names_the_way_out(name, make_job, monkeypatch):
    def refuse(*args, **kwargs):
        raise URLError("no route")

    monkeypatch.setattr(timm.models._builder, "load_state_dict_from_hf", refuse)
    with pytest.raises(
        UserError, match=rf"cannot fetch.*(no route|No such file).*members\.{name}\.weights=scratch"
    ):
        make_job(name, "weights=pretrained")


@pytest.mark.parametrize("source", ["hub", "file"])
def test_a_timm_backbone_starts_from_its_classifier(source, make_job, monkeypatch, tmp_path):
    state = timm.create_model("resnet10t").state_dict()
    save_file(state, tmp_path / "file.safetensors")
    monkeypatch.setattr(timm.models._builder, "load_state_dict_from_hf", lambda *args, **kwargs: dict(state))
    job = make_job("rcnn", f"weights={'pretrained' if source == 'hub' else tmp_path / 'file.safetensors'}")
    assert_close(
        load_file(job.folder.initial)["network.backbone.body.layer3.0.conv1.weight"],
        state["layer3.0.conv1.weight"],
    )


def test_lsknet_starts_from_a_file_whose_content_is_in_the_fingerprint(make_job, tmp_path):
    file, folders = tmp_path / "lsk.pth.tar", set()
    for _ in range(2):
        state = LSKNet(*VARIANTS["lsknet_t"]).state_dict() | {"head.weight": torch.zeros(1000, 256)}
        torch.save({"state_dict": state, "args": pytest.ExitCode.OK}, file)
        job = make_job("rcnn", "model.backbone=lsknet_t", f"weights={file}")
        key = "block2.1.attn.spatial_gating_unit.conv_spatial.weight"
        assert_close(load_file(job.folder.initial)[f"network.backbone.body.{key}"], state[key])
        folders.add(job.folder.path)
    assert len(folders) == 2
    for backbone in ("lsknet_s", "resnet10t"):
        with pytest.raises(UserError, match=rf"lsk\.pth\.tar: does not fit.*{backbone}"):
            make_job("rcnn", f"model.backbone={backbone}", f"weights={file}")


@pytest.mark.parametrize(
    ("name", "change"), [("rcnn", "model.backbone=lsknet_t"), ("yolo", "model={name: ldenet, size: n}")]
)
def test_a_model_without_weights_to_fetch_says_so(name, change, make_job, caplog):
    make_job(name, change, "weights=pretrained")
    assert "starts from scratch" in caplog.text


@pytest.mark.parametrize(("model", "says"), [("yolov5", True), ("yolov8", False)])
def test_an_upright_detector_on_oriented_labels_says_so(model, says, make_job, caplog):
    make_job("yolo", f"model={model}")
    assert ("only upright boxes" in caplog.text) == says


def test_a_backbone_of_one_input_size_is_refused_before_training(make_job):
    with pytest.raises(UserError, match="images of any size"):
        make_job("rcnn", "model.backbone=maxvit_pico_rw_256")
