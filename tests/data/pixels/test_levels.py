import cv2
import numpy as np
import pytest
from PIL import Image

from raydet.data.pixels.images import read_image, read_with_span, stored_size
from raydet.data.pixels.levels import choose_levels
from raydet.errors import UserError

CELSIUS = np.linspace(20, 80, 160 * 128).reshape(128, 160)
CENTIKELVIN = (100 * CELSIUS + 27315).astype(np.uint16)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("a.png", CENTIKELVIN),
        ("a.tif", CENTIKELVIN),
        ("a.tif", CELSIUS.astype(np.float32)),
        ("a.tif", (100 * CELSIUS - 5000).astype(np.int16)),
        ("a.png", np.dstack([CENTIKELVIN] * 3)),
        ("a.tif", np.dstack([CENTIKELVIN] * 3)),
    ],
)
def test_contrast_is_kept_by_path_and_by_bytes(tmp_path, name, values):
    cv2.imwrite(str(path := tmp_path / name), values)
    levels = choose_levels([read_with_span(path)[1]])
    for source in (path, path.read_bytes()):
        assert abs(read_image(source, levels) - (CELSIUS[..., None] - 20) / 60 * 255).max() < 1
    assert sorted(stored_size(path.read_bytes())) == [128, 160]


def test_one_temperature_is_one_level_despite_dead_pixels(tmp_path):
    hot, cool = CELSIUS.astype(np.float32), CELSIUS[:64].astype(np.float32)
    hot[100, :3] = 9999, np.nan, -np.inf
    paths = [tmp_path / "hot.tif", tmp_path / "cool.tif"]
    for path, values in zip(paths, (hot, cool), strict=True):
        Image.fromarray(values).save(path)
    levels = choose_levels([read_with_span(path)[1] for path in paths])
    assert levels == pytest.approx((20, 80), abs=0.1)
    assert (read_image(paths[0], levels)[:64] == read_image(paths[1], levels)).all()


def test_a_deep_image_is_turned_as_displayed(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(CENTIKELVIN).save(tmp_path / "a.tif", exif=exif)
    assert abs(read_image(tmp_path / "a.tif")[..., 0] - np.rot90(CELSIUS - 20, -1) / 60 * 255).max() < 1


def test_drifting_or_mixed_images_are_stretched_one_by_one():
    assert choose_levels([None, None]) is None
    assert choose_levels([(0, 100), None]) == "image"
    assert choose_levels([(1000, 1100), (5000, 5100)]) == "image"


@pytest.mark.parametrize(
    ("values", "levels", "cause"),
    [
        (CENTIKELVIN, None, "the model is for 8-bit images"),
        (CELSIUS.astype(np.uint8), (20, 80), "has 8-bit values"),
        (CENTIKELVIN, (20, 80), "Use the same unit"),
    ],
)
def test_an_image_unlike_the_training_images_is_refused(tmp_path, values, levels, cause):
    Image.fromarray(values).save(tmp_path / "a.png")
    with pytest.raises(UserError, match=cause):
        read_image(tmp_path / "a.png", levels)
    assert read_image(tmp_path / "a.png", "image").shape == (128, 160, 3)
