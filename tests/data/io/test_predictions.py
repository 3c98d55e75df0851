import csv
from functools import partial

import numpy as np
import pytest

from raydet import files
from raydet.boxes import Detections
from raydet.data.dataset import Dataset, Sample
from raydet.data.io import collector
from raydet.data.io.formats.csv import write_labels
from raydet.data.io.paired import Paired
from raydet.data.io.predictions import all_images, load_predictions, read_predictions, write_predictions
from raydet.errors import UserError

BOX = Detections.of([10, 10, 8, 4, 0])


def dataset(names, classes=("car",), oriented=True):
    return Dataset(tuple(classes), tuple(Sample(name, Detections.of()) for name in names), oriented)


def saved(path, names, classes=("car",), boxes=BOX):
    write_predictions(path, classes, [(name, boxes) for name in names])
    return path


def test_a_round_trip_keeps_digits_and_names(tmp_path):
    rng = np.random.default_rng(0)
    classes = ["=1+1", "'=a", "'tis", 'a, "b"', "烟", "@x"]
    names = ["-a.jpg", "+b/é.png", " c.jpg", "empty.jpg"]
    found = [Detections.of(rng.uniform(1, 99, (6, 5)), rng.permutation(6), rng.random(6)) for _ in range(3)]
    found.append(Detections.of())
    write_predictions(tmp_path / "a.csv", classes, zip(names, found, strict=True))

    rows = list(csv.reader((tmp_path / "a.csv").read_text(encoding="utf-8").splitlines()))
    assert not any(cell.startswith(tuple("=+-@")) for row in rows for cell in row[:2])
    assert rows[-1] == ["empty.jpg", *[""] * 7]
    assert list(load_predictions(tmp_path / "a.csv").images) == names
    for before, after in zip(
        found, read_predictions(tmp_path / "a.csv", dataset(names, classes)), strict=True
    ):
        assert after.boxes == pytest.approx(before.boxes, abs=1e-14)
        assert (after.labels.tolist(), after.scores.tolist()) == (
            before.labels.tolist(),
            before.scores.tolist(),
        )


@pytest.mark.parametrize(
    ("name", "index"), [("day/a", 0), ("/data/night/a.jpg", 1), ("b.1", 2), ("c.png", 4)]
)
def test_names_match_when_unique(tmp_path, name, index):
    labels = dataset(["day/a.jpg", "night/a.jpg", "day/b.1.jpg", "c.jpg", "c.png"])
    found = read_predictions(saved(tmp_path / "a.csv", [name]), labels)
    assert list(map(len, found)) == [i == index for i in range(5)]


@pytest.mark.parametrize(
    ("names", "name", "cause"),
    [
        (["a"], "car", "could be any of 'day/a.jpg', 'night/a.jpg'"),
        (["dusk/a.jpg"], "car", "no image 'dusk/a.jpg'"),
        (["x/b.jpg", "y/b.jpg"], "car", "both mean 'b.jpg'"),
        (["b"], "Car", "unknown class 'Car'"),
    ],
)
def test_nothing_is_dropped_or_guessed(tmp_path, names, name, cause):
    with pytest.raises(UserError, match=cause):
        read_predictions(
            saved(tmp_path / "a.csv", names, [name]), dataset(["day/a.jpg", "night/a.jpg", "b.jpg"])
        )


def test_upright_labels_get_upright_hulls(tmp_path):
    path = saved(tmp_path / "a.csv", ["a"], boxes=Detections.of([5, 5, 2, 2, np.pi / 4]))
    [found] = read_predictions(path, dataset(["a"], oriented=False))
    assert found.boxes[0, :4] == pytest.approx([5, 5, 8**0.5, 8**0.5])


def test_voc_results(tmp_path):
    (tmp_path / "comp4_det_test_fire_truck.txt").write_text("my image 0.9 0 0 10 4\r\n\n")
    (tmp_path / "comp3_det_val_car.txt").write_text("my image\t0.5 1 1 5 3\n")
    labels = dataset(["my image.jpg"], ["fire_truck", "car"])
    [found] = read_predictions(tmp_path, labels)
    assert found.boxes.tolist() == [[3, 2, 4, 2, 0], [5, 2, 10, 4, 0]]
    assert (found.labels.tolist(), found.scores.tolist()) == ([1, 0], [0.5, 0.9])
    assert len(read_predictions(tmp_path / "comp3_det_val_car.txt", labels)[0]) == 1

    (tmp_path / "comp3_det_val_car.txt").write_text("a 0.5 1 1 5\na high 1 1 5 3\n")
    with pytest.raises(UserError, match=r"(?s)line 1: too few values.*line 2: score is 'high'"):
        load_predictions(tmp_path)


def test_the_images_of_several_members(tmp_path):
    def members(*lists):
        return [load_predictions(saved(tmp_path / "a.csv", names)) for names in lists]

    assert all_images(members(["b", "c"], ["b.jpg", "a.jpg"])) == ["a.jpg", "b.jpg", "c"]
    with pytest.raises(UserError, match="shares no image"):
        all_images(members(["a"], ["b"]))


def test_raydets_own_files_have_no_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(collector, "MAX_BOXES", 3)
    monkeypatch.setattr(files, "read_text", partial(files.read_text, max_bytes=10))
    write_labels(tmp_path / "labels.csv", dataset(["a.jpg", "é.jpg"]))
    many = Detections.of([[5, 5, 2, 2, 0]] * 9)
    saved(tmp_path / "a.csv", ["é.jpg"], boxes=many)
    paired = Paired.read(tmp_path / "labels.csv", {"a": tmp_path / "a.csv"}, {}, ())
    assert len(paired.members["a"]["é.jpg"]) == 9

    (tmp_path / "a.csv").write_text(
        (tmp_path / "a.csv").read_text("utf-8"), "utf-16"
    )  # this is held in memory
    with pytest.raises(UserError, match="larger than the limit"):
        load_predictions(tmp_path / "a.csv")


@pytest.mark.parametrize("last", ["", "z.jpg\n", "image,class,cx,cy,w,h,angle_deg,score\n"])
def test_a_long_file_in_any_order_is_read_alike_in_blocks_and_by_rows(tmp_path, last):
    rng = np.random.default_rng(0)
    images, labels = rng.integers(40, size=1200), rng.integers(2, size=1200)
    numbers = rng.uniform([0, 0, 20, 1, -80, 0], [99, 99, 40, 19, 80, 1], (1200, 6))
    lines = [
        f"'=x\\{image}.jpg ,{'ab'[label]},{','.join(map(str, row))}\n"
        for image, label, row in zip(images, labels, numbers.tolist(), strict=True)
    ]
    lines[700:700] = ["\n", "empty.jpg,,,,,,,\n"]
    (file := tmp_path / "a.csv").write_text(
        f"Title\nimage,class,cx,cy,w,h,angle_deg,score\n{''.join(lines)}{last}"
    )
    saved = load_predictions(file)
    assert len(saved.images["empty.jpg"]) == 0
    for image in range(40):
        found, rows = saved.images[f"=x/{image}.jpg"], images == image
        assert [saved.classes[label] for label in found.labels] == ["ab"[label] for label in labels[rows]]
        assert np.column_stack([found.boxes, found.scores]) == pytest.approx(
            numbers[rows] * [1, 1, 1, 1, np.pi / 180, 1]
        )
