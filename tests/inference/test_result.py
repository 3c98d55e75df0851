import io
import pickle
from pathlib import Path

import numpy as np
import pytest
import shapely
from PIL import Image

import raydet
from raydet.errors import UserError


@pytest.fixture(scope="module")
def bundle():
    return raydet.load_bundle(Path(__file__).parents[1] / "stored/format-1/bundle")


@pytest.fixture(scope="module")
def files(few_scenes):
    return sorted(few_scenes.glob("JPEGImages/*.jpg"))[:5]


@pytest.fixture(scope="module")
def found(bundle, files):
    return bundle.predict(files[0], min_score=0)[:6]


def test_files_bytes_arrays_and_pil_images_alone_or_in_a_list(bundle, files):
    alone = [bundle.predict(file, min_score=0) for file in files]
    mixed = [
        str(files[0]),
        files[1].read_bytes(),
        Image.open(files[2]),
        bundle.read(files[3]),
        Image.open(files[4]).convert("RGBA"),
    ]
    for one, other in zip(bundle.predict(mixed, min_score=0), alone, strict=True):
        np.testing.assert_allclose(one.boxes[:3], other.boxes[:3], atol=1e-2)
    assert bundle.predict([]) == []


@pytest.mark.parametrize("mode", ["RGB", "L", "P", "1", "LA", "CMYK"])
def test_a_pil_image_is_seen_as_its_file_is(bundle, files, mode, tmp_path):
    exif, file = Image.Exif(), tmp_path / ("a.jpg" if mode == "CMYK" else "a.png")
    exif[0x0112] = 6
    Image.open(files[0]).crop((0, 0, 96, 64)).convert(mode).save(file, exif=exif)
    pixels = bundle.predict(Image.open(file)).pixels()
    assert pixels.shape == (96, 64, 3)
    np.testing.assert_array_equal(pixels, bundle.read(file))


@pytest.mark.parametrize("image", [np.zeros((8, 8), np.uint8), np.zeros((8, 8, 3)), 3, None])
def test_anything_else_is_refused(bundle, image):
    with pytest.raises(UserError, match="Give a file, a PIL image"):
        bundle.predict(image)


def test_its_forms_agree(bundle, found):
    frame, other = found.to_pandas(), found.to_supervision()
    assert len(found) == 6
    assert found.names == [bundle.classes[label] for label in found.labels] == list(frame["class"])
    outlines = shapely.polygons(found.corners)
    np.testing.assert_allclose(shapely.area(outlines), frame.w * frame.h)
    np.testing.assert_allclose(shapely.bounds(outlines), found.xyxy)
    np.testing.assert_allclose(other.xyxy, frame[["xmin", "ymin", "xmax", "ymax"]])
    assert list(other["class_name"]) == found.names
    np.testing.assert_allclose(other.confidence, found.scores)
    np.testing.assert_allclose(other["xyxyxyxy"], found.corners)
    assert pickle.loads(pickle.dumps(found)).names == found.names


def test_a_notebook_gets_it_drawn_even_if_it_is_empty(found):
    empty = found[found.scores > 1]
    assert (empty.names, empty.corners.shape, len(empty.to_pandas()), len(empty.to_supervision())) == (
        [],
        (0, 4, 2),
        0,
        0,
    )
    assert Image.open(io.BytesIO(found._repr_jpeg_())).size == found.draw().size == (960, 960)
    assert np.any(np.asarray(found.draw()) != np.asarray(empty.draw()))
