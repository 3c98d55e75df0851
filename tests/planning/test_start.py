"""A member that starts from a bundle keeps what it has learnt, and how it sees images."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
import yaml
from PIL import Image
from safetensors.torch import load_file

from raydet.config import load_config
from raydet.data.pixels.tiles import Tiling
from raydet.planning.plan import make_plan
from raydet.training.loop import work
from raydet.training.prepare import prepare

OWN, DATAS = Tiling(size=128, overlap=0.5), Tiling(size=256, overlap=0.25)


@pytest.fixture
def plan(finished_run, few_scenes, tmp_path):
    """Plans a member that starts from the finished run's `name`, with `spec` changed in its bundle."""

    def make(member, data={}, spec={}, imported=False, name="yolo", images=few_scenes):  # noqa: B006
        bundle = shutil.copytree(finished_run / "bundle", tmp_path / "bundle", dirs_exist_ok=True)
        manifest = json.loads((bundle / "manifest.json").read_text())
        for stored in manifest["members"].values():
            stored["spec"] |= spec
        if imported:
            del manifest["fusion"]["selection"]
        (bundle / "manifest.json").write_text(json.dumps(manifest))
        member = {"weights": str(bundle / f"{name}.safetensors")} | member
        (tmp_path / "recipe.yaml").write_text(yaml.safe_dump({"members": {"m": member}, "data": data}))
        return make_plan(load_config(tmp_path / "recipe.yaml"), images, tmp_path / "run")

    return make


@pytest.mark.parametrize(
    ("member", "tile", "own", "imported", "expected"),
    [
        ({"frozen": True}, None, OWN, False, OWN),
        ({"frozen": True}, 256, OWN, False, OWN),
        ({"frozen": True}, 256, None, False, None),
        ({"frozen": True}, 256, None, True, DATAS),
        ({"frozen": True, "model": {"tile": 256}}, None, OWN, False, DATAS),
        ({}, None, OWN, False, OWN),
        ({}, 256, OWN, False, DATAS),
    ],
)
def test_it_brings_its_tiles_and_its_scale(plan, member, tile, own, imported, expected, few_scenes, tmp_path):
    resize = {"zoom": 0.5, "max_side": 300}
    made = plan(member, {"tile": tile}, {"tiling": own and own.model_dump(), "resize": resize}, imported)
    spec = made.jobs["m"].spec
    assert (spec.tiling, spec.resize.model_dump()) == (expected, resize)
    assert make_plan(made.config, few_scenes, tmp_path / "run").jobs["m"].spec == spec  # from config.yaml


@pytest.mark.parametrize(
    ("frozen", "own", "expected"),
    [
        (True, (1500, 4000), (1500, 4000)),
        (False, (0, 4000), (0, 4000)),
        (False, (1500, 4000), (1000, 2000)),
        (False, (0, 60000), (1000, 2000)),
    ],
)
def test_it_brings_its_levels_unless_it_can_learn_ones_that_fit(
    plan, frozen, own, expected, few_scenes, tmp_path
):
    data = shutil.copytree(few_scenes, tmp_path / "data")
    for path in list((data / "JPEGImages").iterdir()):
        ramp = np.linspace(1000, 2000, 96).astype(np.uint16)
        Image.fromarray(np.tile(ramp, (96, 1))).save(path.with_suffix(".png"))
        path.unlink()
    assert plan({"frozen": frozen}, spec={"levels": own}, images=data).jobs["m"].spec.levels == expected


@pytest.mark.parametrize("name", ["yolo", "rcnn"])
def test_tuning_at_no_rate_on_a_few_mixed_sizes_changes_nothing(plan, name, few_scenes, tmp_path):
    data = shutil.copytree(few_scenes, tmp_path / "data")
    for path in sorted(data.glob("JPEGImages/train*"))[::3]:
        Image.open(path).crop((0, 0, 384, 288)).save(path)
    job = plan({"train": {"epochs": 2, "lr": 1e-9}}, name=name, images=data).jobs["m"]
    prepare(job)
    for pause in (1, None):
        work(replace(job, pause=pause), torch.device("cpu"))
    torch.testing.assert_close(load_file(job.folder.weights), load_file(job.start.weights), rtol=0, atol=1e-6)


def test_weights_that_find_nothing_here_learn_new_statistics(plan, few_scenes, tmp_path):
    data = shutil.copytree(few_scenes, tmp_path / "data")
    for path in data.glob("JPEGImages/*"):
        Image.open(path).point(lambda level: level // 32).save(path)
    job = plan({"train": {"epochs": 1, "lr": 1e-9}}, images=data).jobs["m"]
    prepare(job)
    work(job, torch.device("cpu"))
    old, new = (
        load_file(file)["network.model.0.bn.running_mean"] for file in (job.start.weights, job.folder.weights)
    )
    assert (new - old).norm() > old.norm() / 4
