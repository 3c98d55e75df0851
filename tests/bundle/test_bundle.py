import json
import shutil

import numpy as np
import pytest
from PIL import Image

import raydet
from raydet.boxes import Detections, is_upright
from raydet.data.io.labels import read_dataset
from raydet.data.io.predictions import load_predictions, read_predictions
from raydet.data.pixels.images import read_image
from raydet.data.pixels.resize import Resize
from raydet.data.pixels.sheet import class_colour
from raydet.errors import UserError
from raydet.inference.draw import draw
from raydet.inference.member import Member
from raydet.metrics import evaluate


@pytest.fixture
def bundle(finished_run, tmp_path):
    return shutil.copytree(finished_run / "bundle", tmp_path / "a copy")


@pytest.fixture(scope="module")
def loaded(finished_run):
    return raydet.load_bundle(finished_run / "bundle")


def test_a_copied_bundle_gives_the_reported_score(bundle, finished_run, scenes, tmp_path):
    test = read_dataset(scenes).split("test")
    raydet.predict(bundle, [sample.path for sample in test.samples], tmp_path / "boxes.csv", min_score=0.001)
    scores = evaluate(
        [s.objects for s in test.samples], read_predictions(tmp_path / "boxes.csv", test), test.classes
    )
    reported = json.loads((finished_run / "metrics.json").read_text())["test"]["ensemble"]
    assert scores.map50 == pytest.approx(reported["map50"], abs=1e-4)
    assert {path.suffix for path in bundle.iterdir()} == {".json", ".safetensors"}


def test_the_default_is_the_operating_thresholds(loaded, scenes):
    image = scenes / "JPEGImages" / "val-0000.jpg"
    everything, kept = loaded.predict(image, min_score=0), loaded.predict(image)
    floors = [loaded.fusion.thresholds[loaded.classes[label]] for label in everything.labels]
    assert kept.scores.tolist() == everything.scores[everything.scores >= floors].tolist()
    assert len(kept) < len(everything)


@pytest.mark.parametrize("name", ["yolo", "rcnn"])
def test_boxes_are_in_the_original_images_pixels(loaded, scenes, name):
    image, member = read_image(scenes / "JPEGImages" / "val-0000.jpg"), loaded.members[name]
    halving = Member(member.spec.model_copy(update={"resize": Resize(max_side=96)}), member.detector)
    large = halving.predict(image.repeat(2, axis=0).repeat(2, axis=1))
    assert len(large)
    assert large.boxes == pytest.approx(member.predict(image).boxes * [2, 2, 2, 2, 1])


def test_upright_data_gets_upright_boxes_within_the_cap(loaded, scenes):
    member = loaded.members["rcnn"]
    upright = Member(member.spec.model_copy(update={"oriented": False, "max_boxes": 3}), member.detector)
    found = upright.predict(read_image(scenes / "JPEGImages" / "val-0000.jpg"))
    assert len(found) == 3
    assert is_upright(found.boxes).all()


@pytest.mark.parametrize("name", ["yolo", "rcnn"])
def test_a_batch_gives_each_image_its_own_boxes(loaded, scenes, name):
    first, second = (read_image(scenes / "JPEGImages" / f"val-000{index}.jpg") for index in (0, 1))
    images, member = [first, np.tile(first, (2, 1, 1)), second, first[:1, :1]], loaded.members[name]
    for image, together in zip(images, member.predict_batch(images), strict=True):
        assert together.scores[:5] == pytest.approx(member.predict(image).scores[:5], abs=1e-4)


def edit(bundle, change):
    tree = json.loads((bundle / "manifest.json").read_text())
    change(tree)
    (bundle / "manifest.json").write_text(json.dumps(tree))


def network(tree, name):
    return tree["members"][name]["spec"]["architecture"]["network"]


def other_answers(tree):
    tree["libraries"]["timm"] = "0.1"
    for row in tree["members"]["rcnn"]["probe"]:
        row["box"][0] += 3


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda b: (b / "yolo.safetensors").write_bytes(b"x"), "checksum"),
        (lambda b: (b / "rcnn.safetensors").unlink(), "missing"),
        (lambda b: (b / "manifest.json").write_text("{"), "damaged"),
        (lambda b: (b / "manifest.json").unlink(), "not a bundle"),
        (lambda b: edit(b, lambda t: t.update(format_version=99)), "newer raydet"),
        (lambda b: edit(b, lambda t: t["members"].pop("yolo")), "other members"),
        (lambda b: edit(b, lambda t: network(t, "rcnn")["neck"].update(type="os.getcwd")), "not a part"),
        (lambda b: edit(b, lambda t: network(t, "yolo").update(activation="print()")), "activation"),
        (lambda b: edit(b, other_answers), "no longer gives the answers.*timm==0.1"),
    ],
)
def test_a_damaged_bundle_is_refused(bundle, damage, message):
    damage(bundle)
    with pytest.raises(UserError, match=message):
        raydet.load_bundle(bundle)


def test_predict_names_images_by_folder_and_survives_a_bad_one(bundle, scenes, tmp_path):
    source = tmp_path / "in"
    for place in ("north", "south"):
        (source / place).mkdir(parents=True)
        shutil.copy(scenes / "JPEGImages" / "val-0000.jpg", source / place / "tower.JPG")
    (source / "broken.png").write_text("no")
    original = (source / "north" / "tower.JPG").read_bytes()
    for _ in range(2):  # the second time, the pictures are in the folder too
        with pytest.raises(UserError, match=r"(?s)2 of 3 images.*broken\.png"):
            raydet.predict(bundle, [source], tmp_path / "boxes.csv", draw_to=source)
    assert list(load_predictions(tmp_path / "boxes.csv").images) == ["north/tower.JPG", "south/tower.JPG"]
    assert Image.open(source / "north" / "tower.JPG.boxes.jpg").width >= 960
    assert (source / "north" / "tower.JPG").read_bytes() == original


def test_drawing_outlines_the_turned_box():
    picture = np.asarray(
        draw(np.zeros((960, 960, 3), np.uint8), Detections.of([500, 500, 400, 100, np.pi / 4]), ["a"])
    )
    assert picture[641, 641].any()  # the middle of a short side, clockwise from the right
    assert not picture[359, 641].any()
    assert not picture[500, 500].any()


def test_no_caption_covers_a_better_one():
    def drawn(*scores):
        found = Detections.of([[500, 500, 100, 40, 0]] * len(scores), scores=scores)
        return np.asarray(draw(np.zeros((960, 960, 3), np.uint8), found, ["a"]))

    best, two, three = drawn(0.9), drawn(0.6, 0.9), drawn(0.3, 0.9, 0.6)
    assert best[:478].any()
    assert not best[523:].any()
    assert np.array_equal(two[:500], best[:500])
    assert two[523:].any()
    assert np.array_equal(three[:, :552], two[:, :552])  # the third lies beside the box


def test_a_caption_keeps_off_the_neighbours_and_is_legible_on_a_small_photo():
    boxes = [[190, 150, 40, 30, 0], [190, 118, 60, 30, 0], [190, 182, 60, 30, 0]]
    photo, found = np.zeros((288, 384, 3), np.uint8), Detections.of(boxes, [0, 1, 1], [0.9, 0.5, 0.5])
    picture = np.asarray(draw(photo, found, ["a", "b"]))
    zoom = len(picture) // 288
    rows, columns = np.nonzero((picture == class_colour(0)).all(axis=2))
    caption = columns > 212 * zoom
    assert 133 * zoom < rows.min() < rows.max() < 167 * zoom
    assert len(set(rows[caption])) >= picture.shape[1] / 70
