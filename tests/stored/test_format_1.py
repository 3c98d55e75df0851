"""A bundle, fusion files and a run of format 1, from generated scenes, with the boxes that they gave then.

Users hold files like these. Never write them again: if a test here fails, add a migration.
"""

import shutil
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


def test_a_finished_run_keeps_its_weights_and_results_and_is_fused_anew(tmp_path):
    run = shutil.copytree(STORED / "run", tmp_path / "run")
    (run / "report.html").touch()  # too large to keep here
    scores = raydet.run(run / "config.yaml", STORED / "scenes", run)
    (earlier,) = (run / "earlier").iterdir()
    assert len(list(run.glob("members/rcnn/*"))) == 1
    for file, places in {"bundle/rcnn.safetensors": [earlier, run], "metrics.json": [earlier]}.items():
        assert all((place / file).read_bytes() == (STORED / "run" / file).read_bytes() for place in places)
    assert scores["val"].members["rcnn"].map50 == pytest.approx(0.14, abs=0.03)
