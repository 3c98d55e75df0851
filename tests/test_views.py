import pytest
from pydantic import TypeAdapter, ValidationError

from raydet.views import View, ViewName, split_key, view_key


@pytest.mark.parametrize("name", ["", "flip", "zoom", "zoom-49", "zoom-201", "zoom-075", "mirror-100"])
def test_a_wrong_name_is_refused(name):
    with pytest.raises(ValidationError, match="mirror"):
        TypeAdapter(ViewName).validate_python(name)


def test_names_and_keys():
    assert [View.parse(name) for name in ("", "mirror-130")] == [View(False, 1), View(True, 1.3)]
    assert [view_key("yolo", view) for view in ("", "mirror")] == ["yolo", "yolo@mirror"]
    assert [split_key(key) for key in ("yolo", "yolo@zoom-75")] == [("yolo", ""), ("yolo", "zoom-75")]
