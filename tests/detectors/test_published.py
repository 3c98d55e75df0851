"""`can_fetch`, with a server on this machine standing in for the publishers."""

import socket
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
import timm
from huggingface_hub import constants
from safetensors.torch import save
from torch.testing import assert_close

from raydet.config import ModelConfig
from raydet.detectors import published
from raydet.detectors.backbone import Backbone
from raydet.detectors.published import can_fetch
from raydet.detectors.ultralytics import published as ultralytics

RTMDET, YOLO = ModelConfig(name="rtmdet-r", backbone="resnet10t"), ModelConfig(name="yolov8")


@pytest.fixture
def publish_at(tmp_path, monkeypatch):
    monkeypatch.setattr(ultralytics, "FOLDER", tmp_path / "yolo")
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)

    def point(port):
        url = f"http://127.0.0.1:{port}"
        monkeypatch.setattr(ultralytics, "RELEASE", url)
        monkeypatch.setattr(constants, "ENDPOINT", url)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", url + "/{repo_id}/resolve/{revision}/{filename}"
        )

    return point


@pytest.fixture
def publisher(publish_at):
    state = SimpleNamespace(content=b"weights", missing=0, requests=[])

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            state.requests.append(self.path)
            self.send_response(200)
            self.send_header("Content-Length", str(len(state.content) + state.missing))
            self.send_header("ETag", "a" * 64)
            self.send_header("X-Repo-Commit", "b" * 40)
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(state.content)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        publish_at(server.server_port)
        yield state
        server.shutdown()


def test_a_backbone_is_fetched_silently_and_then_needs_no_network(publisher, capfd):
    state = timm.create_model("resnet10t").state_dict()
    publisher.content = save(state)
    assert can_fetch(RTMDET, oriented=False)
    assert capfd.readouterr() == ("", "")
    publisher.requests.clear()
    assert can_fetch(RTMDET, oriented=False)
    backbone = Backbone("resnet10t", [8, 16, 32])
    assert backbone.load_published()
    assert_close(backbone.body.layer3[0].conv1.weight, state["layer3.0.conv1.weight"])
    assert not publisher.requests


@pytest.mark.parametrize(
    ("name", "oriented", "file"),
    [("yolo11", False, "yolo11n.pt"), ("ldenet", False, "yolov8s.pt"), ("ldenet", True, "yolov8s-obb.pt")],
)
def test_a_yolo_s_file_is_fetched_once(name, oriented, file, publisher, capfd):
    assert all(can_fetch(ModelConfig(name=name), oriented) for _ in range(2))
    assert publisher.requests == [f"/{file}"]
    assert (ultralytics.FOLDER / file).read_bytes() == b"weights"
    assert capfd.readouterr() == ("", "")


def test_a_download_that_is_cut_short_is_not_kept(publisher):
    publisher.missing = 5
    assert not can_fetch(YOLO, oriented=False)
    assert not any(ultralytics.FOLDER.iterdir())


@pytest.mark.parametrize("model", [{"name": "s2anet", "backbone": "lsknet_t"}, {"name": "redet"}])
def test_some_models_have_no_published_weights(model, publisher):
    assert not can_fetch(ModelConfig(**model), oriented=True)
    assert not publisher.requests


@pytest.mark.parametrize("model", [RTMDET, YOLO], ids=["timm", "ultralytics"])
@pytest.mark.parametrize("listens", [False, True], ids=["refuses", "hangs"])
def test_a_dead_server_is_soon_given_up(model, listens, publish_at, monkeypatch, capfd):
    monkeypatch.setattr(published, "PATIENCE", 0.5)
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        if listens:
            server.listen()
        publish_at(server.getsockname()[1])
        start = time.monotonic()
        assert not can_fetch(model, oriented=False)
        assert time.monotonic() - start < 8
    assert capfd.readouterr() == ("", "")
