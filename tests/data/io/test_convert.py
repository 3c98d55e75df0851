import csv
import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import shapely
from PIL import Image
from shapely import Polygon
from typer.testing import CliRunner

from raydet.boxes import Detections, corners
from raydet.cli import app
from raydet.data.dataset import Dataset, Sample
from raydet.data.io.convert import write_dataset
from raydet.data.io.labels import read_dataset
from raydet.data.io.predictions import write_predictions
from raydet.errors import UserError

CLASSES = tuple(sorted(["=1+1", "'@a", "no", "007", "tower 2", "绝缘子", 'a,"b"', "fumée: #1"]))
OUTPUTS = [
    ("csv", "out.csv"),
    ("dota", "out"),
    ("yolo", "out"),
    ("yolo-obb", "out"),
    ("coco", "out"),
    ("coco", "out.json"),
    ("label-studio", "out.json"),
]


def generated(root, seed, oriented):
    rng, samples = np.random.default_rng(seed), []
    for index, name in enumerate(["-a.png", "day 1/é.1.PNG", "day 2/é.1.png", "烟%20#.png"]):
        size, count = tuple(rng.integers(200, 900, 2).tolist()), 6 * bool(index)
        angles = rng.uniform(-4, 4, (count, 1)) * oriented
        boxes = np.hstack([rng.uniform(0, 1, (count, 2)) * size, rng.uniform(2, 150, (count, 2)), angles])
        objects = Detections.of(boxes, rng.integers(len(CLASSES), size=count), 1, rng.random(count) < 0.3)
        (root / name).parent.mkdir(exist_ok=True)
        Image.new("1", size).save(root / name)
        samples.append(Sample(name, objects, root / name, size, ["train", "val", "test"][index % 3]))
    return Dataset(CLASSES, tuple(samples), oriented)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(("to", "out"), OUTPUTS)
def test_what_is_written_reads_back(tmp_path, to, out, seed):
    dataset = generated(tmp_path, seed, oriented=to != "yolo" and seed % 3 > 0)
    if seed == 5:
        dataset = replace(dataset, samples=tuple(replace(one, split="train") for one in dataset.samples))
    write_dataset(dataset, to, tmp_path / out)
    again = read_dataset(tmp_path / out)
    assert (len(again.samples), again.oriented, again.notes) == (4, dataset.oriented, ())
    for sample in dataset.samples:
        [copy] = [one for one in again.samples if one.name.endswith(sample.name)]
        assert (copy.split, copy.path.read_bytes()) == (sample.split, sample.path.read_bytes())
        assert [again.classes[i] for i in copy.objects.labels] == [CLASSES[i] for i in sample.objects.labels]
        for pair in zip(corners(sample.objects.boxes), corners(copy.objects.boxes), strict=True):
            assert Polygon(pair[0]).hausdorff_distance(Polygon(pair[1])) < 1e-3
        if to in ("csv", "dota", "coco"):
            assert copy.objects.difficult.tolist() == sample.objects.difficult.tolist()


def test_no_cell_is_a_formula(tmp_path):
    write_dataset(generated(tmp_path, 0, True), "csv", tmp_path / "out.csv")
    names = {
        cell for row in csv.reader((tmp_path / "out.csv").read_text("utf-8").splitlines()) for cell in row[:2]
    }
    assert {"'-a.png", "'=1+1"} <= names
    assert not any(name.startswith(tuple("=+-@")) for name in names)


def test_names_cannot_leave_the_folder_or_share_a_file(tmp_path):
    def named(*names):
        return Dataset(("a",), tuple(Sample(name, Detections.of()) for name in names), False)

    write_dataset(named("../../a.jpg", "/b.jpg", "C:/c.jpg"), "dota", tmp_path / "deep" / "out")
    written = {
        path.relative_to(tmp_path / "deep/out/labelTxt").as_posix() for path in tmp_path.rglob("*.txt")
    }
    assert written == {"a.txt", "b.txt", "C/c.txt"}
    with pytest.raises(UserError, match="would share one label file"):
        write_dataset(named("a.jpg", "a.png"), "dota", tmp_path / "other")
    assert not (tmp_path / "other").exists()


@pytest.fixture
def raydet(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    head = "image,class,cx,cy,w,h,angle_deg"
    (tmp_path / "labels.csv").write_text(
        f"{head},width,height\na.jpg,car,30,20,20,40,0,200,100\nb.jpg,car,30,20,20,40,0,200,100"
    )
    (tmp_path / "found.csv").write_text(
        f"{head},score\na.jpg,car,30,20,20,40,0,0.9\nb.jpg,car,90,60,9,9,0,0.1"
    )
    return lambda command: CliRunner().invoke(app, command.split(), catch_exceptions=False).stdout


def test_conversion_and_scoring_need_no_images(raydet):
    raydet("data convert labels.csv --to coco --out coco.json")
    raydet("data convert coco.json --to csv --out again.csv")
    assert read_dataset(Path("again.csv")).samples[0].size == (200, 100)
    assert json.loads(raydet("eval coco.json found.csv --format coco --json"))["map50"] == 0.5


def test_mistakes_go_back_for_relabelling(raydet):
    raydet("data convert labels.csv --predictions found.csv --to label-studio --out tasks.json")
    wrong, right = json.loads(Path("tasks.json").read_text())
    assert (wrong["data"]["image"], wrong["data"]["mistakes"]) == ("/data/local-files/?d=b.jpg", 2)
    [result] = right["predictions"][0]["result"]
    assert (result["score"], result["value"].pop("rectanglelabels")) == (0.9, ["car"])
    assert result["value"] == pytest.approx({"x": 10, "y": 0, "width": 10, "height": 40, "rotation": 0})

    raydet("data convert found.csv --to label-studio --out tasks.json --image-size 200x100 --min-score 0.5")
    tasks = json.loads(Path("tasks.json").read_text())
    assert [(len(task["predictions"][0]["result"]), "annotations" in task) for task in tasks] == [
        (1, False),
        (0, False),
    ]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("labels.csv --to csv --out labels.csv", "would change the input"),
        ("labels.csv --to yolo --out .", "exists already"),
        ("found.csv --to yolo --out new", "size of 'a.jpg', 'b.jpg' is unknown"),
        ("labels.csv --to csv --out a.csv --predictions found.csv", "only Label Studio"),
        ("labels.csv --to csv --out a.csv --encoding klingon", "not an encoding"),
        ("labels.csv --to csv --out a.csv --image-size big", "not a size"),
    ],
)
def test_mistaken_conversions(raydet, options, cause):
    with pytest.raises(UserError, match=cause):
        raydet(f"data convert {options}")


@pytest.mark.parametrize(("to", "out"), OUTPUTS)
def test_a_crowd_never_becomes_an_object_to_find(tmp_path, to, out, caplog):
    boxes = [[20, 20, 10, 8, 0], [40, 20, 10, 8, 0], [50, 60, 80, 30, 0]]
    objects = Detections.of(boxes, difficult=[False, True, False], crowd=[False, False, True])
    Image.new("1", (100, 80)).save(tmp_path / "a.png")
    write_dataset(Dataset(("a",), (Sample("a.png", objects, tmp_path / "a.png"),), False), to, tmp_path / out)
    [again] = read_dataset(tmp_path / out).truth
    kept = to in ("csv", "coco")
    assert again.difficult.tolist() == ([False, True, True] if kept or to == "dota" else [False, False])
    assert again.crowd.tolist() == ([False, False, True] if kept else [False] * len(again))
    assert ("no mark for crowds" in caplog.text) != kept


def test_an_image_that_was_not_predicted_has_no_mistakes(raydet, caplog):
    Path("labels.csv").write_text(Path("labels.csv").read_text() + "\nc.jpg,car,30,20,20,40,0,200,100")
    Path("found.csv").write_text("image,class,cx,cy,w,h,angle_deg,score\nb.jpg,car,30,20,20,40,0,0.9\nc.jpg")
    raydet("data convert labels.csv --predictions found.csv --to label-studio --out tasks.json --url-prefix=")
    tasks = json.loads(Path("tasks.json").read_text())
    assert [
        (task["data"]["image"], task["data"].get("mistakes"), "predictions" in task) for task in tasks
    ] == [
        ("c.jpg", 1, True),
        ("b.jpg", 0, True),
        ("a.jpg", None, False),
    ]
    assert "does not name 'a.jpg'" in caplog.text


def test_results_that_leave_out_a_few_images_found_nothing_there(raydet):
    rows = "".join(f"{index}.jpg,car,30,20,20,40,0,200,100\n" for index in range(10))
    Path("labels.csv").write_text(f"image,class,cx,cy,w,h,angle_deg,width,height\n{rows}")
    Path("Task2_car.txt").write_text("".join(f"{index} 0.9 20 0 40 40\n" for index in range(9)))
    raydet("data convert labels.csv --predictions Task2_car.txt --to label-studio --out tasks.json")
    assert [task["data"]["mistakes"] for task in json.loads(Path("tasks.json").read_text())] == [1] + [0] * 9


@pytest.mark.parametrize("oriented", [False, True])
def test_label_studio_takes_boxes_that_reach_past_the_edge(tmp_path, oriented):
    """The bounds are those of `RectangleValue` in label-studio-sdk 2.1."""
    boxes = np.random.default_rng(0).uniform([-20, -20, 1, 1, -2], [220, 120, 260, 120, 2], (300, 5))
    objects = Detections.of([*boxes * [1, 1, 1, 1, oriented], [100, 50, 210, 6, 0.45 * oriented]])
    dataset = Dataset(("a",), (Sample("a.jpg", objects, size=(200, 100)),), oriented)
    write_dataset(dataset, "label-studio", tmp_path / "tasks.json")
    [task] = json.loads((tmp_path / "tasks.json").read_text())
    for value in (result["value"] for result in task["annotations"][0]["result"]):
        assert max(value[key] for key in ("x", "y", "width", "height")) <= 100
        assert 0 <= value["rotation"] <= 360 * oriented
    [again] = read_dataset(tmp_path / "tasks.json").truth
    before, after = (
        shapely.intersection(shapely.polygons(corners(one.boxes)), shapely.box(0, 0, 200, 100))
        for one in (objects, again)
    )
    assert shapely.area(before - after).max() < 1e-3
    assert (shapely.area(after - before) < 1e-3).mean() > 0.97  # the rest lie across the bottom right corner


def test_upright_boxes_are_written_with_no_angle(tmp_path):
    objects = Detections.of([[30, 20, 10, 40, 0], [30, 20, 40, 10, np.pi], [30, 20, 10, 40, 0.5]])
    write_dataset(Dataset(("a",), (Sample("a.jpg", objects),), True), "csv", tmp_path / "labels.csv")
    write_predictions(tmp_path / "found.csv", ["a"], [("a.jpg", objects)])
    for path in (tmp_path / "labels.csv", tmp_path / "found.csv"):
        rows = [row[4:7] for row in csv.reader(path.read_text().splitlines())]
        assert rows[1:3] == [["10.0", "40.0", "0.0"], ["40.0", "10.0", "0.0"]]
        assert rows[3][:2] == ["40.0", "10.0"]
        assert read_dataset(path).truth[0].boxes.tolist() == objects.boxes.tolist()


@pytest.mark.parametrize("source", ["found", "found.zip"])
def test_csv_in_a_folder_or_a_zip_names_all_that_was_predicted(raydet, monkeypatch, tmp_path, source):
    monkeypatch.setenv("RAYDET_CACHE", str(tmp_path / "cache"))
    header, rows = (
        "image,class,cx,cy,w,h,angle_deg",
        [f"{index}.jpg,car,30,20,20,40,0" for index in range(10)],
    )
    Path("labels.csv").write_text(f"{header},width,height\n" + "".join(f"{row},200,100\n" for row in rows))
    Path("found").mkdir()
    Path("found/p.csv").write_text(f"{header},score\n" + "".join(f"{row},0.9\n" for row in rows[:9]))
    shutil.make_archive("found", "zip", "found")
    raydet(f"data convert labels.csv --predictions {source} --to label-studio --out tasks.json")
    tasks = json.loads(Path("tasks.json").read_text())
    assert [task["data"].get("mistakes") for task in tasks] == [0] * 9 + [None]


def test_any_difficulty_but_zero_is_difficult_in_coco(tmp_path):
    marks = [2, "1", True, 0, "0", "", None]
    document = {
        "images": [{"id": 1, "file_name": "a.jpg"}],
        "categories": [{"id": 1, "name": "car"}],
        "annotations": [
            {"image_id": 1, "category_id": 1, "bbox": [0, 0, 8, 4], "difficult": mark} for mark in marks
        ],
    }
    (tmp_path / "a.json").write_text(json.dumps(document))
    assert read_dataset(tmp_path / "a.json").truth[0].difficult.tolist() == [True] * 3 + [False] * 4
