import os

import pytest
import yaml

from raydet.config import load_config
from raydet.data.scenes import write_scenes

os.environ["HF_HUB_OFFLINE"] = "1"  # a test that would download fails instead

TINY = {
    "members": {
        "yolo": {
            "model": "yolov8",
            "weights": "scratch",
            "train": {"epochs": 6, "batch_size": 4, "lr": 0.003, "warmup_steps": 10, "val_every": 3},
        },
        "rcnn": {
            "model": {
                "name": "oriented-rcnn",
                "backbone": "resnet10t",
                "width": 16,
                "head_width": 64,
                "anchor_size": 4,
                "rois": 32,
                "proposals": 50,
            },
            "weights": "scratch",
            "train": {"epochs": 6, "batch_size": 4, "lr": 0.002, "warmup_steps": 10, "val_every": 3},
        },
    },
    "ensemble": {"method": "soft-nms", "calibrator": "linear"},
}


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scenes")
    write_scenes(folder, {"train": 96, "val": 12, "test": 8}, size=96)
    return folder


@pytest.fixture(scope="session")
def few_scenes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("few-scenes")
    write_scenes(folder, {"train": 7, "val": 3, "test": 2}, size=96, seed=1)
    return folder


@pytest.fixture(scope="session")
def recipe(tmp_path_factory):
    path = tmp_path_factory.mktemp("recipe") / "tiny.yaml"
    path.write_text(yaml.safe_dump(TINY, sort_keys=False))
    return path


@pytest.fixture(scope="session")
def finished_run(tmp_path_factory, recipe, scenes):
    """A real run of two small members on embedded Ray. Tests copy it before they change it."""
    from raydet.pipeline.run import run

    out = tmp_path_factory.mktemp("run")
    run(load_config(recipe), scenes, out)
    return out


@pytest.fixture
def make_job(recipe, few_scenes, tmp_path):
    """Prepared jobs on a few scenes. Overrides are below `members.NAME`."""
    from raydet.pipeline.plan import make_plan
    from raydet.training.prepare import prepare

    def make(name, *overrides, out="run"):
        config = load_config(recipe, [f"members.{name}.{override}" for override in overrides])
        job = make_plan(config, few_scenes, tmp_path / out).jobs[name]
        prepare(job)
        return job

    return make
