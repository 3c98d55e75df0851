"""Published weights, with local files standing in for the publishers'."""

import shutil
from pathlib import Path
from urllib.error import URLError

import pytest
import timm
import torch
from safetensors.torch import load_file, save_file
from torch.testing import assert_close

from raydet.detectors.ultralytics import published
from raydet.errors import UserError
from raydet.nn.lsknet import VARIANTS, LSKNet


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(published, "FOLDER", tmp_path / "cache")


@pytest.mark.usefixtures("cache")
def test_a_yolo_starts_from_its_publisher_s_file(make_job, save_ultralytics, monkeypatch):
    # With 80 classes, the class branch is wider than that of the member.
    file, fetched = save_ultralytics("yolov8n-obb.yaml", [str(number) for number in range(80)]), []

    def download(url, to):
        fetched.append(Path(url).name)
        shutil.copy(file, to)

    monkeypatch.setattr(torch.hub, "download_url_to_file", download)
    jobs = [make_job("yolo", "weights=pretrained", out=out) for out in "ab"]
    assert fetched == ["yolov8n-obb.pt"]
    start = load_file(jobs[1].folder.initial)
    jobs[1].spec.architecture.build().load_state_dict(start)
    stock = torch.load(file, weights_only=False)["model"].float()
    assert_close(start["network.model.8.cv1.conv.weight"], stock.model[8].cv1.conv.weight)


@pytest.mark.usefixtures("cache")
@pytest.mark.parametrize("name", ["yolo", "rcnn"])
def test_a_failed_download_names_the_way_out(name, make_job, monkeypatch):
    def refuse(*args, **kwargs):
        raise URLError("no route")

    monkeypatch.setattr(torch.hub, "download_url_to_file", refuse)
    monkeypatch.setattr(timm.models._builder, "load_state_dict_from_hf", refuse)
    with pytest.raises(UserError, match=rf"cannot fetch.*no route.*members\.{name}\.weights=scratch"):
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
def test_a_model_without_published_weights_says_so(name, change, make_job, caplog):
    make_job(name, change, "weights=pretrained")
    assert "starts from scratch" in caplog.text


@pytest.mark.parametrize(("model", "says"), [("yolov5", True), ("yolov8", False)])
def test_an_upright_detector_on_oriented_labels_says_so(model, says, make_job, caplog):
    make_job("yolo", f"model={model}")
    assert ("only upright boxes" in caplog.text) == says


def test_a_backbone_of_one_input_size_is_refused_before_training(make_job):
    with pytest.raises(UserError, match="images of any size"):
        make_job("rcnn", "model.backbone=maxvit_pico_rw_256")
