import json
import shutil
import subprocess
import sys

import pandas as pd
import pytest
from PIL import Image
from typer.testing import CliRunner

import raydet
from raydet.bundle.manifest import read_manifest
from raydet.cli import app
from raydet.config import load_config
from raydet.ensemble import fit_files
from raydet.errors import UserError
from raydet.metrics import evaluate_files
from raydet.pipeline import folder
from raydet.planning.plan import make_plan


@pytest.fixture
def copied_run(finished_run, tmp_path):
    return shutil.copytree(finished_run, tmp_path / "run")


@pytest.fixture
def no_training(monkeypatch):
    monkeypatch.setattr("raydet.pipeline.run.connected", lambda *_: pytest.fail("Ray was started"))


def test_the_run_folder_keeps_its_contract(finished_run, scenes):
    metrics = json.loads((finished_run / "metrics.json").read_text())
    assert list(metrics) == ["val", "test"]
    for split, scores in metrics.items():
        assert list(scores["members"]) == ["yolo", "rcnn"]
        for name, reported in {**scores["members"], "ensemble": scores["ensemble"]}.items():
            again = evaluate_files(scenes, finished_run / "predictions" / split / f"{name}.csv", split=split)
            assert again.map50 == pytest.approx(reported["map50"])
    assert all(scores["map50"] > 0.1 for scores in metrics["val"]["members"].values())


def test_the_resolved_config_repeats_the_run_without_training(copied_run, scenes, no_training):
    before = (copied_run / "metrics.json").read_text()
    config = load_config(copied_run / "config.yaml", ["members.yolo.resources.cpus=1"])
    scores = raydet.run(config, scenes, copied_run)
    assert scores["test"].ensemble.map50 == json.loads(before)["test"]["ensemble"]["map50"]
    assert not (copied_run / "earlier").exists()


def test_a_new_fusion_reuses_the_members_and_keeps_the_old_results(copied_run, recipe, scenes, no_training):
    before = (copied_run / "metrics.json").read_text()
    raydet.run(load_config(recipe, ["ensemble.calibrator=none"]), scenes, copied_run)
    assert (copied_run / "metrics.json").read_text() != before
    (earlier,) = (copied_run / "earlier").iterdir()
    assert (earlier / "metrics.json").read_text() == before
    assert load_config(earlier / "config.yaml").ensemble.calibrator == "linear"


def test_fuse_fit_agrees_with_the_run_on_its_predictions(copied_run, recipe, scenes, tmp_path, no_training):
    """Only some images have groups, which groups.csv must write as groups of one."""
    config = load_config(recipe, ["ensemble=null", r"data.group_pattern='val-000(?=[012])'"])
    raydet.run(config, scenes, copied_run)
    members = {name: copied_run / "predictions" / "val" / f"{name}.csv" for name in config.members}
    again = fit_files(copied_run / "labels.csv", members, tmp_path / "fusion.json", config.ensemble).fusion
    shipped = read_manifest(copied_run / "bundle").fusion
    assert (again.recipe, again.selection.blocks) == (shipped.recipe, shipped.selection.blocks)
    assert again.thresholds == pytest.approx(shipped.thresholds, abs=1e-6)
    merits = ([trial.merit for trial in one.selection.trials] for one in (again, shipped))
    assert next(merits) == pytest.approx(next(merits))


@pytest.mark.parametrize("learnt", [True, False])
def test_only_a_run_that_has_learnt_is_offered_for_serving(learnt, copied_run, recipe, scenes, no_training):
    (copied_run / "metrics.json").unlink()
    for file in () if learnt else copied_run.glob("members/*/*/*.csv"):
        boxes = pd.read_csv(file)
        boxes.assign(w=2, h=2)[boxes.score.notna()].to_csv(file, index=False)
    said = (
        CliRunner().invoke(app, ["run", str(recipe), "--data", str(scenes), "--out", str(copied_run)]).stdout
    )
    assert ("Serve it" in said, "learnt nothing" in said) == (learnt, not learnt)
    assert ("do not deploy" in (copied_run / "report.html").read_text()) != learnt


@pytest.mark.long
def test_a_member_that_diverges_costs_only_itself(copied_run, recipe, scenes):
    overrides = ["members.yolo.train.lr=1e30", "ensemble.weights={yolo: 2, rcnn: 1}"]
    command = [sys.executable, "-m", "raydet", "run", recipe, "--data", scenes, "--out", copied_run]
    done = subprocess.run([*command, *overrides], capture_output=True, text=True)
    assert done.returncode == 2
    assert "the bundle and the scores are without yolo.\n  yolo: training diverged" in done.stderr
    assert "Traceback" not in done.stderr
    assert "Serve it" in done.stdout
    assert list(raydet.load_bundle(copied_run / "bundle").members) == ["rcnn"]
    assert "yolo: training diverged" in (copied_run / "report.html").read_text()
    failed = copied_run / json.loads((copied_run / "run.json").read_text())["members"]["yolo"]
    assert len(list((failed / "logs").iterdir())) == 1  # it was not started again


@pytest.mark.long
def test_other_suppression_gives_other_boxes_from_the_same_weights(copied_run, recipe, scenes):
    before = {file: file.stat().st_mtime_ns for file in copied_run.glob("members/*/*/weights*")}
    raydet.run(load_config(recipe, ["data.max_boxes=2", "data.nms_iou=0.1"]), scenes, copied_run)
    assert {file: file.stat().st_mtime_ns for file in copied_run.glob("members/*/*/weights*")} == before
    assert pd.read_csv(copied_run / "predictions" / "val" / "rcnn.csv").image.value_counts().max() == 2
    assert {one.spec.nms_iou for one in read_manifest(copied_run / "bundle").members.values()} == {0.1}


def test_old_results_are_out_of_the_way_before_new_training_starts(copied_run, recipe, scenes):
    with folder.opened(make_plan(load_config(recipe, ["members.yolo.train.seed=1"]), scenes, copied_run)):
        assert not [name for name in folder.RESULTS if (copied_run / name).exists()]


def repaint(path):
    Image.open(path).transpose(Image.Transpose.FLIP_LEFT_RIGHT).save(path)


def relabel(path):
    path.write_text(
        path.read_text().replace("<cx>", "<cx>0.5</cx><old>", 1).replace("</cx><cy>", "</old><cy>", 1)
    )


@pytest.mark.parametrize(
    ("overrides", "file", "edit", "to_train", "to_predict"),
    [
        (["members.yolo.train.lr=0.001"], None, None, ["yolo"], ["yolo"]),
        (["members.rcnn.model.zoom=2"], None, None, ["rcnn"], ["rcnn"]),
        (["data.ignore=[bushing]"], None, None, ["yolo", "rcnn"], ["yolo", "rcnn"]),
        (["data.nms_iou=0.3"], None, None, [], ["yolo", "rcnn"]),
        (["data.max_boxes=9"], None, None, [], ["yolo", "rcnn"]),
        ([], "JPEGImages/train-0003.jpg", repaint, ["yolo", "rcnn"], ["yolo", "rcnn"]),
        ([], "Annotations/val-0001.xml", relabel, ["yolo", "rcnn"], ["yolo", "rcnn"]),
        ([], "JPEGImages/test-0003.jpg", repaint, [], ["yolo", "rcnn"]),
        ([], None, None, [], []),  # the data has only moved
    ],
)
def test_a_change_redoes_exactly_what_it_touches(
    finished_run, recipe, scenes, tmp_path, overrides, file, edit, to_train, to_predict
):
    data = shutil.copytree(scenes, tmp_path / "data")
    if edit:
        edit(data / file)
    jobs = make_plan(load_config(recipe, overrides), data, finished_run).jobs
    assert [name for name, job in jobs.items() if not job.folder.weights.exists()] == to_train
    assert [name for name, job in jobs.items() if not job.folder.done] == to_predict


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("members.yolo.resources.cpus=9999", "no room"),
        ("members.yolo.resources={workers: 4096}", "multiple of"),
        ("members.yolo.model=yolo99", "no detector is called"),
        ("members.rcnn.model.rios=5", "rios: unknown key"),
        ("members.rcnn.model.backbone=resnet19", "resnet19"),
        ("data.ignore=[Bird]", "Bird"),
        ("ensemble.weights.yoyo=2", "yoyo"),
    ],
)
def test_mistakes_stop_a_run_before_it_writes(recipe, scenes, tmp_path, override, message):
    with pytest.raises(UserError, match=message):
        raydet.run(load_config(recipe, [override]), scenes, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_bad_images_are_listed_together(recipe, few_scenes, tmp_path):
    data = shutil.copytree(few_scenes, tmp_path / "data")
    (data / "JPEGImages" / "train-0001.jpg").unlink()
    (data / "JPEGImages" / "test-0001.jpg").write_text("not an image")
    cut_off = data / "JPEGImages" / "val-0001.jpg"
    cut_off.write_bytes(cut_off.read_bytes()[:-300])
    with pytest.raises(UserError, match=r"(?s)train-0001.*val-0001.*test-0001"):
        raydet.run(load_config(recipe), data, tmp_path / "out")


def test_a_users_folder_is_not_taken_over(recipe, few_scenes, tmp_path):
    (tmp_path / "config.yaml").write_text("mine")
    with pytest.raises(UserError, match="not from a raydet run"):
        raydet.run(load_config(recipe), few_scenes, tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_two_runs_cannot_share_a_folder(recipe, few_scenes, tmp_path):
    config = load_config(recipe)
    with (
        folder.opened(make_plan(config, few_scenes, tmp_path)),
        pytest.raises(UserError, match="another run"),
    ):
        raydet.run(config, few_scenes, tmp_path)
