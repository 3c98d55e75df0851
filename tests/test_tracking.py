"""Against MLflow's own server."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import requests

import raydet
from raydet.config import load_config
from raydet.errors import UserError

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"


@pytest.fixture(scope="module")
def server(tmp_path_factory, free_port, wait_until):
    folder, url = tmp_path_factory.mktemp("mlflow"), f"http://127.0.0.1:{(port := free_port())}"
    command = [sys.executable, "-m", "mlflow", "server", "--port", str(port), "--workers", "1"]
    command += ["--backend-store-uri", f"sqlite:///{folder}/runs.db", "--artifacts-destination", str(folder)]

    def answers():
        assert process.poll() is None
        with suppress(requests.ConnectionError):
            return requests.get(f"{url}/health", timeout=30).ok

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("no_proxy", "127.0.0.1")
        patch.setenv("MLFLOW_SERVER_ENABLE_JOB_EXECUTION", "false")
        process = psutil.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
        try:
            wait_until(answers)
            yield url
        finally:
            for one in [*process.children(recursive=True), process]:
                one.kill()
            process.wait()


def sent(url, experiment):
    from mlflow import MlflowClient

    client = MlflowClient(url)
    return client, client.search_runs([client.get_experiment_by_name(experiment).experiment_id])


def test_a_run_is_sent_once_with_its_settings_curves_and_scores(
    server, finished_run, recipe, scenes, tmp_path
):
    out = shutil.copytree(finished_run, tmp_path / "first")
    for _ in range(2):
        scores = raydet.run(recipe, scenes, out, overrides=[f"mlflow.url={server}"])
    client, [run] = sent(server, "raydet")
    assert (run.info.run_name, run.info.status) == ("first", "FINISHED")
    assert run.data.params["members.yolo.train.lr"] == "0.003"
    assert run.data.metrics["test.ensemble.map50"] == scores["test"].ensemble.map50
    assert (
        run.data.metrics["val.ensemble.per_class.bushing.ap50"]
        == scores["val"].ensemble.per_class["bushing"].ap50
    )
    [history] = out.glob("members/rcnn/*/history.json")
    curve = client.get_metric_history(run.info.run_id, "train.rcnn.loss")
    assert [one.value for one in sorted(curve, key=lambda one: one.step)] == json.loads(history.read_text())[
        "loss"
    ]
    assert "report.html" in [one.path for one in client.list_artifacts(run.info.run_id)]


def test_any_class_name_is_taken_and_kept_apart(server):
    from raydet.config import MlflowConfig
    from raydet.tracking import Entry, Tracker

    names = ["a/b", "a?b", "..", "烟 (dense)", "rcnn@mirror", "it's"]
    curves = {f"test.{name}.ap50": {0: value} for value, name in enumerate(names)}
    Tracker(MlflowConfig(url=server, experiment="names")).send(Entry("run", "key", {}, curves))
    assert sorted(sent(server, "names")[1][0].data.metrics.values()) == list(range(6))


@pytest.mark.long
def test_a_sweep_is_sent_with_a_child_for_each_trial(server, recipe, few_scenes, tmp_path):
    changes = ["members.yolo.train.epochs=2", "tune.space.members.yolo.train.lr=[0.001, 0.003]"]
    config = load_config(recipe, [*changes, f"mlflow={{url: '{server}', experiment: sweeps}}"])
    for _ in range(2):
        tuned = raydet.tune(config, few_scenes, Path(tmp_path, "sweep"))
    runs = {run.info.run_name: run for run in sent(server, "sweeps")[1]}
    assert len(sent(server, "sweeps")[1]) == 3
    for trial in tuned.trials:
        run = runs[f"trial {trial.number}"]
        assert run.data.tags["mlflow.parentRunId"] == runs["sweep"].info.run_id
        assert run.data.params == {key: str(value) for key, value in trial.params.items()}
        assert run.data.metrics["score"] == trial.score
        assert "loss" in run.data.metrics


def test_an_absent_server_or_a_password_is_refused_before_any_work(recipe, scenes, tmp_path, free_port):
    with pytest.raises(UserError, match=r"mlflow\.url: .* did not take it"):
        raydet.run(recipe, scenes, tmp_path / "run", overrides=[f"mlflow.url=http://127.0.0.1:{free_port()}"])
    assert not (tmp_path / "run").exists()
    with pytest.raises(UserError, match="MLFLOW_TRACKING_PASSWORD"):
        load_config(recipe, ["mlflow.url=https://me:secret@127.0.0.1"])
