import json
import shutil
import subprocess
import sys

import pytest

import raydet
from raydet.bundle import export as module
from raydet.data.io.labels import read_dataset
from raydet.errors import UserError
from raydet.files import sha256
from raydet.inference.heatmap import heat
from raydet.metrics import evaluate


@pytest.fixture(scope="module")
def exported(finished_run, tmp_path_factory):
    out = tmp_path_factory.mktemp("exported")
    assert set(raydet.export(finished_run / "bundle", out, fp32=True).values()) == {"OpenVINO, f32"}
    return out


def test_an_exported_bundle_gives_the_same_boxes_without_its_layers(finished_run, exported, scenes):
    eager, fast = raydet.load_bundle(finished_run / "bundle"), raydet.load_bundle(exported)
    image = eager.read(scenes / "JPEGImages" / "val-0000.jpg")
    assert heat(fast.members["rcnn"], image) == pytest.approx(heat(eager.members["rcnn"], image))
    for member in fast.members.values():
        next(member.detector.parameters()).data.zero_()
    images = [image, image[::-1], image[:, :70].repeat(3, axis=0)]
    for ours, right in zip(fast.predict_batch(images, 0.1), eager.predict_batch(images, 0.1), strict=True):
        assert ours.boxes == pytest.approx(right.boxes, abs=0.02)
        assert ours.scores == pytest.approx(right.scores, abs=1e-3)
    assert len(fast.predict(image, 0.1))


def test_an_exported_bundle_knows_what_it_has_learned_from(finished_run, exported):
    assert sha256(exported / "seen.json") == sha256(finished_run / "bundle" / "seen.json")


def test_the_default_precision_keeps_the_score(finished_run, scenes, tmp_path):
    raydet.export(finished_run / "bundle", tmp_path)
    data = read_dataset(scenes)

    def score(bundle):
        found = [bundle.predict(sample.path, 0.001) for sample in data.samples]
        return evaluate(data.truth, found, data.classes).map50

    assert score(raydet.load_bundle(tmp_path)) == pytest.approx(
        score(raydet.load_bundle(finished_run / "bundle")), abs=0.02
    )


def test_a_graph_that_differs_is_not_kept(finished_run, tmp_path, monkeypatch):
    forward = module._Method.forward
    monkeypatch.setattr(module._Method, "forward", lambda *call: [1.01 * one for one in forward(*call)])
    with pytest.raises(
        UserError, match=r"(?s)no member can be exported.*yolo.*differs from the network by 1\.0%"
    ):
        raydet.export(finished_run / "bundle", tmp_path / "out")
    assert not list(tmp_path.iterdir())


def test_a_damaged_or_foreign_graph_is_refused(exported, tmp_path):
    bundle = shutil.copytree(exported, tmp_path / "bundle")
    shutil.copy(bundle / "rcnn.0.onnx", bundle / "yolo.0.onnx")
    with pytest.raises(UserError, match=r"yolo\.0\.onnx.*checksum"):
        raydet.load_bundle(bundle)
    manifest = json.loads((bundle / "manifest.json").read_text())
    manifest["members"]["yolo"]["onnx"]["sha256"] = [sha256(bundle / "yolo.0.onnx")]
    (bundle / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(UserError, match="cannot run yolo"):
        raydet.load_bundle(bundle)


def test_the_runtime_loads_no_telemetry():
    program = "import sys, raydet.inference.runtime; print('openvino_telemetry' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "False"
