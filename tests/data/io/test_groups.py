import pytest

from raydet.data.io.labels import read_dataset
from raydet.errors import UserError

LABELS = "image,class,cx,cy,w,h,angle_deg,split\na.jpg,,,,,,,val\nb.jpg,,,,,,,test\nc.jpg,,,,,,,val"


def groups(folder, text):
    (folder / "labels.csv").write_text(LABELS)
    (folder / "groups.csv").write_text(text)
    return [sample.group for sample in read_dataset(folder / "labels.csv").samples]


def test_groups_are_read_and_their_gaps_and_leaks_reported(tmp_path, caplog):
    assert groups(tmp_path, "Image;Group;view\na;007;x\nb.jpg;007;y\nother;9;z") == ["007", "007", None]
    assert "no group for 'c.jpg'" in caplog.text
    assert "'007' are in more than one split" in caplog.text


def test_an_image_has_one_group(tmp_path):
    with pytest.raises(UserError, match=r"line 3: 'a\.jpg' is in both 'x' and 'y'"):
        groups(tmp_path, "image,group\na,x\na.jpg,y")


@pytest.mark.parametrize("given", ["", "Annotations"])
def test_the_groups_of_a_voc_folder(tmp_path, given):
    (tmp_path / "Annotations").mkdir()
    (tmp_path / "Annotations" / "a.xml").write_text("<annotation/>")
    (tmp_path / "groups.csv").write_text("image,group\na.jpg,north")
    assert read_dataset(tmp_path / given).samples[0].group == "north"
