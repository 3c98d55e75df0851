import numpy as np
import pytest
import torch
from PIL import Image

from raydet.bundle.folder import load_bundle, save_bundle
from raydet.bundle.manifest import read_manifest
from raydet.config import load_config
from raydet.data.io.predictions import read_predictions
from raydet.data.pixels.scenes import write_scenes
from raydet.ensemble import fit_fusion
from raydet.planning.plan import make_plan
from raydet.training.loop import work
from raydet.training.prepare import prepare


def test_a_bundle_scales_and_tiles_as_validation_did(recipe, tmp_path):
    write_scenes(tmp_path / "data", {"train": 3, "val": 2, "test": 1}, size=160)
    for path in sorted((tmp_path / "data" / "JPEGImages").iterdir()):
        grey = np.asarray(Image.open(path).convert("L"), dtype=np.uint16)
        Image.fromarray(29315 + 23 * grey).save(path.with_suffix(".png"))
        path.unlink()
    config = load_config(recipe, ["members.yolo=null", "members.rcnn.train.epochs=1", "data.tile=96"])
    job = make_plan(config, tmp_path / "data", tmp_path / "run").jobs["rcnn"]
    prepare(job)
    work(job, torch.device("cpu"))

    val = job.dataset.split("val")
    found = read_predictions(job.folder.predictions["val"], val)
    fusion = fit_fusion(val, {"rcnn": found}, config.ensemble)
    save_bundle(tmp_path / "bundle", {"rcnn": (job.spec, job.folder.weights)}, fusion)
    bundle, path = load_bundle(tmp_path / "bundle"), val.samples[0].path
    served = read_manifest(tmp_path / "bundle").read(path.read_bytes())
    assert (served == bundle.read(path)).all()
    assert found[0].boxes[:, :2].max() > 96
    assert bundle.members["rcnn"].predict(served).boxes == pytest.approx(found[0].boxes, abs=1e-2)
