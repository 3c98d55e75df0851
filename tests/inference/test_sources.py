import csv
import os
from itertools import count, islice

import cv2
import numpy as np
import pytest
from PIL import Image

from raydet.boxes import Detections
from raydet.ensemble import Fusion
from raydet.errors import UserError
from raydet.inference.bundle import Bundle
from raydet.inference.predict import BATCH, Options, results
from raydet.inference.sources import by_name
from raydet.inference.spec import MemberSpec
from raydet.pipeline import predict as module

FUSION = {
    "classes": ["spot"],
    "oriented": False,
    "members": {"red": {"kind": "none"}},
    "method": {"kind": "soft-nms", "iou": 1},
    "thresholds": {"spot": 0.5},
}


class Red:
    """A member that finds where the image is red."""

    def __init__(self, levels):
        self.spec = MemberSpec.model_construct(levels=levels)

    def viewed(self, view):
        return self

    def above(self, score):
        return self

    def predict_batch(self, images):
        places = (np.nonzero(image[..., 0] > 128) for image in images)
        return [Detections.of([x.mean(), y.mean(), 16, 16, 0]) for y, x in places]


@pytest.fixture
def predict(tmp_path, monkeypatch):
    (tmp_path / "in").mkdir()
    video = cv2.VideoWriter(
        str(tmp_path / "in" / "clip é.AVI"), cv2.VideoWriter_fourcc(*"MJPG"), 5, (160, 64)
    )
    for index in range(12):
        frame = np.random.default_rng(index).integers(60, size=(64, 160, 3), dtype=np.uint8)
        frame[16:32, 8 * index : 8 * index + 16] = 0, 0, 255
        video.write(frame)
    video.release()

    def run(levels=None, **options):
        bundle = Bundle({"red": Red(levels)}, Fusion.model_validate(FUSION))
        monkeypatch.setattr(module, "load_bundle", lambda *_, **__: bundle)
        module.predict("bundle", [tmp_path / "in"], tmp_path / "out.csv", **options)
        return list(csv.DictReader((tmp_path / "out.csv").read_text("utf-8").splitlines()))

    return run


def test_frames_are_named_and_drawn(predict, tmp_path):
    rows = predict(every=5, draw_to=tmp_path / "in")
    assert [row["image"] for row in rows] == [f"clip é.AVI/frame_{index:06d}" for index in (0, 5, 10)]
    assert [float(row["cx"]) for row in rows] == pytest.approx([7.5, 47.5, 87.5], abs=1)
    assert (tmp_path / "in" / "clip é.AVI.frame_000005.boxes.jpg").exists()


def test_damaged_videos_are_reported(predict, tmp_path):
    content = (tmp_path / "in" / "clip é.AVI").read_bytes()
    (tmp_path / "in" / "cut.avi").write_bytes(content[: len(content) // 2])
    (tmp_path / "in" / "text.mp4").write_text("not a video")
    with pytest.raises(UserError, match=r"(?s)cut\.avi: ends after \d of 12 frames.*text\.mp4: not a video"):
        predict()
    assert "AVI/frame_000011" in (tmp_path / "out.csv").read_text("utf-8")


def test_a_bundle_for_deep_images_scales_them_and_takes_no_video(predict, tmp_path):
    values = np.full((64, 64), 3000, dtype=np.uint16)
    values[:8, :8], values[20:28, 40:48] = 0, 3900
    cv2.imwrite(str(tmp_path / "in" / "deep.png"), values)
    with pytest.raises(UserError, match="AVI: has 8-bit values"):
        predict(levels=(3000, 4000))
    assert "deep.png,spot,43.5,23.5" in (tmp_path / "out.csv").read_text("utf-8")


def test_files_are_read_only_a_little_ahead(tmp_path):
    cv2.imwrite(str(tmp_path / "red.png"), np.full((8, 8, 3), 255, np.uint8))
    bundle, taken = Bundle({"red": Red(None)}, Fusion.model_validate(FUSION)), []
    endless = (taken.append(index) or (str(index), tmp_path / "red.png") for index in count())
    first = list(islice(results(bundle, endless, Options()), 10))
    assert [result.name for result in first] == [str(index) for index in range(10)]
    assert len(taken) <= 10 + 2 * BATCH


def test_a_name_that_is_not_unicode_costs_no_result(predict, tmp_path):
    Image.new("RGB", (8, 8), "red").save(tmp_path / "in" / os.fsdecode(b"\xbb\xf0.png"))
    assert len(predict()) == 13


def test_no_picture_is_passed_over_in_silence(predict, tmp_path, caplog):
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "in" / "linked").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "in" / "lost.jpg").symlink_to(tmp_path / "nowhere")
    (tmp_path / "in" / "a.txt").write_text("labels")
    kinds = {
        "a.jfif": "JPEG",
        "b.AVIF": "AVIF",
        "linked/c.png": "PNG",
        "d.gif": "GIF",
        "a.dng": "TIFF",
        "e": "PNG",
    }
    for name, kind in kinds.items():
        Image.new("RGB", (8, 8), "red").save(tmp_path / "in" / name, kind)
    with pytest.raises(UserError, match=r"(?s)holds 4 of 6.*d\.gif: not a JPEG.*lost\.jpg: cannot be read"):
        predict()
    assert all(name in (tmp_path / "out.csv").read_text("utf-8") for name in list(kinds)[:3])
    assert "raydet reads: 'a.dng', 'e'." in caplog.text


def test_every_folder_is_read_and_typescript_is_no_video(tmp_path, caplog):
    read = ["FullDataSet/a.jpg", "Test/c.jpg", "Train/b.jpg", "clip.ts", "flight/d.jpg", "lost+found/e.jpg"]
    for name in [*read, "flight/run.json"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(b"G@\0\x10")
    (tmp_path / "app.ts").write_text("let a = 1")
    assert list(by_name([tmp_path])) == read
    assert "'app.ts'" in caplog.text


def test_an_archive_must_be_unpacked(tmp_path):
    (tmp_path / "photos.zip").touch()
    with pytest.raises(UserError, match=r"photos\.zip: is an archive\. Unpack it"):
        by_name([tmp_path / "photos.zip"])
