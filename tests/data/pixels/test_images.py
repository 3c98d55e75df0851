import io

import numpy as np
import pytest
from PIL import Image

from raydet.data.pixels import images
from raydet.data.pixels.images import ImageTooLargeError, image_size, read_image
from raydet.errors import UserError

RAMP = np.add.outer(np.arange(24) * 6, np.arange(40) * 2).astype(np.uint8)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
def test_exif_rotation_gives_the_image_as_displayed(tmp_path, suffix):
    exif = Image.Exif()
    exif[0x0112] = 6  # turn a quarter clockwise to display
    path = tmp_path / f"a.{suffix}"
    Image.fromarray(RAMP).save(path, exif=exif, quality=100) if suffix != "tif" else Image.fromarray(
        RAMP
    ).save(path, exif=exif)
    assert image_size(path) == (24, 40)
    for source in (path, path.read_bytes()):
        assert np.abs(read_image(source)[..., 0].astype(int) - np.rot90(RAMP, -1)).max() <= 3


@pytest.mark.parametrize("mode", ["L", "P", "LA", "RGB", "RGBA"])
def test_every_8_bit_mode_becomes_rgb(tmp_path, mode):
    Image.fromarray(RAMP).convert(mode).save(tmp_path / "a.png")
    assert (read_image(tmp_path / "a.png") == RAMP[..., None]).all()


def test_data_after_a_jpeg_is_left_alone(tmp_path):
    Image.fromarray(RAMP).save(tmp_path / "a.jpg")
    content = (tmp_path / "a.jpg").read_bytes() + b"radiometric data"
    (tmp_path / "b.jpg").write_bytes(content)
    assert (read_image(tmp_path / "b.jpg") == read_image(tmp_path / "a.jpg")).all()
    assert (tmp_path / "b.jpg").read_bytes() == content


@pytest.mark.filterwarnings("ignore::UserWarning:PIL")
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "BMP", "TIFF", "WEBP"])
def test_damaged_files_are_read_or_refused(kind):
    file, rng, refused = io.BytesIO(), np.random.default_rng(0), 0
    Image.fromarray(RAMP).save(file, kind)
    for _ in range(60):
        content = np.frombuffer(file.getvalue(), np.uint8).copy()
        content[rng.integers(min(len(content), 150), size=2)] = rng.integers(256, size=2)
        try:
            assert read_image(content[: rng.integers(2 * len(content))].tobytes()).shape[2] == 3
        except UserError:
            refused += 1
    assert refused


def test_too_many_pixels_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(images, "MAX_PIXELS", 500)
    Image.fromarray(RAMP).save(tmp_path / "a.png")
    with pytest.raises(ImageTooLargeError, match=r"a\.png: more than 500 pixels"):
        read_image(tmp_path / "a.png")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP"])
def test_a_damaged_header_is_read_or_refused(kind):
    exif, file = Image.Exif(), io.BytesIO()
    exif.update({0x0112: 6, 0x010F: "maker", 0x011A: 72.0})
    Image.new("RGB", (8, 6)).save(file, kind, exif=exif)
    whole, refused = file.getvalue(), 0
    for place in range(min(len(whole), 200)):
        for value in (1, 2, 5, 11, 255):
            try:
                assert read_image(whole[:place] + bytes([value]) + whole[place + 1 :]).shape[2] == 3
            except UserError:
                refused += 1
    assert refused
