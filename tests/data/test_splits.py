import json
from collections import Counter, defaultdict
from dataclasses import replace

import cv2
import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

from raydet.boxes import Detections
from raydet.cli import app
from raydet.data.dataset import Dataset, Sample
from raydet.data.io.groups import with_groups
from raydet.data.pixels.similar import with_twins
from raydet.data.splits import carve
from raydet.errors import UserError

BOX = [20, 20, 12, 8, 0]


def frame(path, view, shot):
    """A generated camera view, under each shot's own light and noise, with an object somewhere."""
    scene, rng = np.random.default_rng(view).uniform(40, 200, (12, 16)), np.random.default_rng([view, shot])
    image = cv2.resize(scene, (128, 96), interpolation=cv2.INTER_CUBIC) * rng.uniform(0.5, 1.1)
    cv2.circle(image, rng.integers(96, size=2).tolist(), 8, 255, -1)
    Image.fromarray((image + rng.normal(0, 4, image.shape)).clip(0, 255).astype(np.uint8)).save(path)
    return path


def unseen(names, split=None):
    """Samples without images."""
    return [Sample(name, Detections.of(BOX), split=split) for name in names]


def carved(samples, tmp_path, **options):
    return carve(Dataset(("a", "rare"), tuple(samples), False), tmp_path, **options)


def splits_by(dataset, key):
    found = defaultdict(set)
    for sample in dataset.samples:
        found[key(sample.name)].add(sample.split)
    return list(found.values())


def test_views_stay_together_whatever_the_order(tmp_path):
    samples = [
        Sample(f"{shot}-{view}", Detections.of(BOX), frame(tmp_path / f"{shot}-{view}.jpg", view, shot))
        for view in range(20)
        for shot in range(3)
    ]
    dataset = carved(samples, tmp_path)
    assert all(len(splits) == 1 for splits in splits_by(dataset, lambda name: name[2:]))
    assert Counter(sample.split for sample in dataset.samples) == {"train": 42, "val": 9, "test": 9}
    assert len({sample.group for sample in dataset.samples}) == 20
    assert not any(sample.twin for sample in with_twins(dataset).samples)
    splits = [sample.split for sample in dataset.samples]
    assert [sample.split for sample in carved(samples[::-1], tmp_path).samples] == splits[::-1]
    assert [sample.split for sample in carved(samples, tmp_path, seed=1).samples] != splits


@pytest.mark.parametrize("tie", ["groups.csv", "pattern", "roboflow"])
def test_stated_groups_stay_together(tmp_path, tie):
    form = "{:02d}_jpg.rf.{:032x}.jpg" if tie == "roboflow" else "{:02d}_{}.jpg"
    names = [form.format(site, shot) for site in range(12) for shot in range(1 + site)]
    if tie == "groups.csv":
        (tmp_path / tie).write_text("image,group\n" + "".join(f"{name},{name[:2]}\n" for name in names))
    dataset = Dataset(("a",), tuple(unseen(names)), False)
    dataset = carve(with_groups(dataset, tmp_path, r"^(\d+)_\d" if tie == "pattern" else None), tmp_path)
    assert dataset.splits == ("train", "val", "test")
    assert all(len(splits) == 1 for splits in splits_by(dataset, lambda name: name[:2]))


def test_own_splits_are_kept_and_a_rare_class_is_shared_out(tmp_path):
    rare = [Sample(f"rare{i}", Detections.of(BOX, 1), split="train") for i in range(2)]
    samples = [*unseen(map(str, range(38)), "train"), *rare, *unseen("ab", "test"), *unseen("c")]
    dataset = carved(samples, tmp_path)
    assert Counter(sample.split for sample in dataset.samples) == {"train": 34, "val": 6, "test": 2, None: 1}
    assert [sample.name for sample in dataset.split("test").samples] == ["a", "b"]
    assert {sample.split for sample in dataset.samples if "rare" in sample.name} == {"train", "val"}
    assert carve(dataset, tmp_path) is dataset


def test_too_little_to_carve(tmp_path, caplog):
    assert carved(unseen("ab"), tmp_path).splits == ("train", "val")
    assert "spare a test split" in caplog.text
    with pytest.raises(UserError, match="all of one group"):
        carved([replace(sample, group="one") for sample in unseen("abcdefgh")], tmp_path)


def test_one_fixed_camera_is_split_with_a_warning(tmp_path, caplog):
    samples = [Sample(str(i), Detections.of(BOX), frame(tmp_path / f"{i}.png", 0, i)) for i in range(20)]
    assert carved(samples, tmp_path).splits == ("train", "val", "test")
    assert "most images show one view" in caplog.text


def test_very_many_frames_that_all_chain_are_split_with_only_their_copies_tied(tmp_path, caplog, monkeypatch):
    view, rng = np.asarray(Image.open(frame(tmp_path / "view.png", 0, 0))), np.random.default_rng(0)
    for i in range(20):
        Image.fromarray(view + rng.integers(12, size=view.shape, dtype=np.uint8) * (view < 240)).save(
            tmp_path / f"{i}.png"
        )
    samples = [
        Sample(f"{i}-{copy}", Detections.of(BOX), tmp_path / f"{i}.png") for i in range(20) for copy in "ab"
    ]
    with pytest.raises(UserError, match="near-duplicates"):
        carved(samples, tmp_path)
    monkeypatch.setattr("raydet.data.splits.MANY", len(samples))
    dataset = carved(samples, tmp_path)
    assert dataset.splits == ("train", "val", "test")
    assert all(len(splits) == 1 for splits in splits_by(dataset, lambda name: name[:-2]))
    assert "most images show one view" in caplog.text


def test_check_finds_each_problem(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for view, name in enumerate(["a", "cut", "resized", "b"]):
        frame(tmp_path / f"{name}.jpg", view, 0)
    frame(tmp_path / "twin.jpg", 0, 1)
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "cut.jpg").read_bytes()[:900])
    rows = [
        "a.jpg,car,60,50,40,20,30,128,96,train",
        "a.jpg,car,60,50,20,40,120,128,96,train",
        "a.jpg,Car,20,20,9,0,0,128,96,train",
        "a.jpg,car,500,20,9,9,0,128,96,train",
        "cut.jpg,,,,,,,,,train",
        "lost.jpg,,,,,,,,,train",
        "resized.jpg,,,,,,,640,480,train",
        "b.jpg,car,0,0,30,10,0,,,val",
        "twin.jpg,car,60,50,40,20,30,,,val",
    ]
    (tmp_path / "labels.csv").write_text(
        "\n".join(["image,class,cx,cy,w,h,angle_deg,width,height,split", *rows])
    )

    def check(*options):
        return CliRunner().invoke(app, ["data", "check", ".", *options], catch_exceptions=False)

    result = json.loads(check("--json").stdout)
    assert {(problem["kind"], problem["image"]) for problem in result["problems"]} == {
        ("unreadable image", "cut.jpg"),
        ("missing image", "lost.jpg"),
        ("wrong size", "resized.jpg"),
        ("degenerate box", "a.jpg"),
        ("doubled box", "a.jpg"),
        ("box outside image", "a.jpg"),
        ("similar class names", None),
        ("class absent from val", None),
        ("duplicate across splits", "twin.jpg"),
    }
    train, val = result["splits"].values()
    assert (train["images"], train["empty_images"], train["boxes"]) == (4, 3, 4)
    assert (val["classes"]["car"]["angle_deg"][::2], val["image_sizes"]) == ([0, 30], {"128x96": 2})
    assert np.ptp(np.asarray(Image.open("contact-sheet.boxes.jpg"))[50:], axis=2).max() > 100  # boxes on grey
    strict = check("--strict")
    assert strict.exit_code == 1
    assert "twin.jpg: in val, is a near-duplicate of 'a.jpg' in train" in strict.stdout
    with pytest.raises(UserError, match="would change the input"):
        check("--sheet", "a.jpg")


@pytest.mark.parametrize("seed", range(5))
def test_a_growing_data_set_never_moves_an_image_or_its_group_to_a_later_split(seed, tmp_path):
    samples = [
        replace(one, group=f"site-{row % (40 + row // 100 * 9)}")
        for row, one in enumerate(unseen(map(str, range(130))))
    ]
    before = carved(samples[:100], tmp_path, seed=seed)
    past = {sample.name: sample.split for sample in before.samples if sample.split != "test"}
    after = carved(samples, tmp_path, seed=seed + 1, past=past)
    groups = [
        {split: {one.group for one in data.split(split).samples} for split in data.splits}
        for data in (before, after)
    ]
    assert groups[0]["train"] <= groups[1]["train"]
    assert not groups[0]["val"] & groups[1]["test"]
    assert all(12 <= len(after.split(split).samples) <= 26 for split in ("val", "test"))
