"""A bundle and fusion files of format 1, fitted on generated scenes, with the boxes that they gave then.

Users hold files like these. Never write them again: if a test here fails, add a migration.
"""

from pathlib import Path

import pandas as pd
import pytest

import raydet
from raydet.ensemble import apply_files

STORED = Path(__file__).parent / "format-1"


def assert_same_boxes(found, expected):
    pd.testing.assert_frame_equal(pd.read_csv(found), pd.read_csv(expected), rtol=1e-3, atol=1e-3)


def test_the_bundle_gives_its_boxes(tmp_path):
    raydet.predict(STORED / "bundle", [STORED / "scene.png"], tmp_path / "boxes.csv", min_score=0.05)
    assert_same_boxes(tmp_path / "boxes.csv", STORED / "bundle.csv")


@pytest.mark.parametrize("method", ["learned", "wbf", "voting"])
def test_a_fusion_file_gives_its_boxes(method, tmp_path):
    members = {name: STORED / f"{name}.csv" for name in ("rcnn", "ldenet")}
    apply_files(STORED / f"{method}.json", members, tmp_path / "boxes.csv")
    assert_same_boxes(tmp_path / "boxes.csv", STORED / f"{method}.csv")
