import json

import numpy as np
import pytest
from PIL import Image

from raydet.config import load_config
from raydet.pipeline import folder
from raydet.planning.inputs import Inputs
from raydet.planning.plan import make_plan
from raydet.storage import Store
from raydet.tuning.sweep import Sweep


@pytest.fixture
def write(tmp_path):
    """Labels of 60 unlike images without splits, with classes drawn from a seed."""
    rng = np.random.default_rng(0)
    for index in range(60):
        Image.fromarray(rng.integers(256, size=(96, 96), dtype=np.uint8)).save(tmp_path / f"{index}.png")

    def labels(seed):
        classes = np.random.default_rng(seed).choice(list("abcd"), 60)
        rows = [f"{index}.png,{name},40,40,30,20,0" for index, name in enumerate(classes)]
        (tmp_path / "boxes.csv").write_text("\n".join(["image,class,cx,cy,w,h,angle_deg", *rows]))
        return tmp_path / "boxes.csv"

    return labels


def splits(inputs):
    return {sample.name: sample.split for sample in inputs.labels.samples}


@pytest.mark.parametrize(
    "change", ["data.rename.a=b", "data.ignore=[a, c]", "data.rename={a: z, b: z, c: z}"]
)
def test_changing_classes_moves_no_image(recipe, write, change):
    before, after = (Inputs(load_config(recipe, changes), write(0)) for changes in ([], [change]))
    assert len(after.labels.classes) < 4
    assert splits(after) == splits(before)


def test_a_run_folder_keeps_its_splits_when_labels_are_mended(recipe, write, tmp_path):
    config, store = load_config(recipe), Store(tmp_path / "run")
    with folder.opened(first := make_plan(config, write(0), store)):
        assert make_plan(config, write(0), store).fingerprint == first.fingerprint
    mended = write(1)
    assert splits(Inputs(config, mended)) != splits(first.inputs)
    assert splits(Inputs(config, mended, out=store)) == splits(first.inputs)
    assert splits(Inputs(load_config(recipe, ["data.split_seed=1"]), mended, out=store)) != splits(
        first.inputs
    )

    (tmp_path / "groups.csv").write_text(
        "\n".join(["image,group", *(f"{i}.png,{i // 3}" for i in range(60))])
    )
    grouped = splits(Inputs(config, mended, out=store))
    assert all(grouped[f"{i}.png"] == grouped[f"{i - i % 3}.png"] for i in range(60))


def test_a_sweep_of_format_1_keeps_the_splits_that_followed_its_changed_classes(recipe, write, tmp_path):
    config = load_config(
        recipe, ["data.rename={a: z, b: z, c: z}", "tune.space.members.yolo.train.lr=[0.1, 0.2]"]
    )
    labels, store = write(0), Store(tmp_path / "sweep")
    store.path.mkdir()
    (store.path / "tune.json").write_text(json.dumps({"format_version": 1, "fingerprint": "f"}))
    kept = splits(Sweep(config, labels, store).inputs)
    labels.write_text(labels.read_text().replace(",a,", ",z,").replace(",b,", ",z,").replace(",c,", ",z,"))
    assert kept == splits(Inputs(load_config(recipe), labels))
