import os
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageFile

from raydet.config import load_config
from raydet.data.io.convert import write_dataset
from raydet.data.io.labels import read_dataset
from raydet.data.pixels import survey
from raydet.errors import UserError
from raydet.planning.inputs import SURVEY_FILE, Inputs
from raydet.storage import Store


@pytest.fixture
def data(few_scenes, tmp_path):
    """Without splits, so that they are carved."""
    return shutil.copytree(few_scenes, tmp_path / "data", ignore=shutil.ignore_patterns("ImageSets"))


@pytest.fixture
def decoded(monkeypatch):
    """How often Pillow has decoded each file, by name."""
    counts, load = Counter(), ImageFile.ImageFile.load

    def counted(image):
        if image.tile:
            counts[Path(getattr(image.fp, "name", "")).name] += 1
        return load(image)

    monkeypatch.setattr(ImageFile.ImageFile, "load", counted)
    return counts


@pytest.fixture
def read(recipe, tmp_path, decoded):
    """All that a run takes from its inputs. `decoded` then has the counts of this call."""

    def read(data, out=tmp_path / "run"):
        decoded.clear()
        with Store.at(out) as store:
            inputs = Inputs(load_config(recipe), data, out=store)
            samples = [(one.name, one.size, one.split, one.group, one.twin) for one in inputs.twinned.samples]
            inputs.save_survey(store)
            store.push()
        spans = {path.name: span for path, span in inputs.spans.items()}
        return samples, spans, inputs.contents, inputs.seen

    return read


def test_each_image_is_decoded_once_and_never_again_wherever_it_moves(read, data, decoded, tmp_path):
    first = read(data)
    assert list(decoded.values()) == [1] * 12
    assert read(data.rename(tmp_path / "moved")) == first
    assert not decoded


def test_so_are_deep_pngs_whose_labels_need_their_sizes(read, data, decoded, tmp_path):
    for number, path in enumerate(sorted(data.glob("JPEGImages/*"))):
        grey = np.asarray(Image.open(path).convert("L"), dtype=np.uint16)
        Image.fromarray(grey * 10 + number).save(path.with_suffix(".png"))
        path.unlink()
    write_dataset(read_dataset(data), "yolo-obb", tmp_path / "yolo")
    first = read(tmp_path / "yolo")
    assert list(decoded.values()) == [1] * 12
    assert all(first[1].values())
    assert read(tmp_path / "yolo") == first
    assert not decoded


def test_a_changed_file_is_noticed_though_its_size_and_time_are_the_same(read, data, decoded, tmp_path):
    path = data / "JPEGImages" / "val-0000.jpg"
    path.write_bytes(path.read_bytes().ljust(50_000))
    first, stat = read(data), path.stat()
    Image.open(path).rotate(90).save(path)
    path.write_bytes(path.read_bytes().ljust(50_000))
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    second = read(data)
    assert decoded == {path.name: 1}
    assert first != second == read(data, tmp_path / "fresh")

    path.write_bytes(path.read_bytes()[:900])
    with pytest.raises(UserError, match=r"val-0000\.jpg: cannot be read"):
        read(data)


@pytest.mark.parametrize("harm", ["emptied", "cut", "flipped", "newer"])
def test_a_survey_that_cannot_be_used_costs_only_time(read, data, decoded, tmp_path, monkeypatch, harm):
    first, file = read(data), tmp_path / "run" / SURVEY_FILE
    content = bytearray(file.read_bytes())
    if harm == "newer":
        monkeypatch.setattr(survey, "FORMAT_VERSION", survey.FORMAT_VERSION + 1)
    elif harm == "flipped":
        content[len(content) // 2] ^= 1
    file.write_bytes(content[: {"emptied": 0, "cut": 5000}.get(harm)])
    assert (read(data), len(decoded)) == (first, 12)
    assert (read(data), len(decoded)) == (first, 0)


def test_nothing_is_written_until_it_is_asked_for(recipe, data, tmp_path):
    assert Inputs(load_config(recipe), data, out=Store(tmp_path / "run")).contents
    assert not (tmp_path / "run").exists()


def test_a_new_machine_finds_the_survey_on_s3(read, data, decoded, bucket):
    url = bucket.put_folder("data", data)
    first = read(url, f"{bucket.url}/run")
    shutil.rmtree(os.environ["RAYDET_CACHE"])
    assert read(url, f"{bucket.url}/run") == first
    assert not decoded


def test_twins_are_marked(read, few_scenes, tmp_path):
    data = shutil.copytree(few_scenes, tmp_path / "data")
    Image.open(data / "JPEGImages" / "train-0003.jpg").save(data / "JPEGImages" / "test-0001.jpg", quality=60)
    assert {name: twin for name, *_, twin in read(data)[0] if twin} == {"test-0001.jpg": "train-0003.jpg"}
