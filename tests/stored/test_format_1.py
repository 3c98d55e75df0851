"""A bundle, fusion files, runs and a sweep of format 1, from generated scenes, with what they gave then.

Users hold files like these. Never write them again: if a test here fails, add a migration.
"""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pandas as pd
import pytest
import torch

import raydet
from raydet.config import load_config
from raydet.ensemble import apply_files
from raydet.pipeline.folder import opened
from raydet.planning.plan import make_plan
from raydet.safe_yaml import as_yaml

STORED = Path(__file__).parent / "format-1"


def assert_same_boxes(found, expected):
    pd.testing.assert_frame_equal(pd.read_csv(found), pd.read_csv(expected), rtol=1e-3, atol=1e-3)


def test_the_bundle_gives_its_boxes(tmp_path):
    raydet.predict(STORED / "bundle", [STORED / "scene.png"], tmp_path / "boxes.csv", min_score=0.05)
    assert_same_boxes(tmp_path / "boxes.csv", STORED / "bundle.csv")


def test_an_exported_bundle_gives_its_boxes_and_exports_anew(tmp_path, caplog):
    """Its graphs, of parts of the networks, are not read, so only its manifest is kept here."""
    old = shutil.copytree(STORED / "bundle", tmp_path / "old")
    shutil.copy(STORED / "exported-manifest.json", old / "manifest.json")
    assert set(raydet.export(old, tmp_path / "new", fp32=True).values()) == {"OpenVINO, f32"}
    for bundle in old, tmp_path / "new":
        raydet.predict(bundle, [STORED / "scene.png"], tmp_path / "boxes.csv", min_score=0.05)
        assert_same_boxes(tmp_path / "boxes.csv", STORED / "bundle.csv")
    assert caplog.text.count("Export it again") == 1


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


def mark_checkpoint(folder):
    """Give the one checkpoint a first loss that no training gives. Returns its folder and its losses."""
    (file,) = folder.glob("members/rcnn/*/checkpoint.pt")
    state = torch.load(file, weights_only=True)
    state["history"]["loss"][0] = -1.0
    torch.save(state, file)
    return file.parent, state["history"]["loss"]


def losses(member):
    return json.loads((member / "history.json").read_text())["loss"]


@pytest.mark.long
def test_a_stopped_run_continues_from_its_epoch(tmp_path):
    run = shutil.copytree(STORED / "stopped-run", tmp_path / "run")
    member, before = mark_checkpoint(run)
    scores = raydet.run(run / "config.yaml", STORED / "scenes", run)
    assert 1 < len(before) < len(losses(member)) == 12
    assert losses(member)[: len(before)] == before
    assert list(run.glob("members/rcnn/*")) == [member]
    assert set(scores) == {"val", "test"}


@pytest.mark.long
def test_a_stopped_sweep_keeps_its_trials_continues_and_is_extended(tmp_path):
    sweep = shutil.copytree(STORED / "sweep", tmp_path / "sweep")
    member, before = mark_checkpoint(sweep)
    ended = pd.read_csv(sweep / "trials.csv")
    assert list(ended.state) == ["complete", "pruned"]
    (weights,) = sweep.glob("members/rcnn/*/weights.safetensors")
    with (
        closing(sqlite3.connect(sweep / "study.db")) as study,
        study,
    ):  # so that no luck prunes the next trial
        study.execute("UPDATE trial_intermediate_values SET intermediate_value = 0 WHERE step = 50")

    trials = raydet.tune(sweep / "config.yaml", STORED / "scenes", sweep).trials
    assert [(one.state, one.folder) for one in trials[:2]] == list(
        zip(ended.state, ended.folder, strict=True)
    )
    assert [one.score for one in trials[:2]] == pytest.approx(list(ended.score))
    assert [(one.number, sweep / one.folder) for one in trials[2:]] == [(2, member)]
    assert trials[2].state == "complete"
    assert losses(member)[: len(before)] == before

    more = raydet.tune(load_config(sweep / "config.yaml", ["tune.trials=4"]), STORED / "scenes", sweep).trials
    assert more[:3] == trials
    assert more[3].settings == {"members.rcnn.train.lr": 0.005}
    assert more[3].state != "failed"
    assert weights.read_bytes() == (STORED / "sweep" / weights.relative_to(sweep)).read_bytes()


def test_a_run_that_had_other_suppression_keeps_its_weights_whatever_that_becomes(tmp_path):
    run = shutil.copytree(STORED / "run", tmp_path / "run")
    config = load_config(run / "config.yaml", ["data.nms_iou=0.4", "data.max_boxes=100"])
    (run / "config.yaml").write_text(as_yaml(config.model_dump(exclude_none=True)))
    (member,) = run.glob("members/rcnn/*")
    member.rename(member.with_name("f34792a27ec8"))  # the name that 0.1.0 gives it with these settings
    for overrides in ([], ["data.nms_iou=0.6"], ["data.max_boxes=300"]):
        plan = make_plan(load_config(run / "config.yaml", overrides), STORED / "scenes", run)
        with opened(plan):
            assert plan.jobs["rcnn"].folder.weights.exists()
