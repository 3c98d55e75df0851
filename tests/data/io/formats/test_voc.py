import numpy as np
import pytest

from raydet.data.io.labels import read_dataset
from raydet.errors import UserError
from raydet.hints import Hints

UPRIGHT = "<bndbox><xmin>10.5</xmin><ymin>20</ymin><xmax>50.5</xmax><ymax>30</ymax></bndbox>"
ROTATED = "<robndbox><cx>5</cx><cy>6</cy><w>10</w><h>40</h><angle>2</angle></robndbox>"


def document(*objects, filename="", width=640):
    head = f"<filename>{filename}</filename><size><width>{width}</width><height>480</height></size>"
    body = "".join(f"<object><name>{name}</name>{content}</object>\n" for name, content in objects)
    return f"<annotation>{head}\n{body}</annotation>"


def folder(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text, encoding="utf-8")
    return root


def test_each_kind_of_box(tmp_path):
    points = [(0, 0), (40, 30), (34, 38), (-6, 8)]
    ship = "".join(f"<x{i}>{x}</x{i}><y{i}>{y}</y{i}>" for i, (x, y) in enumerate(points, 1))
    part = f"<part><name>head</name>{ROTATED}</part>"
    xml = document(
        ("person", f"{part}{UPRIGHT}<difficult>1</difficult>"),
        ("car", UPRIGHT + ROTATED),
        ("ship", f"<rotated_bndbox>{ship}</rotated_bndbox>"),
        width=0,
    )
    dataset = read_dataset(folder(tmp_path, {"a.xml": xml}))
    [sample] = dataset.samples
    assert (dataset.classes, dataset.oriented) == (("car", "person", "ship"), True)
    assert (sample.name, sample.path, sample.size, sample.split) == ("a", None, None, None)
    expected = [[30.5, 25, 40, 10, 0], [5, 6, 40, 10, 2 - np.pi / 2], [17, 19, 50, 10, np.arctan2(3, 4)]]
    assert sample.objects.boxes == pytest.approx(np.array(expected), abs=1e-4)
    assert sample.objects.labels.tolist() == [1, 0, 2]
    assert sample.objects.difficult.tolist() == [True, False, False]


def only_box(root, content):
    [[box]] = [one.boxes for one in read_dataset(folder(root, {"a.xml": document(("car", content))})).truth]
    return box


@pytest.mark.parametrize(
    "points",
    [
        [(10, 20), (20, 20), (30, 20), (40, 20), (50, 20), (50, 30), (10, 30)],
        [(10, 20), (50, 20), (25, 30)],
    ],
)
def test_every_point_of_an_outline_counts(tmp_path, points):
    outline = "".join(f"<x{i}>{x}</x{i}><y{i}>{y}</y{i}>" for i, (x, y) in enumerate(points, 1))
    box = only_box(tmp_path, f"{UPRIGHT}<polygon>{outline}</polygon>")
    assert box == pytest.approx([30, 25, 40, 10, 0], abs=1e-4)


def test_cvat_gives_the_rotation_as_an_attribute(tmp_path):
    attributes = "".join(
        f"<attribute><name>{name}</name><value>{value}</value></attribute>"
        for name, value in [("track_id", 7), ("rotation", 30.0)]
    )
    box = only_box(tmp_path, f"{UPRIGHT}<attributes>{attributes}</attributes>")
    assert box == pytest.approx([30.5, 25, 40, 10, np.pi / 6])


def test_an_unspecified_difficulty_is_none(tmp_path):
    xml = document(("car", f"{UPRIGHT}<difficult>Unspecified</difficult>"))
    assert read_dataset(folder(tmp_path, {"a.xml": xml})).truth[0].difficult.tolist() == [False]


@pytest.mark.parametrize("given", ["", "Annotations"])
def test_images_and_splits(tmp_path, given):
    files = {
        "Annotations/a.1.xml": document(("car", UPRIGHT), filename="b 2.jpg"),
        "Annotations/renamed.XML": document(("car", UPRIGHT), filename=r"D:\old\c"),
        "Annotations/._a.1.xml": "not XML",
        **dict.fromkeys(
            ["JPEGImages/a.1.JPG", "JPEGImages/b 2.jpg", "JPEGImages/c.png", "JPEGImages/d.png"], ""
        ),
        "ImageSets/Main/trainval.txt": "a.1\r\nb 2\r\n\r\n",
        "ImageSets/Main/valid.txt": "./JPEGImages/b 2.jpg",
        "ImageSets/Main/test.txt": "renamed\n",
        "ImageSets/Main/car_test.txt": "a.1 -1\n",
    }
    dataset = read_dataset(folder(tmp_path, files) / given)
    assert [(s.name, s.split, len(s.objects)) for s in dataset.samples] == [
        ("a.1.JPG", "train", 1),
        ("b 2.jpg", "val", 0),
        ("c.png", "test", 1),
        ("d.png", None, 0),
    ]
    assert all(sample.path == tmp_path / "JPEGImages" / sample.name for sample in dataset.samples)
    assert not dataset.oriented


def test_split_folders_with_images_beside_the_labels(tmp_path):
    xml = document(("car", UPRIGHT))
    files = {"train/a.xml": xml, "train/a.jpg": "", "valid/a.xml": xml, "valid/a.jpg": "", "valid/b.jpg": ""}
    assert [(s.name, s.split, len(s.objects)) for s in read_dataset(folder(tmp_path, files)).samples] == [
        ("train/a.jpg", "train", 1),
        ("valid/a.jpg", "val", 1),
        ("valid/b.jpg", "val", 0),
    ]


def test_a_declared_chinese_encoding(tmp_path):
    xml = '<?xml version="1.0" encoding="GBK"?>' + document(("绝缘子", UPRIGHT))
    (tmp_path / "a.xml").write_bytes(xml.encode("gbk"))
    assert read_dataset(tmp_path / "a.xml").classes == ("绝缘子",)


def test_all_faults_are_listed_with_their_lines(tmp_path):
    files = {
        "a.xml": document(
            ("car", UPRIGHT), ("car", UPRIGHT.replace("20", "nan")), ("car", ""), ("", UPRIGHT)
        ),
        "a.jpg": "",
        "b.xml": "\n<annotation>\n<object></annotation>",
        "c.xml": '<!DOCTYPE a [<!ENTITY x "y">]><annotation/>',
        "d.xml": "<annotations/>",
        "d.jpg": "",
        "e.xml": document(filename="a.jpg"),
        "ImageSets/test.txt": "a\nb\nlost\n",
        "ImageSets/train.txt": "a\n",
    }
    with pytest.raises(UserError, match="has 9 faults") as error:
        read_dataset(folder(tmp_path, files))
    for fault in [
        "a.xml, line 3: <ymin> is 'nan'",
        "a.xml, line 4: the object has no box",
        "a.xml, line 5: the box has no class",
        "b.xml, line 3: broken XML",
        "c.xml, line 1: the file declares an XML entity",
        "d.xml: the root element is <annotations>",
        "e.xml: another file also labels 'a.jpg'",
        "test.txt, line 3: 'lost': there is no such image",
        "train.txt, line 1: 'a': the image is in both test and train",
    ]:
        assert fault in str(error.value)


def test_the_wrong_folder(tmp_path):
    with pytest.raises(UserError, match="no labels here"):
        read_dataset(tmp_path)
    files = {"VOC2007/Annotations/a.xml": document(), "VOC2007/ImageSets/Main/val.txt": "a"}
    assert read_dataset(folder(tmp_path, files)).splits == ("val",)  # as an archive unpacks
    with pytest.raises(UserError, match=r"Give .*VOC2007"):
        read_dataset(folder(tmp_path, {"VOC2012/Annotations/a.xml": document()}))


def layout(path, **hints):
    samples = read_dataset(path, hints=Hints(**hints)).samples
    return [(sample.name, sample.split, sample.objects.labels.tolist()) for sample in samples]


@pytest.mark.parametrize("part", ["", "faulty/"])
def test_a_label_folder_per_class(tmp_path, part):
    boxes = {"defect": ROTATED, "insulator": UPRIGHT}
    files = {f"{part}labels/{name}/a.xml": document((name, box)) for name, box in boxes.items()}
    files |= {f"{part}images/a.jpg": ""} | ({"clean/images/a.jpg": ""} if part else {})
    assert [labels for _, _, labels in layout(folder(tmp_path, files))] == [[]] * bool(part) + [[0, 1]]


def test_two_versions_of_the_labels_are_not_joined(tmp_path):
    files = {f"labels/{name}/a.xml": document(("car", UPRIGHT)) for name in ("old", "new")}
    with pytest.raises(UserError, match=r"'new/a', 'old/a' hold the same class.*one set of labels"):
        read_dataset(folder(tmp_path, files | {"images/a.jpg": ""}))
    assert layout(tmp_path / "labels" / "new", images=tmp_path / "images") == [("a.jpg", None, [0])]


def test_of_two_images_with_one_stem_the_file_names_its_own(tmp_path):
    files = {"a.jpg": "", "a.PNG": "", "a.xml": document(("car", UPRIGHT), filename="a.png")}
    assert layout(folder(tmp_path, files)) == [("a.PNG", None, [0]), ("a.jpg", None, [])]
    with pytest.raises(UserError, match=r"a\.xml: it could label any of 'a\.PNG', 'a\.jpg'\. Rename"):
        read_dataset(folder(tmp_path, {"a.xml": document(("car", UPRIGHT))}))


def tags(**values):
    return "".join(f"<{tag}>{value}</{tag}>" for tag, value in values.items())


def test_dior_as_it_is_published(tmp_path):
    top = tags(x_left_top=0, y_left_top=0, x_right_top=40, y_right_top=30)
    bottom = tags(x_right_bottom=34, y_right_bottom=38, x_left_bottom=-6, y_left_bottom=8)
    files = {"ImageSets/Main/train.txt": "01", "ImageSets/Main/test.txt": "02"}
    for name, images in [("01", "JPEGImages-trainval"), ("02", "JPEGImages-test")]:
        files[f"{images}/{name}.jpg"] = ""
        for kind, box in [("Oriented", tags(robndbox=top + bottom, angle=37)), ("Horizontal", UPRIGHT)]:
            files[f"Annotations/{kind} Bounding Boxes/{name}.xml"] = document(("dam", box))
    dataset = read_dataset(folder(tmp_path, files))
    assert ([(one.path.name, one.split) for one in dataset.samples], dataset.notes) == (
        [("02.jpg", "test"), ("01.jpg", "train")],
        (),
    )
    assert dataset.truth[0].boxes == pytest.approx(np.array([[17, 19, 50, 10, np.arctan2(3, 4)]]), abs=1e-4)
    assert not read_dataset(tmp_path / "Annotations/Horizontal Bounding Boxes").oriented


def test_hrsc_as_it_is_published(tmp_path):
    ship = tags(Class_ID=100000013, difficult=0, mbox_cx=50, mbox_cy=60, mbox_w=80, mbox_h=20, mbox_ang=-0.2)
    xml = tags(HRSC_Image=tags(Img_SizeWidth=200, Img_SizeHeight=100, HRSC_Objects=tags(HRSC_Object=ship)))
    files = {"ImageSets/trainval.txt": "1", "FullDataSet/Segmentations/1.png": ""}
    for copy in ("FullDataSet", "Train"):
        files |= {f"{copy}/AllImages/1.bmp": "", f"{copy}/Annotations/1.xml": xml}
    dataset = read_dataset(folder(tmp_path, files))
    [sample] = dataset.samples
    assert (dataset.classes, dataset.notes, sample.split, sample.size) == (("ship",), (), "train", (200, 100))
    assert sample.path == tmp_path / "FullDataSet/AllImages/1.bmp"
    assert sample.objects.boxes.tolist() == [[50, 60, 80, 20, -0.2]]


@pytest.mark.parametrize(
    ("jpeg", "original", "label"),
    [
        ("a.jpg", "a.HEIC", "a.xml"),
        ("a.jpg", "originals/a.avif", "a.xml"),
        ("images/a.jpg", "images/a.jfif", "labels/a.xml"),
        ("img/a.jpg", "phone/a.heic", "ann/a.xml"),
    ],
)
def test_an_original_beside_its_jpeg_is_left_out(tmp_path, jpeg, original, label):
    files = {jpeg: "", original: "", label: document(("car", UPRIGHT))}
    dataset = read_dataset(folder(tmp_path, files))
    assert [(one.path, len(one.objects)) for one in dataset.samples] == [(tmp_path / jpeg, 1)]
    assert original.removeprefix("images/") in dataset.notes[0]


def test_an_original_is_used_if_it_is_labelled_or_alone(tmp_path):
    files = dict.fromkeys(["a.jpg", "a.HEIC", "b.HEIC", "x/c.jpg", "y/c.HEIC"], "")
    files |= dict.fromkeys(["x/c.xml", "y/c.xml"], document(("car", UPRIGHT)))
    files["a.xml"] = document(("car", UPRIGHT), filename="a.HEIC")
    found = {name: labels for name, _, labels in layout(folder(tmp_path, files))}
    assert found == {"a.HEIC": [0], "b.HEIC": [], "x/c.jpg": [0], "y/c.HEIC": [0]}


def test_two_versions_that_name_a_class_differently_are_not_joined(tmp_path):
    files = {"v1/a.xml": document(("Pole", UPRIGHT)), "v2/a.xml": document(("pole", UPRIGHT))}
    with pytest.raises(UserError, match=r"'v1/a', 'v2/a' hold the same box"):
        read_dataset(folder(tmp_path, files | {"images/a.jpg": ""}))
