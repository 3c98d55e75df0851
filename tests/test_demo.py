import pytest

from raydet.demo import run_demo
from raydet.errors import UserError


@pytest.mark.long
def test_the_demo_learns_its_scenes_and_serves_them(tmp_path, monkeypatch):
    monkeypatch.setenv("RAYDET_API_TOKEN", "set for another server")
    demo = run_demo(tmp_path, "4m")
    assert {"rcnn", "rtmdet"} <= demo.scores["test"].members.keys()
    assert demo.scores["test"].ensemble.map50 >= 0.8
    assert demo.answer["detections"]
    assert list((tmp_path / "drawn").glob("*.jpg"))


def test_the_demo_leaves_a_users_folder_alone(tmp_path):
    (tmp_path / "data").mkdir()
    with pytest.raises(UserError, match="not from the demo"):
        run_demo(tmp_path, "4m")
