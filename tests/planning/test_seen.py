"""A run that starts from a bundle is never scored on what that bundle has learned from."""

import hashlib
import json
import shutil

import pytest

from raydet.config import load_config
from raydet.data.io.labels import read_dataset
from raydet.errors import UserError
from raydet.planning.plan import make_plan
from raydet.storage import Store
from raydet.tuning.sweep import Sweep


@pytest.fixture
def data(scenes, tmp_path):
    return shutil.copytree(scenes, tmp_path / "data")


@pytest.fixture
def weights(finished_run):
    return finished_run / "bundle" / "yolo.safetensors"


@pytest.fixture
def plan(recipe, data, weights, tmp_path):
    config = load_config(recipe, [f"members.yolo.weights={weights}"])
    return lambda: make_plan(config, data, tmp_path / "run")


def earlier_splits(dataset, split):
    """The scenes are named for the splits that the bundle knew them in."""
    return {sample.name.split("-")[0] for sample in dataset.split(split).samples}


def test_a_bundle_lists_its_train_and_val_images(finished_run, scenes):
    assert json.loads((finished_run / "bundle" / "seen.json").read_text()) == {
        hashlib.sha256(sample.path.read_bytes()).hexdigest()[:16]: sample.split
        for sample in read_dataset(scenes).samples
        if sample.split != "test"
    }


def test_a_carved_split_holds_back_what_the_weights_know(plan, recipe, data, tmp_path):
    shutil.rmtree(data / "ImageSets")
    assert "train" in earlier_splits(make_plan(load_config(recipe), data, tmp_path).dataset, "test")
    dataset = plan().dataset
    assert earlier_splits(dataset, "test") == {"test"}
    assert earlier_splits(dataset, "val") == {"val"}


@pytest.mark.parametrize(
    "tune", ["tune.space.members.yolo.weights=[scratch, {}]", "tune.rows.a.members.yolo.weights={}"]
)
def test_so_does_a_sweep_over_starting_weights(recipe, data, weights, tmp_path, tune):
    shutil.rmtree(data / "ImageSets")
    sweep = Sweep(load_config(recipe, [tune.format(weights)]), data, Store(tmp_path / "sweep"))
    assert earlier_splits(sweep.job.dataset, "val") == {"val"}


def test_known_images_leave_the_users_later_splits_and_stay_known(plan, data, caplog):
    images = data / "JPEGImages"
    (images / "train-0000.jpg").replace(images / "val-0000.jpg")
    (images / "val-0001.jpg").replace(images / "test-0000.jpg")
    shutil.copy(images / "train-0001.jpg", images / "train-0000.jpg")
    shutil.copy(images / "val-0002.jpg", images / "val-0001.jpg")
    planned = plan()
    assert [sample.name for sample in planned.dataset.samples if not sample.split] == [
        "test-0000.jpg",
        "val-0000.jpg",
    ]
    assert "2 val or test images, such as test-0000.jpg, are left out" in caplog.text
    assert (
        planned.inputs.seen[hashlib.sha256((images / "val-0000.jpg").read_bytes()).hexdigest()[:16]]
        == "train"
    )


def test_without_new_scenes_there_is_no_val(plan, data):
    shutil.rmtree(data / "ImageSets")
    for path in [*data.glob("*/val-*"), *data.glob("*/test-*")]:
        path.unlink()
    with pytest.raises(UserError, match="too few scenes are new"):
        plan()
