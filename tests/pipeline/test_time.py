"""Runs with a time, or with no recipe. None asserts how long it took."""

import json
import re
import shutil
import signal
import subprocess
import sys

import pandas as pd
import psutil
import pytest
import yaml
from typer.testing import CliRunner

import raydet
from raydet.cli import app
from raydet.config import load_config
from raydet.durations import seconds_in
from raydet.errors import UserError

SCRATCH = "members.*.weights=scratch"


def command(*words):
    return CliRunner().invoke(app, ["run", *map(str, words)], catch_exceptions=False)


def read(file):
    return json.loads(file.read_text())


def test_a_dry_run_prints_a_recipe_with_its_reasons_and_writes_nothing(scenes, tmp_path):
    text = command(
        "--data", scenes, "--out", tmp_path / "run", "--time", "9m", "--dry-run", SCRATCH, "data.max_boxes=50"
    ).stdout
    assert list(tmp_path.iterdir()) == []
    assert "# Small objects measure" in text
    assert "# Expected time: " in text
    (tmp_path / "plan.yaml").write_text(text)
    config = load_config(tmp_path / "plan.yaml")
    assert (config.time, config.data.max_boxes, config.members["rcnn"].weights) == ("9m", 50, "scratch")


@pytest.mark.parametrize("planned", [True, False])
def test_too_little_time_is_refused_with_the_least_that_would_do(recipe, scenes, tmp_path, planned):
    with pytest.raises(UserError, match="5s is too little time") as refusal:
        raydet.run(None if planned else recipe, scenes, tmp_path / "run", time="5s", overrides=[SCRATCH])
    assert seconds_in(re.search(r"would do is --time (\w+)", str(refusal.value))[1]) > 30
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("words", "message"), [(["--out", "a", "--time", "20"], "with its unit"), ([], "--out")]
)
def test_mistakes_on_the_command_line(scenes, words, message):
    with pytest.raises(UserError, match=message):
        command("--data", scenes, *words)


def test_a_time_retrains_nothing_that_is_finished(finished_run, recipe, scenes, tmp_path):
    run = shutil.copytree(finished_run, tmp_path / "run")
    raydet.run(recipe, scenes, run, time="1s")
    assert read(run / "metrics.json") == read(finished_run / "metrics.json")
    assert not (run / "earlier").exists()


@pytest.mark.long
def test_a_killed_run_has_the_time_left_and_more_time_builds_on_it(scenes, tmp_path, wait_until):
    out, changes = tmp_path / "run", [SCRATCH, "members.*.train.epochs=2000", "members.*.views=null"]
    words = [sys.executable, "-m", "raydet", "run", "--data", scenes, "--out", out, "--time", "3m", *changes]
    with subprocess.Popen(words) as process:
        wait_until(lambda: len(list(out.glob("checkpoints/*/*/checkpoint.pt"))) >= 2)
        for one in [*psutil.Process(process.pid).children(recursive=True), process]:
            one.send_signal(signal.SIGKILL)
    killed = read(out / "time.json")
    assert 30 < killed["spent"] < killed["limit"] == 180

    def histories():
        return {file.parts[-3]: read(file) for file in out.glob("members/*/*/history.json")}

    log = subprocess.run(words, capture_output=True, text=True, check=True).stderr
    first, record = histories(), read(out / "time.json")
    assert "rcnn: continuing" in log
    assert record["outline"] == killed["outline"]
    assert record["spent"] > killed["spent"]
    assert all(history["stopped_at"] for history in first.values())

    raydet.run(None, scenes, out, time="3m", overrides=changes)
    assert histories() == first
    assert not (out / "earlier").exists()

    scores = raydet.run(None, scenes, out, time="5m", overrides=changes)
    assert read(out / "time.json")["spent"] > record["spent"]
    for name, history in histories().items():
        assert history["stopped_at"] > first[name]["stopped_at"]
        assert history["loss"][: len(first[name]["loss"])] == first[name]["loss"]
    assert scores["test"].ensemble.map50 > 0.5
    assert len(list((out / "earlier").iterdir())) == 1


@pytest.mark.long
def test_spare_time_goes_to_a_search_and_folds_in_the_same_command(scenes, tmp_path):
    changes = [SCRATCH, "members.*.train.epochs=4", "members.rtmdet=null", "data.folds=2", "tune.trials=4"]
    scores = raydet.run(None, scenes, tmp_path, time="30m", overrides=changes)
    [chosen] = tmp_path.glob("search/*.yaml")
    trials = pd.read_csv(chosen.with_suffix("") / "trials.csv")
    best = trials.loc[trials[trials.state == "complete"].score.idxmax()]
    used = yaml.safe_load((tmp_path / "config.yaml").read_text())["members"]["rcnn"]["train"]
    assert len(trials) == 4
    assert used["lr"] == pytest.approx(best["members.rcnn.train.lr"])
    assert sorted(path.name for path in (tmp_path / "members").iterdir()) == [
        "rcnn",
        "rcnn.fold1",
        "rcnn.fold2",
    ]
    assert raydet.run(None, scenes, tmp_path, time="30m", overrides=changes) == scores
    assert not (tmp_path / "earlier").exists()


@pytest.mark.long
def test_on_a_cluster_that_grows_from_nothing_the_workers_are_timed_and_train(
    autoscaler, few_scenes, tmp_path
):
    changes = [SCRATCH, "members.*.train.epochs=1", "members.rtmdet=null", "data.folds=null", "tune=null"]
    with autoscaler() as address:
        scores = raydet.run(None, few_scenes, tmp_path / "run", address, time="10m", overrides=changes)
    assert list(scores["test"].members) == ["rcnn", "rcnn@mirror", "rcnn@zoom-130"]
    assert "With 2 CPUs" in read(tmp_path / "run/time.json")["outline"]["reasons"][0]
