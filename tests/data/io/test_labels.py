import pytest

from raydet.data.io.labels import read_dataset
from raydet.errors import UserError


@pytest.fixture
def labels(tmp_path):
    rows = ["a,van,1,1,4,2,0", "a,person,1,1,4,2,90", "a,car,1,1,4,2,180", "b,unsure,1,1,4,2,30"]
    (tmp_path / "labels.csv").write_text("\n".join(["image,class,cx,cy,w,h,angle_deg", *rows]))
    return tmp_path / "labels.csv"


def test_classes_are_merged_ignored_and_sorted(labels):
    assert read_dataset(labels).oriented
    dataset = read_dataset(labels, rename={"van": "car"}, ignore=["unsure"])
    assert dataset.classes == ("car", "person")
    assert [sample.objects.labels.tolist() for sample in dataset.samples] == [[0, 1, 0], []]
    assert not dataset.oriented


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"rename": {"Van": "car"}}, "no class 'Van'"),
        ({"ignore": ["bus"]}, "no class 'bus'"),
        ({"rename": {"van": "car"}, "ignore": ["van"]}, "both renamed and ignored"),
        ({"rename": {"van": " "}}, "renamed to nothing"),
    ],
)
def test_mistaken_changes(labels, changes, cause):
    with pytest.raises(UserError, match=cause):
        read_dataset(labels, **changes)


def test_lookalike_classes_are_pointed_out(labels, caplog):
    read_dataset(labels, rename={"van": "Car."})
    assert "'Car.', 'car' look alike" in caplog.text
