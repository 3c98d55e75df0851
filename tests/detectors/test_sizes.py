"""The table of sizes, against the detectors themselves. `make sizes` writes it again."""

import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from raydet.config import ModelConfig
from raydet.detectors import sizes
from raydet.detectors.models import MODELS
from raydet.detectors.sizes import measure, read_table, size_of
from raydet.errors import UserError

ROOT = Path(__file__).parents[2]
QUICK = [("ldenet", False), ("yolov8", True)]
KEYS = [(name, oriented) for name in MODELS for oriented in (False, True)]


def test_the_table_is_of_todays_architectures():
    digest = runpy.run_path(str(ROOT / "tools" / "sizes.py"))["digest"]
    assert {key: line.digest for key, line in read_table().items()} == {key: digest(*key) for key in KEYS}


@pytest.mark.parametrize(
    ("name", "oriented"), [pytest.param(*key, marks=() if key in QUICK else pytest.mark.long) for key in KEYS]
)
def test_the_table_holds_for_another_number_of_classes(name, oriented):
    assert read_table()[name, oriented].at(15) == measure(ModelConfig(name=name), 15, oriented)


def test_what_the_table_lacks_is_measured():
    model = ModelConfig(name="yolov8")
    assert size_of(model, 90) == measure(model, 90) != read_table()["yolov8", False].at(90)


def test_listing_them_needs_no_torch():
    program = "import sys; sys.modules['torch'] = None; from raydet.cli import app; app(['models'])"
    done = subprocess.run(
        [sys.executable, "-c", program], cwd=ROOT, capture_output=True, text=True, check=True
    )
    assert [line.split()[0] for line in done.stdout.splitlines()[1:]] == list(MODELS)


def test_redet_has_no_size_without_its_extra(monkeypatch):
    monkeypatch.setattr(sizes, "find_spec", lambda name: None)
    with pytest.raises(UserError, match=r"raydet\[redet\]"):
        size_of(ModelConfig(name="redet"))
