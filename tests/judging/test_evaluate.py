import json
import shutil

import pytest
from typer.testing import CliRunner

import raydet
from raydet.cli import app
from raydet.errors import UserError
from raydet.judging.sources import Source


def command(*words):
    return CliRunner().invoke(app, ["eval", *map(str, words)], catch_exceptions=False).stdout


@pytest.mark.parametrize("part", ["", "bundle"])
def test_a_run_or_its_bundle_scores_as_the_run_did_on_the_images_that_are_new(finished_run, scenes, part):
    scores = json.loads(command(scenes, finished_run / part, "--json"))
    stored = json.loads((finished_run / "metrics.json").read_text())["test"]["ensemble"]
    assert scores.keys() == stored.keys()
    assert scores["operating_point"] == "stored thresholds"
    for figure in "map50", "recall", "precision":
        assert scores[figure] == pytest.approx(stored[figure], abs=1e-3)


def test_a_learnt_image_is_known_under_another_name_and_in_no_split(finished_run, scenes, tmp_path):
    rows = ["image,class,cx,cy,w,h,angle_deg"]
    for new, old in enumerate(["train-0000", "val-0001", "test-0002"]):
        shutil.copy(scenes / "JPEGImages" / f"{old}.jpg", tmp_path / f"{new}.jpg")
        rows.append(f"{new}.jpg,Bushing,40,40,30,10,20")
    (tmp_path / "labels.csv").write_text("\n".join(rows))
    with pytest.raises(UserError, match="include none of the labels'"):
        raydet.evaluate(tmp_path / "labels.csv", finished_run)
    for rename in {"Bushing": "bushing"}, {"bushing": "Bushing"}:
        assert raydet.evaluate(tmp_path / "labels.csv", finished_run, rename=rename).images == 1
    with pytest.raises(UserError, match="no image with an object is new"):
        raydet.evaluate(scenes, finished_run, split="train")


def test_several_sources_are_compared_on_the_same_images(finished_run, scenes):
    fused, rcnn = (finished_run / "predictions" / "test" / f"{name}.csv" for name in ("ensemble", "rcnn"))
    result = raydet.evaluate(scenes, fused, finished_run, rcnn)
    assert result.images == 8
    assert result.gains[str(finished_run)].interval == pytest.approx((0, 0), abs=1e-3)
    gain = result.gains[str(rcnn)]
    assert gain.map50 == result.scores[str(rcnn)].map50 - result.scores[str(fused)].map50
    assert gain.interval[0] <= gain.map50 <= gain.interval[1]
    assert f"{rcnn}  {100 * gain.map50:+.1f}, 95% interval" in command(scenes, fused, rcnn)


def test_predictions_that_were_cut_are_said_to_understate_ap(finished_run, scenes, tmp_path, caplog):
    files = sorted(scenes.glob("JPEGImages/[tv][ea]*.jpg"))
    for least, said in (0.001, False), (0.1, True):
        raydet.predict(finished_run / "bundle", files, tmp_path / "boxes.csv", min_score=least)
        raydet.evaluate(scenes, tmp_path / "boxes.csv")
        assert ("AP is understated" in caplog.text) == said


def test_a_bundles_report_is_at_its_own_thresholds(finished_run, scenes, tmp_path):
    command(scenes, finished_run, "--report", tmp_path / "report.html")
    assert "at its thresholds" in (tmp_path / "report.html").read_text()


def test_a_run_in_remote_storage(finished_run, scenes, bucket):
    url = bucket.put_folder("bundle", finished_run / "bundle")
    assert raydet.evaluate(scenes, finished_run, url).gains[url].map50 == pytest.approx(0, abs=1e-3)


@pytest.mark.parametrize(
    ("changed", "predicted"),
    [
        (None, 0),
        ("data/JPEGImages/test-0003.jpg", 1),
        ("run/bundle/manifest.json", 8),
        ("run/predictions/test/ensemble.csv", 8),
    ],
)
def test_a_runs_boxes_serve_only_for_the_same_files(
    finished_run, scenes, tmp_path, monkeypatch, changed, predicted
):
    run, data = shutil.copytree(finished_run, tmp_path / "run"), shutil.copytree(scenes, tmp_path / "data")
    if changed:
        (tmp_path / changed).write_bytes((tmp_path / changed).read_bytes() + b"\n")
    asked, predict = [], Source.predict
    monkeypatch.setattr(
        Source, "predict", lambda self, samples: asked.extend(samples) or predict(self, samples)
    )
    stored = json.loads((run / "metrics.json").read_text())["test"]["ensemble"]
    assert raydet.evaluate(data, run).scores[str(run)].map50 == pytest.approx(stored["map50"], abs=1e-3)
    assert len(asked) == predicted
