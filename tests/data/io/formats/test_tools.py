"""Each labelling tool's files, written by hand from its documented geometry."""

import json
import math
import re

import numpy as np
import pytest
from PIL import Image
from shapely import Polygon

from raydet import files
from raydet.boxes import corners
from raydet.data.io import collector
from raydet.data.io.labels import read_dataset
from raydet.errors import UserError
from raydet.hints import Hints

# One object on a 1000x500 image: 100 by 50, centred on (300, 200), and turned clockwise by atan(3 / 4).
POINTS = [[275, 150], [355, 210], [325, 250], [245, 190]]
FLAT = [value for point in POINTS for value in point]
ANGLE = math.atan2(3, 4)
DEGREES = math.degrees(ANGLE)


def coco(name="a b.JPG", category="car", **annotation):
    return {
        "images": [{"id": 40, "file_name": name, "width": 1000, "height": 500}],
        "categories": [{"id": 0, "name": "unused"}, {"id": 7, "name": category}],
        "annotations": [{"image_id": 40, "category_id": 7, **(annotation or {"segmentation": [FLAT]})}],
    }


def labelme(*shapes):
    return {"shapes": shapes, "imagePath": "..\\old.jpg", "imageWidth": 1000, "imageHeight": 500}


def task(*values, image="/data/upload/3/0a1b2c3d-a%20b.JPG", **annotation):
    size = {"original_width": 1000, "original_height": 500}
    results = [
        {"type": next(key for key in value if "labels" in key), "value": value, **size} for value in values
    ]
    return {"data": {"image": image}, "annotations": [{"result": results, **annotation}]}


def cvat(shapes):
    return f'<annotations>\n<image name="a b.JPG" width="1000" height="500">\n{shapes}</image></annotations>'


def tools(name):
    turned = {"x": 27.5, "y": 30, "width": 10, "height": 10, "rotation": DEGREES, "rectanglelabels": [name]}
    box = f'<box label="{name}" xtl="250" ytl="175" xbr="350" ybr="225" rotation="{DEGREES}"/>'
    robndbox = f"<robndbox><cx>300</cx><cy>200</cy><w>100</w><h>50</h><angle>{ANGLE}</angle></robndbox>"
    return {
        "rolabelimg": {"a b.xml": f"<annotation><object><name>{name}</name>{robndbox}</object></annotation>"},
        "dota": {"labelTxt/a b.TXT": f"imagesource:x\ngsd:null\n{' '.join(map(str, FLAT))} {name} 0\n"},
        "yolo-obb": {
            "labels/a b.txt": "1 " + " ".join(f"{x / 1000} {y / 500}" for x, y in POINTS) + "\n",
            "data.yaml": f"names:\n  0: no\n  1: {name}\n",
        },
        "coco": {"annotations/all.json": coco(category=name)},
        "cvat": {"annotations.xml": cvat(box)},
        "x-anylabeling": {
            "a b.json": labelme({"label": name, "shape_type": "rotation", "points": POINTS, "direction": 2})
        },
        "label-studio": {"project-3.json": [task(turned)]},
        "csv": {"boxes.csv": f"image,class,cx,cy,w,h,angle_deg\na b.JPG,{name},300,200,100,50,{DEGREES}\n"},
    }


def folder(root, contents, encoding="utf-8", newline="\n"):
    """None stands for an image."""
    for name, content in contents.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            Image.new("1", (1000, 500)).save(root / name, "PNG")
        else:
            text = content if isinstance(content, str) else json.dumps(content, indent=1, ensure_ascii=False)
            (root / name).write_text(text, encoding, newline=newline)
    return root


def is_at(box, points):
    return Polygon(corners(box[None])[0]).symmetric_difference(Polygon(points)).area < 0.1


def only_boxes(root, contents, **hints):
    [sample] = read_dataset(folder(root, contents), hints=Hints(**hints)).samples
    return sample.objects


def layout(path, **hints):
    return [(s.name, s.split, len(s.objects)) for s in read_dataset(path, hints=Hints(**hints)).samples]


@pytest.mark.parametrize("tool", tools(""))
@pytest.mark.parametrize(
    ("name", "encoding", "hint"),
    [
        ("small car", "utf-8", None),
        ("绝缘子", "utf-8-sig", None),
        ("绝缘子", "utf-16", None),
        ("绝缘子", "gbk", None),
        ("fumée", "cp1252", None),
        ("絕緣子", "gbk", "GBK"),
        ("изолятор", "cp1251", "windows-1251"),
        ("Größe", "latin-1", "latin1"),
    ],
)
def test_every_tool_gives_the_same_box(tmp_path, tool, name, encoding, hint):
    root = folder(tmp_path / "my data", tools(name)[tool] | {"images/a b.JPG": None}, encoding, "\r\n")
    for named in (None, tool):
        dataset = read_dataset(root, hints=Hints(format=named, encoding=hint))
        [sample] = dataset.samples
        assert (dataset.classes, dataset.oriented, dataset.notes) == ((name,), True, ())
        assert (sample.name, sample.path) == ("a b.JPG", root / "images" / "a b.JPG")
        assert is_at(*sample.objects.boxes, POINTS)


@pytest.mark.parametrize("tool", tools(""))
def test_damaged_files_are_read_or_refused(tmp_path, tool):
    contents = tools("car")[tool]
    root, rng, refused = folder(tmp_path, contents | {"images/a b.JPG": None}), np.random.default_rng(0), 0
    clean = {root / name: (root / name).read_bytes() for name in contents}
    pieces = [
        b"",
        b"null",
        b"[]",
        b"{}",
        b"-1",
        b"1e999",
        b"1e300",
        b"nan",
        b'""',
        b"\xff",
        b"\0",
        b"\n",
        b"[" * 3000,
    ]
    for trial in range(200):
        for path, content in clean.items():
            words = re.split(rb'("[^"]*"|[\w.]+)', content)
            words[rng.integers(len(words)) // 2 * 2 - trial % 2] = pieces[rng.integers(len(pieces))]
            path.write_bytes(
                b"".join(words)[: rng.integers(8 * len(content))] if rng.random() < 0.7 else content
            )
        try:
            dataset = read_dataset(root, hints=Hints(format=tool if trial % 3 else None), warn=False)
            assert all(np.isfinite(objects.boxes).all() for objects in dataset.truth)
        except UserError:
            refused += 1
    assert 10 < refused < 200


@pytest.mark.parametrize(
    ("annotation", "hints"),
    [
        ({"bbox": [250, 175, 100, 50], "segmentation": [], "attributes": {"rotation": DEGREES}}, {}),
        ({"bbox": [300, 200, 100, 50, -DEGREES]}, {"coco_angle": "detectron2"}),
        ({"bbox": [300, 200, 100, 50, ANGLE]}, {"coco_angle": "mmrotate"}),
        ({"bbox": [245, 150, 110, 100], "segmentation": [FLAT[:6], FLAT[2:]]}, {}),
    ],
)
def test_coco_rotations(tmp_path, annotation, hints):
    assert is_at(*only_boxes(tmp_path, {"a.json": coco(**annotation)}, **hints).boxes, POINTS)


def test_coco_crowds_and_plain_boxes(tmp_path):
    crowd = coco(bbox=[10, 20, 40, 30], segmentation={"counts": [1, 2]}, iscrowd=1)
    objects = only_boxes(tmp_path, {"a.json": crowd})
    assert (objects.boxes.tolist(), objects.crowd.tolist()) == ([[30, 35, 40, 30, 0]], [True])
    crowd["annotations"][0]["attributes"] = {"occluded": False}  # a mask from CVAT
    assert only_boxes(tmp_path, {"a.json": crowd}).difficult.tolist() == [False]
    outlined = {"a.json": coco(bbox=[10, 20, 40, 30], segmentation=[FLAT])}
    assert only_boxes(tmp_path, outlined, format="coco-bbox").boxes.tolist() == [[30, 35, 40, 30, 0]]


@pytest.mark.parametrize(
    ("documents", "images"),
    [
        (["train/_annotations.coco.json", "valid/_annotations.coco.json"], ["train", "valid"]),
        (
            ["annotations/instances_train2017.json", "annotations/instances_val2017.json"],
            ["train2017", "val2017"],
        ),
        (
            ["annotations/instances_Train.json", "annotations/instances_Val.json"],
            ["images/Train", "images/Val"],
        ),
    ],
)
def test_coco_splits_that_repeat_a_name(tmp_path, documents, images):
    folder(tmp_path, dict.fromkeys(documents, coco("1.jpg")) | {f"{one}/1.jpg": None for one in images})
    train, val = read_dataset(tmp_path).samples
    assert (train.split, val.split) == ("train", "val")
    assert [train.path, val.path] == [tmp_path / one / "1.jpg" for one in images]
    assert read_dataset(tmp_path / documents[1]).samples[0].path == val.path


def test_label_studio_turns_in_pixels_about_the_corner(tmp_path):
    turned = {"x": 30, "y": 20, "width": 30, "height": 20, "rotation": 90, "rectanglelabels": ["a"]}
    backwards = {"x": 30, "y": 20, "width": -10, "height": -10, "rectanglelabels": ["a"]}
    polygon = {"points": [[x / 10, y / 5] for x, y in POINTS], "polygonlabels": ["a"]}
    boxes = only_boxes(tmp_path, {"a.json": [task(turned, backwards, polygon)]}).boxes
    assert is_at(boxes[0], [(300, 100), (300, 400), (200, 400), (200, 100)])
    assert is_at(boxes[1], [(200, 50), (300, 50), (300, 100), (200, 100)])
    assert is_at(boxes[2], POINTS)


def test_label_studio_tasks_that_nobody_finished_are_no_backgrounds(tmp_path):
    tasks = [
        task({"x": 1, "y": 1, "keypointlabels": ["a"]}, image="/data/local-files/?d=day%201/a.jpg"),
        task(image="s3://bucket/b.jpg", was_cancelled=True),
        {"data": {"image": "c.jpg"}},
    ]
    dataset = read_dataset(folder(tmp_path, {"a.json": tasks}))
    assert [sample.name for sample in dataset.samples] == ["day 1/a.jpg"]
    assert "2 tasks of a.json are left out" in dataset.notes[0]
    assert "1 keypointlabels" in dataset.notes[1]


def test_labelme_shapes(tmp_path, caplog):
    shapes = [
        {"shape_type": "rectangle", "points": [[50, 40], [10, 20]]},
        {"shape_type": "rectangle", "points": [[10, 40], [50, 20], [10, 20], [50, 40]], "difficult": True},
        {"shape_type": "circle", "points": [[30, 30], [33, 34]]},
        {"shape_type": "polygon", "points": POINTS[:3], "group_id": 1},
        {"shape_type": "polygon", "points": POINTS[1:], "group_id": 1},
        {"shape_type": "line", "points": [[0, 0], [9, 9]]},
    ]
    objects = only_boxes(tmp_path, {"a.json": labelme(*({"label": "a", **shape} for shape in shapes))})
    assert objects.boxes[:3].tolist() == [[30, 30, 40, 20, 0], [30, 30, 40, 20, 0], [30, 30, 10, 10, 0]]
    assert is_at(objects.boxes[3], POINTS)
    assert objects.difficult.tolist() == [False, True, False, False]
    assert "1 line" in caplog.text


def test_cvat_tracks(tmp_path):
    size = "<original_size><width>64</width><height>48</height></original_size>"
    boxes = "".join(
        f'<box frame="{frame}" outside="{outside}" xtl="1" ytl="2" xbr="9" ybr="6"/>'
        for frame, outside in [(0, 0), (1, 1), (2, 0)]
    )
    meta = f"<meta><task><size>4</size>{size}</task></meta>"
    xml = f'<annotations>{meta}<track label="a">{boxes}</track></annotations>'
    samples = read_dataset(
        folder(tmp_path, {"annotations.xml": xml, "images/frame_000002.PNG": None})
    ).samples
    assert [len(sample.objects) for sample in samples] == [1, 0, 1, 0]
    assert (samples[2].path.name, samples[2].size) == ("frame_000002.PNG", (64, 48))
    assert samples[2].objects.boxes.tolist() == [[5, 4, 8, 4, 0]]


def test_dota_difficulty_and_a_corner_outside(tmp_path):
    rows = "".join(f"-3 0 40 0 40 20 -3 20 {end}\n" for end in ["ship", "ship 2", "7 0"])
    dataset = read_dataset(folder(tmp_path, {"a.txt": rows, "a.png": None, "notes.txt": "Flown in May."}))
    assert dataset.classes == ("7", "ship")
    assert dataset.truth[0].boxes[0] == pytest.approx([18.5, 10, 43, 20, 0])
    assert dataset.truth[0].difficult.tolist() == [False, True, False]
    assert "'notes.txt'" in dataset.notes[0]


ROW = "0 0.5 0.5 0.2 0.1\n"
BY_KIND = {"labels/train/a.txt": ROW, "labels/val/a.txt": ROW} | dict.fromkeys(
    ["images/train/a.jpg", "images/train/empty.jpg", "images/val/a.jpg"]
)
BY_SPLIT = {"train/labels/a.txt": ROW, "valid/labels/a.txt": ROW} | dict.fromkeys(
    ["train/images/a.jpg", "train/images/empty.jpg", "valid/images/a.jpg"]
)
LISTS = {"one.txt": "./images/train/a.jpg\n/old/images/train/empty.jpg", "two.txt": "images\\val\\a.jpg"}


@pytest.mark.parametrize(
    ("contents", "settings"),
    [
        (BY_KIND, "path: .\ntrain: images/train\nval: [images/val]\ntest:\n"),
        (BY_KIND, "path: ../datasets/gone\ntrain: images/train\nvalidation: images/val\n"),
        (BY_KIND, "train: D:\\work\\images\\train\nval: /content/x/images/val/\n"),
        (BY_KIND | LISTS, "train: one.txt\nval: two.txt\n"),
        (BY_KIND, "download: import os; os.abort()\n"),
        (BY_SPLIT, "train: ../train/images\nval: ../valid/images\ntest: ../test/images\n"),
    ],
)
@pytest.mark.parametrize("given", ["", "data.yaml"])
def test_yolo_layouts(tmp_path, contents, settings, given):
    folder(tmp_path, contents | {"data.yaml": settings + "names: ['007']", "README.roboflow.txt": "Hello"})
    dataset = read_dataset(tmp_path / given)
    assert [(s.split, len(s.objects)) for s in dataset.samples] == [("train", 1), ("train", 0), ("val", 1)]
    assert (dataset.classes, dataset.oriented) == (("007",), False)
    assert dataset.truth[0].boxes.tolist() == [[500, 250, 200, 50, 0]]


def test_yolo_settings_that_lie_elsewhere(tmp_path):
    folder(tmp_path / "data", BY_KIND)
    folder(tmp_path, {"cfg/mine.yaml": "path: ../data\ntrain: images/train\nval: images/val\nnames: [a]"})
    assert layout(tmp_path / "cfg/mine.yaml") == [
        ("train/a.jpg", "train", 1),
        ("train/empty.jpg", "train", 0),
        ("val/a.jpg", "val", 1),
    ]


def test_a_val_that_is_train_is_not_used(tmp_path):
    folder(tmp_path, BY_KIND | {"data.yaml": "train: images/train\nval: images/train\nnames: [a]"})
    assert read_dataset(tmp_path).splits == ("train",)


def test_parts_of_a_yolo_data_set(tmp_path):
    folder(tmp_path, BY_KIND | {"classes.txt": "a\n", "labels/val/Classes.TXT": "b\n"})
    assert read_dataset(tmp_path).classes == ("a", "b")
    assert layout(tmp_path / "labels/val") == [("val/a.jpg", "val", 1)]
    assert layout(tmp_path / "labels/train/a.txt") == [("train/a.jpg", None, 1)]


def test_darknet_lists_and_folders_of_any_name(tmp_path):
    contents = {"obj.names": "a", "ann/1.txt": ROW, "img/1.jpg": None, "img/2.jpg": None}
    folder(tmp_path, contents | {"train.txt": "data/img/1.jpg", "test.txt": "data/img/2.jpg"})
    assert layout(tmp_path) == [("img/1.jpg", "train", 1), ("img/2.jpg", "test", 0)]


def test_a_listed_name_may_start_with_a_hash(tmp_path):
    contents = {"labels/#1 bay.txt": "#checked\n" + ROW, "images/#1 bay.jpg": None}
    folder(tmp_path, contents | {"val.txt": "# held out\n#\n#1 bay.jpg\n"})
    assert layout(tmp_path) == [("#1 bay.jpg", "val", 1)]


def test_images_elsewhere_or_nowhere(tmp_path):
    folder(tmp_path, {"one/a.txt": ROW, "one/classes.txt": "a", "two/a.jpg": None})
    assert layout(tmp_path / "one", images=tmp_path / "two") == [("a.jpg", None, 1)]
    assert read_dataset(tmp_path / "one", hints=Hints(image_size=(10, 10))).truth[0].boxes[0, 2] == 2


def test_ten_labelled_and_ninety_empty_images_all_count(tmp_path):
    folder(
        tmp_path, {f"labels/{i}.txt": ROW for i in range(10)} | {f"images/{i}.png": None for i in range(100)}
    )
    assert sorted(count for *_, count in layout(tmp_path)) == [0] * 90 + [1] * 10


def test_format_chooses_among_the_labels_of_one_folder(tmp_path):
    names = ["dota", "yolo-obb", "coco", "x-anylabeling", "cvat", "rolabelimg"]
    for name in names:
        folder(tmp_path, tools(name)[name] | {"images/a b.JPG": None})
    assert [read_dataset(tmp_path, hints=Hints(format=name)).classes[0] for name in names] == names


def test_a_stated_path_need_not_be_possible(tmp_path):
    assert len(only_boxes(tmp_path, {"a.json": coco("x" * 300 + "/a.jpg")})) == 1


def test_an_image_may_be_called_test(tmp_path):
    assert layout(folder(tmp_path, {"test.txt": ROW, "test.jpg": None})) == [("test.jpg", None, 1)]


def test_a_run_inside_the_data_is_not_data(tmp_path):
    run = {f"runs/a/{name}": text for name, text in (tools("car")["csv"] | {"run.json": "{}"}).items()}
    assert len(layout(folder(tmp_path, tools("car")["cvat"] | run))) == 1


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{i}: &a{i} [*a{i - 1}, *a{i - 1}]\n" for i in range(1, 60))


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (tools("a")["coco"] | tools("a")["cvat"], r"coco \(annotations/all.json\) and cvat .* --format"),
        ({"a.txt": ROW}, r"a\.txt: its image is missing"),
        (
            {"a.txt": ROW + "0 1 1\n3 .1 .1 .1 .1\n0 50 50 9 9", "a.jpg": None, "classes.txt": "a"},
            r"(?s)3 faults.*line 2: 3 values.*line 3: class 3 is not among.*line 4: 50 is not a fraction",
        ),
        ({"a.txt": "gsd:1\n1 2 3 4 5 6 7 8\n1 2 3 4 5 x 7 8 a"}, r"(?s)line 2: too few.*line 3: y3 is 'x'"),
        ({"a.json": coco(bbox=[1, 1, 1, 1, 1])}, "--coco-angle"),
        ({"a.json": coco(bbox=[1, 1, 1, 1], category_id=9)}, "annotation 1: there is no category 9"),
        ({"train.json": coco(), "val.json": coco(), "a b.JPG": None}, "of train.json and 'a b.JPG' are both"),
        ({"a.xml": cvat('<box label="a" xtl="1"/>')}, r"a\.xml, line 3: ytl is missing"),
        ({"a.xml": '<!DOCTYPE a [<!ENTITY x "y">]>' + cvat("")}, "declares an XML entity"),
        ({"a.json": labelme({"label": "a", "points": [[1, "x"]]})}, r"a\.json: shape 1: points\.0\.1"),
        ({"a.json": [{"image": "a.jpg", "label": [{"original_width": 9}]}]}, "not as JSON-MIN"),
        ({"a.txt": ROW, "data.yaml": BOMB + "names: *a59"}, "aliases expand"),
        ({"a.txt": ROW, "data.yaml": "names: &a [*a]"}, "holds itself"),
    ],
)
def test_refusals_name_their_cause(tmp_path, contents, cause):
    with pytest.raises(UserError, match=cause):
        read_dataset(folder(tmp_path, contents))


def test_limits(tmp_path, monkeypatch):
    monkeypatch.setattr(collector, "MAX_BOXES", 3)
    with pytest.raises(UserError, match=r"^\S+a\.txt, line 4: an image has more than 3 boxes[^\n]*$"):
        read_dataset(folder(tmp_path, {"a.txt": ROW * 9, "a.jpg": None}))
    with (tmp_path / "huge.json").open("wb") as file:
        file.truncate(files.MAX_TEXT_BYTES + 1)
    with pytest.raises(UserError, match="larger than the limit of 1,024 MB"):
        read_dataset(tmp_path / "huge.json")


@pytest.mark.parametrize("given", ["", "cars.data"])
def test_darknet_names_its_classes_and_lists_in_a_data_file(tmp_path, given):
    contents = {
        "cars.data": "classes= 1\ntrain = data/cars_a.txt\n#valid = old.txt\n"
        "valid=C:\\x\\cars_b.txt\nnames = data/v2.list",
        "v2.list": "car\n",
        "cars_a.txt": "data/obj/a.jpg\n",
        "cars_b.txt": "/content/darknet/data/obj/b.jpg\n",
        "test.txt": "data/obj/c.jpg\n",
        "weights.data": "of another program",
    }
    for name in "abc":
        contents |= {f"obj/{name}.jpg": None, f"obj/{name}.txt": "0 .5 .5 .1 .1"}
    dataset = read_dataset(folder(tmp_path, contents, newline="\r\n") / given)
    assert (dataset.classes, dataset.notes) == (("car",), ())
    assert [sample.split for sample in dataset.samples] == ["train", "val", "test"]


def test_darknet_names_may_be_in_a_file_of_any_name(tmp_path):
    contents = {"cars.names": "car\n", "obj/a.jpg": None, "obj/a.txt": "0 .5 .5 .1 .1"}
    assert read_dataset(folder(tmp_path, contents)).classes == ("car",)


def test_pictures_that_are_not_used_are_named(tmp_path):
    pictures = dict.fromkeys(["a b.JPG", "a b.dng", "masks/a b.png", "new.jpg", "old.gif", "clip.mp4"])
    assert read_dataset(folder(tmp_path, {"all.json": coco()} | pictures)).notes == (
        "not used, as the labels do not cover them: 'new.jpg'.",
        "not read, as they are not JPEG, PNG, BMP, WebP, TIFF, HEIC or AVIF images: 'clip.mp4', 'old.gif'.",
    )
    with pytest.raises(UserError, match=r"its image old\.gif is not a JPEG"):
        layout(folder(tmp_path, {"old.txt": "0 .5 .5 .1 .1"}), format="yolo")
