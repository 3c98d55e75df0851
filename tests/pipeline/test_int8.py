import json
import shutil
from dataclasses import replace

import numpy as np
import onnx
import pytest
from typer.testing import CliRunner

import raydet
from raydet.bundle.manifest import read_manifest
from raydet.cli import app
from raydet.data.io.labels import read_dataset
from raydet.data.pixels.scenes import write_scenes
from raydet.data.seen import SEEN_FILE, read_seen
from raydet.errors import UserError
from raydet.files import sha256
from raydet.metrics import evaluate
from raydet.pipeline import int8


def val_map50(bundle, scenes):
    val, bundle = read_dataset(scenes).split("val"), raydet.load_bundle(bundle, "cpu")
    return evaluate(val.truth, bundle.predict([one.path for one in val.samples], 0), val.classes).map50


def test_a_member_that_int8_would_spoil_stays_as_it_is_and_the_fusion_is_fitted_again(
    finished_run, scenes, tmp_path, monkeypatch
):
    real, source = int8.quantized, finished_run / "bundle"

    def quantized(member, images):
        rounded, blind = real(member, images[:12]), member.spec.model_copy(update={"min_score": 1})
        return replace(rounded, spec=blind) if member.spec.architecture.library == "ultralytics" else rounded

    monkeypatch.setattr(int8, "quantized", quantized)  # the better member finds nothing in int8
    monkeypatch.setattr(int8, "MOST_LOSS", 0.05)  # val has 12 images
    runs_on = raydet.export(source, tmp_path, fp32=True, int8=True, data=scenes)
    assert runs_on == {"yolo": "OpenVINO, f32", "rcnn": "OpenVINO, int8"}
    assert val_map50(tmp_path, scenes) >= val_map50(source, scenes) - 0.05
    weights = onnx.load(tmp_path / "rcnn.onnx").graph.initializer
    assert sum(np.prod(one.dims) for one in weights if one.data_type == onnx.TensorProto.INT8) > 2_000_000
    old, new = read_manifest(source), read_manifest(tmp_path)
    assert new.fusion.members["rcnn"] != old.fusion.members["rcnn"]
    assert (new.fusion.recipe, len(new.fallbacks)) == (old.fusion.recipe, len(old.fallbacks))
    with pytest.raises(UserError, match="fitted to int8 already"):
        raydet.export(tmp_path, tmp_path / "again")


def chosen(bundle, data):
    images = int8.read_images(bundle, read_manifest(bundle), data, {}, (), None)
    splits = (
        {one.path.name.partition("-")[0] for one in part} for part in (images.train, images.val.samples)
    )
    return *splits, images.enough


@pytest.mark.parametrize(
    "named",
    [{"train": "train", "val": "val", "test": "test"}, {"train": "train", "val": "val", "test": "train"}, {}],
)
def test_no_test_image_is_used_whichever_splits_the_run_carved(finished_run, scenes, monkeypatch, named):
    whole = read_dataset(scenes)
    given = replace(whole, samples=tuple(replace(one, split=named.get(one.split)) for one in whole.samples))
    monkeypatch.setattr(int8, "read_dataset", lambda *_, **__: given)
    assert chosen(finished_run / "bundle", scenes) == ({"train"}, {"val"}, True)


def test_nothing_is_fitted_on_far_fewer_images_than_before(finished_run, scenes, monkeypatch):
    val = read_dataset(scenes).split("val")
    monkeypatch.setattr(int8, "read_dataset", lambda *_, **__: replace(val, samples=val.samples[:5]))
    assert chosen(finished_run / "bundle", scenes) == ({"val"}, {"val"}, False)


def test_nothing_is_fitted_on_images_that_the_bundle_trained_on(finished_run, scenes, tmp_path):
    bundle = shutil.copytree(finished_run / "bundle", tmp_path / "bundle")
    seen = json.loads((bundle / SEEN_FILE).read_text())
    (bundle / SEEN_FILE).write_text(json.dumps(dict.fromkeys(seen, "train")))  # as after folds
    assert chosen(bundle, scenes)[1:] == ({"train", "val"}, False)


def test_new_images_that_it_used_are_recorded_as_val(finished_run, tmp_path, monkeypatch):
    write_scenes(tmp_path / "site", {"val": 3, "test": 2}, seed=7)
    monkeypatch.setattr(int8, "quantized", lambda member, _: replace(member, int8=True))
    words = [finished_run / "bundle", "--out", tmp_path / "small", "--int8", "--data", tmp_path / "site"]
    result = CliRunner().invoke(app, ["export", *map(str, words), "--coco-angle", "mmrotate"])
    assert result.exit_code == 0, result.output
    old, new = (read_seen([str(one)]) for one in (finished_run / "bundle", tmp_path / "small"))
    used = read_dataset(tmp_path / "site").split("val").samples
    assert new == old | {sha256(one.path)[:16]: "val" for one in used} != old


def test_mistakes_are_refused_before_any_work(finished_run, scenes, tmp_path):
    first = read_dataset(scenes).classes[0]
    for options, cause in [
        ({"int8": True}, "--int8 needs labelled images"),
        ({"data": scenes}, "--int8 needs labelled images"),
        ({"int8": True, "data": scenes, "rename": {first: "owl"}}, "has no class 'owl'"),
    ]:
        with pytest.raises(UserError, match=cause):
            raydet.export(finished_run / "bundle", tmp_path / "out", **options)
    assert not list(tmp_path.iterdir())
