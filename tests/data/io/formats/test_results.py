import json
import math

import pytest
from PIL import Image

from raydet.boxes import Detections, corners
from raydet.data.dataset import Sample
from raydet.data.io.legend import Legend, sized_samples
from raydet.data.io.predictions import load_predictions
from raydet.errors import UserError

SIZED = [Sample("a.1.jpg", Detections.of(), size=(200, 100))]
UPRIGHT, TILTED = [50, 40, 40, 20, 0], [50, 40, 40, 20, math.radians(30)]
CORNERS = corners(Detections.of(TILTED).boxes)[0]
IDS = {"images": [{"id": 7, "file_name": "a.1.jpg"}], "categories": [{"id": 3, "name": "car"}]}


def spaced(values):
    return " ".join(map(str, values.ravel()))


def coco(**changes):
    return json.dumps([{"image_id": 7, "category_id": 3, "bbox": [30, 30, 40, 20], "score": 0.5} | changes])


@pytest.fixture
def read(tmp_path):
    def read(files, source="", names=None, angle=None, samples=SIZED):
        for name, text in {"ids.json": json.dumps(IDS), **files}.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(text)
        return load_predictions(tmp_path / source, Legend(names and tmp_path / names, angle, samples))

    return read


@pytest.mark.parametrize(
    ("files", "options", "box"),
    [
        ({"Task1_car.txt": f"a.1 0.5 {spaced(CORNERS)}"}, {}, TILTED),
        ({"Task2_car.txt": "a.1 0.5 30 30 70 50"}, {}, UPRIGHT),
        ({"a.1.txt": "1 .25 .4 .2 .2 .5", "classes.txt": "bus\ncar\n"}, {}, UPRIGHT),
        (
            {"labels/a.1.txt": f"4 {spaced(CORNERS / [200, 100])} .5", "data.yaml": "names: {4: car}"},
            {},
            TILTED,
        ),
        ({"a.1.txt": "1 .25 .4 .2 .2 .5", "n.yml": "names: [no, car]"}, {"names": "n.yml"}, UPRIGHT),
        ({"r.json": coco()}, {"source": "r.json", "names": "ids.json"}, UPRIGHT),
        (
            {"r.json": coco(image_id="a.1", category_name="car", poly=CORNERS.ravel().tolist())},
            {"source": "r.json"},
            TILTED,
        ),
        (
            {"r.json": coco(bbox=TILTED)},
            {"source": "r.json", "names": "ids.json", "angle": "mmrotate"},
            TILTED,
        ),
        (
            {"r.json": coco(bbox=[50, 40, 40, 20, -30])},
            {"source": "r.json", "names": "ids.json", "angle": "detectron2"},
            TILTED,
        ),
    ],
)
def test_every_format_gives_the_same_box(read, files, options, box):
    predictions = read(files, **options)
    [(image, found)] = predictions.images.items()
    assert (image.removesuffix(".jpg"), predictions.classes, found.scores.tolist()) == (
        "a.1",
        ("car",),
        [0.5],
    )
    assert found.boxes[0] == pytest.approx(box, abs=1e-4)


def test_an_image_name_may_start_with_a_hash(read):
    predictions = read({"Task2_car.txt": "# image score box\n#1 bay 0.5 30 30 70 50"})
    assert {name: found.boxes.tolist() for name, found in predictions.images.items()} == {"#1 bay": [UPRIGHT]}


def test_ultralytics_rotated_results_have_no_bbox(read):
    result = {"image_id": 7, "category_id": 3, "score": 0.5, "rbox": TILTED, "poly": CORNERS.ravel().tolist()}
    predictions = read({"r.json": json.dumps([result])}, "r.json", "ids.json")
    assert predictions.images["a.1.jpg"].boxes[0] == pytest.approx(TILTED, abs=1e-4)


def test_yolo_sizes_come_from_the_images(read, tmp_path):
    Image.new("RGB", (200, 100)).save(tmp_path / "b.png")
    found = read({"b.txt": "0 .25 .4 .2 .2 .5", "classes.txt": "car"}, samples=sized_samples(tmp_path))
    assert found.images["b"].boxes[0] == pytest.approx(UPRIGHT)


@pytest.mark.parametrize(
    ("files", "options", "cause"),
    [
        ({"other.json": "[]"}, {}, "no VOC, DOTA or YOLO results"),
        ({"Task1_car.txt": "a 0.5 1 2 3 4"}, {}, "line 1: too few values"),
        ({"Task1_car.txt": "", "Task2_car.txt": ""}, {}, "both rotated and upright"),
        ({"a.1.txt": "0 .2 .2 .2 .2 .5"}, {}, "Put classes.txt there"),
        ({"a.1.txt": "0 .2 .2 .2 .2", "classes.txt": "car"}, {}, "line 1: 5 values"),
        ({"a.1.txt": "1 .2 .2 .2 .2 .5", "classes.txt": "car"}, {}, "class 1 is not among the 1 names"),
        ({"a.1.txt": "0 50 40 40 20 .5", "classes.txt": "car"}, {}, "50 is not a fraction"),
        ({"a.1.txt": "0 -50 .2 .2 .2 .5", "classes.txt": "car"}, {}, "-50 is not a fraction"),
        ({"b.txt": "0 .2 .2 .2 .2 .5", "classes.txt": "car"}, {}, "no image 'b'"),
        ({"b.txt": "0 .2 .2 .2 .2 .5", "classes.txt": "car"}, {"samples": ()}, "--images"),
        ({"a.1.txt": "0 .2 .2 .2 .2 .5", "data.yaml": "nc: 1"}, {}, "holds no class names"),
        ({"a.1.txt": "0 .2 .2 .2 .2 .5", "data.yaml": "names: [a"}, {}, "correct the YAML"),
        ({"r.json": "[{"}, {"source": "r.json"}, "not JSON.* line 1"),
        ({}, {"source": "ids.json"}, "not COCO results"),
        ({"r.json": coco()}, {"source": "r.json"}, "Give --names"),
        ({"r.json": coco(score=None)}, {"source": "r.json"}, "result 1:\n  score"),
        ({"r.json": coco(bbox=None)}, {"source": "r.json", "names": "ids.json"}, "result 1: it has no box"),
        ({"r.json": coco(image_id=8)}, {"source": "r.json", "names": "ids.json"}, "no image_id 8"),
        ({"r.json": coco(category_id=0)}, {"source": "r.json", "names": "ids.json"}, "no category_id 0"),
        ({"r.json": coco(bbox=TILTED)}, {"source": "r.json", "names": "ids.json"}, "--coco-angle"),
    ],
)
def test_nothing_is_dropped_or_guessed(read, files, options, cause):
    with pytest.raises(UserError, match=cause):
        read(files, **options)


@pytest.mark.parametrize(
    ("changes", "name"),
    [
        ({"image_id": 7, "file_name": "007.jpg", "category_id": 1}, "bus"),  # Ultralytics
        ({"image_id": "a", "file_name": "a.jpg", "category_id": 2}, "car"),
        ({"image_id": "a", "category_id": 0}, "bus"),
        ({"image_id": "a", "category_id": 3}, "van"),
    ],
)
def test_a_yolos_json_shows_how_it_counts_its_classes(read, changes, name):
    files = {"r.json": coco(**changes), "data.yaml": "names: [bus, car, van]"}
    assert read(files, "r.json", "data.yaml").classes == (name,)
    with pytest.raises(UserError, match="count from 0 or 1"):
        read({"r.json": coco(image_id="a", category_id=1)}, "r.json", "data.yaml")
