import io
import json
import zipfile

import pytest
from PIL import Image

from raydet.data.io import archives
from raydet.data.io.labels import read_dataset
from raydet.data.io.predictions import load_predictions
from raydet.errors import UserError

BOX = "0 0 8 0 8 4 0 4"
RESULT = {"image_id": "a", "category_id": 1, "category_name": "car", "bbox": [0, 0, 8, 4], "score": 0.5}


@pytest.fixture
def pack(tmp_path, monkeypatch):
    monkeypatch.setenv("RAYDET_CACHE", str(tmp_path / "cache"))
    (tmp_path / "mine").mkdir()

    def pack(files, name="export.zip"):
        with zipfile.ZipFile(tmp_path / "mine" / name, "w", zipfile.ZIP_DEFLATED) as archive:
            for entry, content in files.items():
                archive.writestr(entry, content)
        return tmp_path / "mine" / name

    return pack


def picture():
    file = io.BytesIO()
    Image.new("1", (16, 8)).save(file, "PNG")
    return file.getvalue()


@pytest.mark.parametrize("top", ["", "My set/", "My set\\"])
def test_labels_and_images_are_read_and_nothing_is_written_beside_them(pack, top):
    for name in ("car", "bus"):  # a changed archive is unpacked anew
        files = {"valid/images/a.png": picture(), "valid/labels/a.txt": "0 .5 .5 .5 .5", "classes.txt": name}
        path = pack({top + entry: content for entry, content in files.items()} | {"__MACOSX/._a": "junk"})
        dataset = read_dataset(path)
        [sample] = dataset.samples
        assert (dataset.classes, sample.split, sample.path.read_bytes()) == ((name,), "val", picture())
    assert list(path.parent.iterdir()) == [path]
    assert len(list(path.parents[1].rglob("a.png"))) == 1


@pytest.mark.parametrize("top", ["", "labels/"])
def test_zipped_labels_find_the_images_beside_them(pack, top):
    path = pack({f"{top}a.txt": f"{BOX} car"}, "labels.zip")
    (path.parent / "images").mkdir()
    (path.parent / "images" / "a.png").write_bytes(picture())
    assert read_dataset(path).samples[0].path == path.parent / "images" / "a.png"


@pytest.mark.parametrize("top", ["", "results/"])
@pytest.mark.parametrize("files", [{"Task1_car.txt": f"a 0.5 {BOX}"}, {"dt.json": json.dumps([RESULT])}])
def test_results(pack, top, files):
    path = pack({top + name: text for name, text in files.items()})
    found = load_predictions(path)
    assert (found.source, found.classes) == (path, ("car",))
    assert found.images["a"].boxes[0] == pytest.approx([4, 2, 8, 4, 0])


@pytest.mark.parametrize("encoding", ["utf-8", "gbk"])
def test_names_in_an_encoding_that_the_archive_does_not_state(pack, encoding):
    raw = "绝缘子".encode(encoding)
    path = pack({f"Task1_{'x' * len(raw)}.txt": f"a 0.5 {BOX}"})
    path.write_bytes(path.read_bytes().replace(b"x" * len(raw), raw))
    assert load_predictions(path).classes == ("绝缘子",)


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"a.txt": f"{BOX} car\n1 2 car"}, r"mine/export\.zip/a\.txt, line 2: too few"),
        ({"../a.txt": f"{BOX} car"}, "leads out of its folder"),
        ({"a.txt": " " * 100_000}, "it holds over"),
    ],
)
def test_faults_name_the_archive(pack, monkeypatch, files, cause):
    monkeypatch.setattr(archives, "FREE_BYTES", 0)
    with pytest.raises(UserError, match=cause):
        read_dataset(pack(files))


@pytest.mark.parametrize("damage", [lambda whole: whole[:-30], lambda whole: whole[:40] + b"??" + whole[42:]])
def test_a_damaged_archive_leaves_nothing_behind(pack, tmp_path, damage):
    path = pack({"a.txt": f"{BOX} car"})
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(UserError, match=r"export\.zip: cannot be unpacked"):
        read_dataset(path)
    assert not list(tmp_path.rglob("a.txt"))


YOLO = "0 .5 .5 .5 .5"
VOC = (
    "<annotation><object><name>car</name><bndbox><xmin>0</xmin><ymin>0</ymin><xmax>8</xmax><ymax>4</ymax>"
    "</bndbox></object></annotation>"
)


def coco(image, **more):
    box = {"image_id": 1, "category_id": 1, "bbox": [0, 0, 8, 4], **more}
    images, categories = [{"id": 1, "file_name": image}], [{"id": 1, "name": "car"}]
    return json.dumps({"images": images, "categories": categories, "annotations": [box]})


@pytest.mark.parametrize(
    ("zipped", "images", "beside"),
    [
        (
            {"Annotations/a.xml": VOC, "Annotations/b.xml": VOC},
            "JPEGImages/a.png JPEGImages/b.png",
            {"ImageSets/Main/train.txt": "a", "ImageSets/Main/val.txt": "b"},
        ),
        (
            {"a.txt": YOLO, "b.txt": YOLO},
            "a.png b.png",
            {"classes.txt": "car", "train.txt": "a.png", "val.txt": "b.png"},
        ),
        *(
            (
                {"labels/x/a.txt": YOLO, "labels/y/b.txt": YOLO},
                f"{place}images/x/a.png {place}images/y/b.png",
                {"data.yaml": f"train: {top}images/x\nval: {top}images/y\nnames: [car]"},
            )
            for place, top in [("", ""), ("", "HERE/"), ("../far/", "../far/")]
        ),
        (
            {"train/labels/a.txt": YOLO, "valid/labels/b.txt": YOLO},
            "train/images/a.png valid/images/b.png",
            {"classes.txt": "car"},
        ),
        (
            {"annotations/train2017.json": coco("a.png"), "annotations/val2017.json": coco("b")},
            "train2017/a.png val2017/b.png val2017/b.heic",
            {},
        ),
    ],
)
def test_zipped_labels_read_as_if_unpacked_in_place(pack, zipped, images, beside):
    path = pack(zipped, "labels.zip")
    texts = beside | {"groups.csv": "image,group\na,north\nb,south"}
    files = {name: text.replace("HERE", str(path.parent)).encode() for name, text in texts.items()}
    for name, content in (files | dict.fromkeys(images.split(), picture())).items():
        (path.parent / name).parent.mkdir(parents=True, exist_ok=True)
        (path.parent / name).write_bytes(content)
    dataset = read_dataset(path)
    assert dataset.classes == ("car",)
    assert [(one.path.name, one.split, one.group, len(one.objects)) for one in dataset.samples] == [
        ("a.png", "train", "north", 1),
        ("b.png", "val", "south", 1),
    ]


def test_the_name_of_an_archive_is_no_folder(pack):
    files = {
        "export/images/a.png": picture(),
        "export/labels/a.txt": YOLO,
        "export/data.yaml": "names: [car]",
    }
    assert read_dataset(pack(files, "labels.zip")).classes == ("car",)
    with pytest.raises(UserError, match=r"labels\.zip: .* Unpack it, and give its export/"):
        read_dataset(pack(files | {"README.md": ""}, "labels.zip"))


def test_a_readme_is_no_result(pack):
    table = "image,class,cx,cy,w,h,angle_deg,score\na.png,car,4,2,8,4,0,0.5"
    assert load_predictions(pack({"p.csv": table, "README.txt": "Our boxes"})).classes == ("car",)
