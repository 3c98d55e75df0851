import io
import zlib
from itertools import product
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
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
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "BMP", "TIFF", "WEBP", "AVIF"])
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


@pytest.mark.parametrize("options", [{}, {"restart_marker_blocks": 2}])
def test_a_jpeg_may_lack_its_end_marker_but_no_pixel(options):
    file = io.BytesIO()
    noise = np.random.default_rng(0).integers(256, size=(24, 40, 3), dtype=np.uint8)
    Image.fromarray(noise).save(file, "JPEG", **options)
    whole = file.getvalue()
    assert (read_image(whole[:-2]) == read_image(whole)).all()
    for end in range(whole.rindex(b"\xff\xda") + 2, len(whole) - 8):  # within the last scan
        with pytest.raises(UserError, match="the image: "):
            read_image(whole[:end])


def test_avif_is_read_as_displayed(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(RAMP).save(tmp_path / "a.avif", exif=exif, quality=100)
    assert image_size(tmp_path / "a.avif") == (24, 40)
    assert np.abs(read_image(tmp_path / "a.avif")[..., 0].astype(int) - np.rot90(RAMP, -1)).max() <= 3


def test_heic_is_read_as_displayed():
    """The file is RAMP with an EXIF rotation, from pillow-heif: raydet's own plugin cannot encode."""
    path = Path(__file__).with_name("ramp.heic")
    assert image_size(path) == (24, 40)
    assert np.abs(read_image(path)[..., 0].astype(int) - np.rot90(RAMP, -1)).max() <= 3
    with pytest.raises(UserError, match="the image: "):
        read_image(path.read_bytes()[:-40])


def hiding(kind, hidden):
    """RAMP as a file, with the value `hidden` under a transparent left edge."""
    file, (suffix, mode, bits) = io.BytesIO(), kind
    grey, alpha = (
        RAMP.astype(f"uint{bits}") * (257 if bits == 16 else 1),
        np.full_like(RAMP, 255, f"uint{bits}"),
    )
    grey[:, :8], alpha[:, :8] = hidden, 0
    if mode in ("key", "palette"):
        image = Image.fromarray(grey)
        (image.convert("P") if mode == "palette" else image).save(file, suffix, transparency=hidden)
        return file.getvalue()
    values = np.dstack([grey] * (len(mode) - 1) + [alpha * (257 if bits == 16 else 1)])
    if suffix == "TIFF":
        tifffile.imwrite(
            file, values, photometric="rgb" if mode == "RGBA" else "minisblack", extrasamples=[2]
        )
    elif suffix == "PNG":
        file.write(imagecodecs.png_encode(values))
    else:
        Image.fromarray(values).save(file, suffix, lossless=True, exact=True)
    return file.getvalue()


@pytest.mark.parametrize(
    "kind",
    [
        *product(["PNG", "TIFF"], ["LA", "RGBA"], [8, 16]),
        *product(["PNG"], ["key"], [8, 16]),
        ("PNG", "palette", 8),
        ("WEBP", "RGBA", 8),
    ],
    ids=str,
)
def test_transparent_pixels_are_not_seen(kind):
    first, second = (read_image(hiding(kind, hidden)) for hidden in (1, 255))
    assert (first == second).all()
    assert not first[:, :8].any()
    assert np.corrcoef(first[:, 8:, 1].ravel(), RAMP[:, 8:].ravel())[0, 1] > 0.999


def test_a_progressive_jpeg_that_is_cut_anywhere_is_refused():
    file = io.BytesIO()
    Image.fromarray(RAMP).convert("RGB").save(file, "JPEG", progressive=True)
    whole = file.getvalue()
    for end in range(whole.index(b"\xff\xda"), len(whole) - 2):
        with pytest.raises(UserError, match="the image: "):
            read_image(whole[:end])


@pytest.mark.parametrize("encode", [imagecodecs.png_encode, imagecodecs.tiff_encode])
@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_a_wholly_transparent_image_is_refused(encode, dtype):
    values = np.dstack([RAMP, RAMP, RAMP, 0 * RAMP]).astype(dtype)
    options = {"photometric": "rgb", "extrasample": 2} if encode is imagecodecs.tiff_encode else {}
    with pytest.raises(UserError, match="every pixel is transparent"):
        read_image(bytes(encode(values, **options)))


@pytest.mark.parametrize("before", [b"IDAT", b"IEND"])
def test_a_pngs_rotation_is_found_on_either_side_of_its_pixels(tmp_path, before):
    exif, path = Image.Exif(), tmp_path / "a.png"
    exif[0x0112] = 6
    Image.new("L", (8, 4)).save(path)
    content, chunk = path.read_bytes(), b"eXIf" + exif.tobytes()[6:]
    chunk = (len(chunk) - 4).to_bytes(4) + chunk + zlib.crc32(chunk).to_bytes(4)
    place = content.index(before) - 4
    path.write_bytes(content[:place] + chunk + content[place:])
    assert image_size(path) == read_image(path).shape[1::-1] == (4, 8)
