import json
import shutil
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions, requires
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import raydet
from raydet.boxes import iou
from raydet.bundle import tracing
from raydet.data.io.labels import read_dataset
from raydet.detectors.precision import half_type
from raydet.devices import pick_device
from raydet.errors import UserError
from raydet.files import sha256
from raydet.inference.graph import Graph
from raydet.inference.heatmap import heat
from raydet.metrics import evaluate


@pytest.fixture(scope="module")
def exported(finished_run, tmp_path_factory):
    out = tmp_path_factory.mktemp("exported")
    assert set(raydet.export(finished_run / "bundle", out, fp32=True).values()) == {"OpenVINO, f32"}
    return out


def test_an_exported_bundle_gives_the_same_boxes_and_heat(finished_run, exported, scenes):
    eager, fast = (
        raydet.load_bundle(finished_run / "bundle"),
        raydet.load_bundle(exported, "cpu", heatmaps=True, streams=2),
    )
    assert fast.streams == 1
    image = eager.read(scenes / "JPEGImages" / "val-0000.jpg")
    assert heat(fast.members["rcnn"], image) == pytest.approx(heat(eager.members["rcnn"], image))
    for member in fast.members.values():
        next(member.source.parameters()).data.zero_()  # so that only the graphs can answer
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
    forward = tracing._Whole.forward
    monkeypatch.setattr(tracing._Whole, "forward", lambda *call: ((out := forward(*call))[0] + 1, *out[1:]))
    with pytest.raises(UserError, match=r"(?s)no member can be exported.*yolo.*gives other boxes"):
        raydet.export(finished_run / "bundle", tmp_path / "out")
    assert not list(tmp_path.iterdir())


def test_a_damaged_or_foreign_graph_is_refused(exported, tmp_path):
    bundle = shutil.copytree(exported, tmp_path / "bundle")
    shutil.copy(bundle / "rcnn.onnx", bundle / "yolo.onnx")
    with pytest.raises(UserError, match=r"yolo\.onnx.*checksum"):
        raydet.load_bundle(bundle)
    manifest = json.loads((bundle / "manifest.json").read_text())
    manifest["members"]["yolo"]["graphs"]["sha256"] = [sha256(bundle / "yolo.onnx")]
    (bundle / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(UserError, match="cannot run yolo"):
        raydet.load_bundle(bundle)


def test_the_runtime_loads_no_telemetry():
    program = "import sys, raydet.inference.graph; print('openvino_telemetry' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "False"


def test_a_graph_may_not_read_other_files(exported, tmp_path):
    onnx.save(onnx.load(exported / "yolo.onnx"), tmp_path / "a.onnx", save_as_external_data=True)
    with pytest.raises(UserError, match="would read other files"):
        Graph((tmp_path / "a.onnx").read_bytes(), half=False)


def test_half_precision_moves_boxes_only_a_little(finished_run, scenes):
    image = scenes / "JPEGImages" / "val-0000.jpg"
    right, ours = (
        raydet.load_bundle(finished_run / "bundle", half=half).predict(image, 0.01) for half in (False, True)
    )
    assert iou(right.boxes[:3], ours.boxes).max(axis=1).min() > 0.8
    assert np.array_equal(ours.scores, right.scores) == (half_type(pick_device()) is None)


LIGHT = """
import sys
from importlib.abc import MetaPathFinder

class Absent(MetaPathFinder):
    def find_spec(self, name, *_):
        if name in {absent!r}:
            raise ModuleNotFoundError(f"No module named {{name!r}}", name=name)

sys.meta_path.insert(0, Absent())
from raydet.cli import main
main()
"""


@pytest.fixture(scope="module")
def light():
    """Runs a command with only the packages that `pip install ./edge` brings."""
    wanted = tomllib.loads((Path(__file__).parents[2] / "edge/pyproject.toml").read_text())["project"]
    waiting, installed = wanted["dependencies"], {"raydet"}
    while waiting:
        one = Requirement(waiting.pop())
        if canonicalize_name(one.name) not in installed and (
            not one.marker or one.marker.evaluate({"extra": ""})
        ):
            installed.add(canonicalize_name(one.name))
            waiting += requires(one.name) or []
    owners = packages_distributions().items()
    absent = {module for module, names in owners if not installed & set(map(canonicalize_name, names))}
    assert {"torch", "ray", "mmrotate", "ultralytics", "scipy", "onnx"} <= absent
    command = [sys.executable, "-c", LIGHT.format(absent=absent - set(sys.stdlib_module_names))]
    return lambda *arguments: subprocess.run([*command, *map(str, arguments)], capture_output=True, text=True)


def test_the_light_install_predicts_draws_and_watches(light, exported, finished_run, scenes, tmp_path):
    frames = tmp_path / "frames"
    frames.mkdir()
    for index in range(4):
        shutil.copy(scenes / "JPEGImages" / f"val-000{index}.jpg", frames)
    done = light("predict", exported, frames, "--out", tmp_path / "light.csv", "--draw", tmp_path / "drawn")
    assert (done.returncode, done.stderr) == (0, "")
    assert raydet.predict(finished_run / "bundle", frames, tmp_path / "full.csv")
    pd.testing.assert_frame_equal(
        *(pd.read_csv(tmp_path / f"{one}.csv") for one in ("light", "full")), atol=0.1
    )
    done = light("watch", exported, frames, "--out", tmp_path / "events.jsonl", "--replay")
    assert done.returncode == 0, done.stderr


def test_the_light_install_says_what_it_lacks(light, exported, finished_run, scenes, tmp_path):
    for arguments, cause in [
        (
            ["predict", finished_run / "bundle", scenes / "JPEGImages/val-0000.jpg", "--out"],
            "is not exported, so it needs torch",
        ),
        (["run", "--data", scenes, "--out"], "pip install ."),
        (["watch", exported, "rtsp://127.0.0.1:1/camera", "--out"], "pip install './edge[video]'"),
    ]:
        done = light(*arguments, tmp_path / "out.csv")
        assert (done.returncode, len(done.stderr.splitlines())) == (2, 1), done.stderr
        assert cause in done.stderr


def test_a_folder_gives_the_same_file_on_any_number_of_threads(exported, scenes, tmp_path, monkeypatch):
    for threads in "1", "4":
        monkeypatch.setenv("OMP_NUM_THREADS", threads)
        assert raydet.predict(exported, scenes / "JPEGImages", tmp_path / threads, device="cpu")
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "1"), pd.read_csv(tmp_path / "4"), atol=0.02)
