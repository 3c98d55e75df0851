import io

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image

from raydet.data.pixels.images import image_size, read_image, read_with_span
from raydet.errors import UserError

COLOURS = np.random.default_rng(0).integers(256, size=(24, 40, 3), dtype=np.uint8)


def tiff(values, **options):
    file = io.BytesIO()
    tifffile.imwrite(file, values, **options)
    return file.getvalue()


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int16", "float32", "float64"])
@pytest.mark.parametrize("photometric", ["rgb", "minisblack"])
@pytest.mark.parametrize(
    "layout",
    [
        {"planarconfig": "contig", "compression": "lzw"},
        {"planarconfig": "separate"},
        {"planarconfig": "separate", "compression": "deflate", "predictor": True, "tile": (16, 16)},
    ],
)
def test_three_bands_in_any_layout(dtype, photometric, layout):
    values = COLOURS.transpose(2, 0, 1) if layout["planarconfig"] == "separate" else COLOURS
    assert (read_image(tiff(values.astype(dtype), photometric=photometric, **layout)) == COLOURS).all()


@pytest.mark.parametrize(
    ("dtype", "missing", "tag"),
    [
        ("float32", np.nan, "nan"),
        ("float32", -9999.9, "-9999.9"),
        ("float32", np.finfo("float32").min, "-3.40282e+38"),
        ("float64", np.finfo("float64").min, "-1.7976931348623157e+308"),
        ("int16", -32768, "-32768"),
        ("uint16", 65535, "65535"),
    ],
)
def test_no_data_is_outside_the_range(tmp_path, dtype, missing, tag):
    values, expected = COLOURS[..., 0].astype(dtype) + 1000, COLOURS[..., 0].copy()
    values[:4], expected[:4] = missing, 0
    (tmp_path / "a.tif").write_bytes(tiff(values, extratags=[(42113, "s", 0, tag)]))
    assert read_with_span(tmp_path / "a.tif")[1] == (
        1000 + expected[4:].min().item(),
        1000 + expected.max().item(),
    )
    assert (read_image(tmp_path / "a.tif", (1000, 1255))[..., 0] == expected).all()


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_deep_image_is_turned_as_a_plain_one_is(tmp_path, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(COLOURS).save(tmp_path / "a.png", exif=exif)
    (tmp_path / "a.tif").write_bytes(
        tiff(COLOURS.astype("uint16"), extratags=[(0x0112, "H", 1, orientation)])
    )
    assert image_size(tmp_path / "a.tif") == image_size(tmp_path / "a.png")
    assert (read_image(tmp_path / "a.tif") == read_image(tmp_path / "a.png")).all()


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
@pytest.mark.parametrize("bands", [2, 4, 5])
def test_bands_that_make_no_picture_are_counted(dtype, bands):
    options = {"photometric": "minisblack", "planarconfig": "contig", "extrasamples": [0] * (bands - 1)}
    with pytest.raises(UserError, match=f"has {bands} bands"):
        read_image(tiff(np.zeros((8, 8, bands), dtype), **options))


@pytest.mark.filterwarnings("ignore")
def test_a_damaged_deep_file_is_read_or_refused():
    whole, refused = tiff(COLOURS[:6, :8].astype("uint16"), compression="lzw"), 0
    for place in range(260):
        for value in (0, 2, 255):
            try:
                assert read_image(whole[:place] + bytes([value]) + whole[place + 1 :]).shape[2] == 3
            except UserError:
                refused += 1
    assert refused


def test_a_fourth_band_that_is_tagged_as_alpha_dims_nothing():
    infrared = np.full((24, 40), 9, np.uint8)
    infrared[:4] = 0
    pixels = read_image(tiff(np.dstack([COLOURS, infrared]), photometric="rgb", extrasamples=[2]))
    assert (pixels[4:] == COLOURS[4:]).all()
    assert not pixels[:4].any()


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
@pytest.mark.parametrize("photometric", ["rgb", "minisblack"])
def test_a_colour_has_no_data_only_if_all_its_bands_have_none(dtype, photometric):
    values = np.array([[[255, 255, 255], [255, 10, 0], [0, 0, 9]]], dtype)
    options = {"photometric": photometric, "planarconfig": "contig", "extratags": [(42113, "s", 0, "255")]}
    assert read_image(tiff(values, **options)).tolist() == [[[0, 0, 0], [255, 10, 0], [0, 0, 9]]]


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
@pytest.mark.parametrize(("tag", "shown"), [("200", 0), ("", 200), ("None", 200)])
def test_no_data_in_grey_is_black_if_the_tag_is_a_number(dtype, tag, shown):
    content = tiff(np.array([[0, 200, 255]], dtype), extratags=[(42113, "s", 0, tag)])
    assert read_image(content)[0, :, 0].tolist() == [0, shown, 255]


def test_a_tiff_that_cannot_be_decoded_says_how_it_is_stored():
    options = [cv2.IMWRITE_TIFF_COMPRESSION, cv2.IMWRITE_TIFF_COMPRESSION_SGILOG]
    with pytest.raises(UserError, match="a TIFF with LOGLUV colours and SGILOG compression"):
        read_image(cv2.imencode(".tif", COLOURS.astype("float32"), options)[1].tobytes())
