import shutil

import numpy as np
import pytest
from PIL import Image

import raydet
from raydet.config import load_config
from raydet.data.io.labels import read_dataset
from raydet.errors import UserError
from raydet.pipeline.folder import opened
from raydet.planning.plan import make_plan


@pytest.fixture
def data(few_scenes, tmp_path):
    return shutil.copytree(few_scenes, tmp_path / "data")


@pytest.fixture
def plan(recipe, data, tmp_path):
    return lambda *overrides: make_plan(load_config(recipe, overrides), data, tmp_path / "run")


def test_a_carved_split_is_repeatable_and_written_down(plan, data, tmp_path):
    shutil.rmtree(data / "ImageSets")
    first = plan()
    assert first.scored == ("val", "test")
    assert plan().fingerprint == first.fingerprint != plan("data.split_seed=1").fingerprint
    assert plan("data.test_share=0").scored == ("val",)
    with opened(first):
        written = read_dataset(tmp_path / "run" / "labels.csv").samples
    assert [(s.name, s.split, len(s.objects)) for s in written] == [
        (s.name, s.split, len(s.objects)) for s in first.dataset.samples
    ]


def test_deep_images_are_scaled_by_train_alone(plan, data):
    for path in sorted((data / "JPEGImages").iterdir()):
        top = 2000 if "train" in path.name else 9000
        ramp = np.linspace(1000, top, 96).astype(np.uint16)
        Image.fromarray(np.tile(ramp, (96, 1))).save(path.with_suffix(".png"))
        path.unlink()
    jobs = [plan(*more).jobs["yolo"] for more in ([], ["data.levels=image"], ["data.tile=96"])]
    assert [job.spec.levels for job in jobs] == [(1000, 2000), "image", (1000, 2000)]
    assert len({job.folder.path for job in jobs}) == 3
    Image.new("L", (96, 96)).save(data / "JPEGImages" / "val-0000.png")
    with pytest.raises(UserError, match=r"val-0000\.png: has 8-bit values.*data\.levels=image"):
        plan()


def test_shrinking_small_objects_away_is_pointed_out(plan, data, caplog):
    for path in (data / "JPEGImages").glob("train*"):
        Image.new("L", (3840, 2160)).save(path)
    plan("members.yolo.model.max_side=256", "data.tile=256")
    assert "data.tile" not in caplog.text
    plan("members.yolo.model.max_side=256")
    assert (
        "yolo: shrinking the images leaves 100% of the objects under 8 px. Set data.tile=256." in caplog.text
    )
    plan("members.yolo.model.zoom=0.1", "data.tile=256")
    assert "100% of the objects under 8 px. Set members.yolo.model.zoom=1." in caplog.text
    plan("members.yolo.model={zoom: 0.1, max_side: 256}")
    assert "Set members.yolo.model.zoom=1 and data.tile=256." in caplog.text


@pytest.mark.parametrize("stage", ["run", "train", "tune"])
def test_the_python_api_takes_a_recipes_name(stage, tmp_path):
    with pytest.raises(UserError, match=r"nowhere: no such file"):
        getattr(raydet, stage)("sweep-mcm", tmp_path / "nowhere", tmp_path / "out")
