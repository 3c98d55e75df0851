import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from raydet.data.io.labels import read_dataset
from raydet.errors import UserError

HEADER = "image,class,cx,cy,w,h,angle_deg,difficult,width,height,split\n"
CLEAN = HEADER + "day/a,car,10.5,20,4,8,120,1,640,480,train\nb,,,,,,,,640,480,valid\n"


def read(tmp_path, text, **changes):
    (tmp_path / "labels.csv").write_bytes(text.encode())
    return read_dataset(tmp_path / "labels.csv", **changes)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "sep=;\n" + CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t").replace("/", "\\"),
        "My labels\n\n" + CLEAN.replace(",", " , ") + ",,,\n\n",
        CLEAN.replace(HEADER, HEADER.title().replace("_", " ")).replace(",1,", ",TRUE,"),
        CLEAN + HEADER,
    ],
)
def test_tables_as_spreadsheets_save_them(tmp_path, text):
    dataset = read(tmp_path, text)
    assert [(s.name, s.size, s.split, s.objects.difficult.tolist()) for s in dataset.samples] == [
        ("day/a", (640, 480), "train", [True]),
        ("b", (640, 480), "val", []),
    ]
    assert dataset.samples[0].objects.boxes[0] == pytest.approx([10.5, 20, 8, 4, np.pi / 6])
    assert (dataset.classes, dataset.oriented, dataset.splits) == (("car",), True, ("train", "val"))


def test_the_corner_form_and_its_images(tmp_path):
    for name in ["a.jpg", "images/b.PNG", "night/c.jpg"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    rows = "".join(f"{name},640,480,car,-2,0,10,4\n" for name in ["a.jpg", "b", "night/c.jpg", "lost.jpg"])
    dataset = read(tmp_path, "filename,width,height,class,xmin,ymin,xmax,ymax\n" + rows)
    paths = [tmp_path / "a.jpg", tmp_path / "images/b.PNG", tmp_path / "night/c.jpg", None]
    assert [sample.path for sample in dataset.samples] == paths
    assert dataset.samples[0].objects.boxes[0] == pytest.approx([4, 2, 12, 4, 0])
    assert not dataset.oriented


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("c,car,1,2,3", "h is missing"),
        ("c,car,inf,2,3,4,0", "cx is 'inf'"),
        ('c,car,"1,234",2,3,4,0', "cx is '1,234'"),
        ("c,car,1,2,-3,4,0", "the box is -3 by 4"),
        ("c,,1,2,3,4,0", "the box has no class"),
        (",car,1,2,3,4,0", "the image name is missing"),
        ("c,car,1,2,3,4,0,maybe", "difficult is 'maybe'"),
        ("c,car,1,5,2,3,4,0,0,640,480,val", "12 cells under 11 columns"),
        ("b,car,1,2,3,4,0,0,640,480,test", "the image is in both val and test"),
        ("b,car,1,2,3,4,0,0,320,480,val", "the image's size"),
        ("c,car,1,2,3,4,0,0,640,480,dev", "split is 'dev'"),
        ("Exported today", "'Exported today' is neither"),
    ],
)
def test_a_bad_row_is_named(tmp_path, row, cause):
    with pytest.raises(UserError, match=f"labels.csv, line 4: {cause}"):
        read(tmp_path, CLEAN + row)


def test_a_missing_column_is_named(tmp_path):
    with pytest.raises(UserError, match="no header with the column angle_deg"):
        read(tmp_path, CLEAN.replace("angle_deg", "angle"))


@settings(
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(st.integers(0, len(CLEAN)), st.integers(0, 5), st.text('",;/.\n\r\0-e9é', max_size=3))
def test_damage_gives_valid_boxes_or_a_message(tmp_path, start, length, junk):
    try:
        dataset = read(tmp_path, CLEAN[:start] + junk + CLEAN[start + length :])
    except UserError as error:
        outcome = "labels.csv" in str(error)
    else:
        outcome = all(np.isfinite(sample.objects.boxes).all() for sample in dataset.samples)
    assert outcome
