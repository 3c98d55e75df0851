"""The commands with no flag but the address, beside Ray's real autoscaler, from a head without CPUs."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import ray
import requests

import raydet
from raydet.cluster.resources import Node, cluster_nodes
from raydet.cluster.start import connected

pytestmark = pytest.mark.long

ROOT = Path(__file__).parents[2]
QUICK = [f"members.{name}.train.epochs=2" for name in ("yolo", "rcnn")]


@pytest.fixture
def from_zero(autoscaler, wait_until):
    """Runs a command that must end well and let the nodes go. Gives its output, tasks and Train runs."""

    def run(command, **cluster):
        with autoscaler(**cluster) as address, connected(address):
            assert cluster_nodes() == [Node(0, 0)]
            done = subprocess.run(
                command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=900
            )
            assert done.returncode == 0, done.stdout
            assert "Traceback" not in done.stdout
            assert "for the cluster to offer" in done.stdout
            head = ray.get_runtime_context().get_node_id()
            tasks = {
                task["name"]: task["node_id"] != head
                for task in ask("v0/tasks?limit=9999")["data"]["result"]["result"]
            }
            runs = ask("train/v2/runs/v1")["train_runs"] if "run" in command else []
            wait_until(lambda: cluster_nodes() == [Node(0, 0)], 300)
        return done.stdout, tasks, runs

    return run


def ask(path):
    token = {"Authorization": f"Bearer {os.environ['RAY_AUTH_TOKEN']}"}
    return requests.get(
        f"{os.environ['RAY_API_SERVER_ADDRESS']}/api/{path}", headers=token, timeout=60
    ).json()


def command(*arguments):
    return [sys.executable, "-m", "raydet", *arguments, "--address", "auto"]


def test_a_submitted_run_puts_each_member_on_a_gpu_of_its_own(from_zero, recipe, scenes, bucket):
    data, out = bucket.put_folder("data", scenes), f"{bucket.url}/run"
    submit = [ROOT / "jobs" / "submit.sh", "run", recipe, "--data", data, "--out", out, *QUICK]
    said, on_a_worker, runs = from_zero(submit, gpus=True)

    places = [json.loads(bucket.get(key)) for key in bucket.files("run") if key.endswith("workers.json")]
    assert [len(worker["gpus"]) for (worker,) in places] == [1, 1]
    assert len({worker["node"] for (worker,) in places}) == 2
    assert sorted((run["name"].split("-")[0], run["status"]) for run in runs) == [
        ("rcnn", "FINISHED"),
        ("yolo", "FINISHED"),
    ]
    assert on_a_worker["call"]
    assert on_a_worker["_inspect_files"]
    assert "The ensemble is" in said
    assert list(raydet.load_bundle(f"{out}/bundle").members) == ["yolo", "rcnn"]
    assert not bucket.files("run/checkpoints")


@pytest.mark.parametrize("gpus", [1, 0])
def test_a_sweep(from_zero, recipe, few_scenes, tmp_path, gpus):
    search = ["tune.space.members.yolo.train.lr=[0.003, 0.001]", *QUICK]
    search += [] if gpus else ["members.yolo.resources.gpus=0"]
    from_zero(
        command("tune", recipe, "--data", few_scenes, "--out", tmp_path, *search), gpus=True, version=1 + gpus
    )
    assert list(pd.read_csv(tmp_path / "trials.csv").state) == ["complete"] * 2
    places = [json.loads(file.read_text()) for file in tmp_path.glob("members/yolo/*/workers.json")]
    assert [len(worker["gpus"]) for (worker,) in places] == [gpus] * 2


def test_a_prediction(from_zero, finished_run, scenes, tmp_path):
    images = scenes / "JPEGImages"
    from_zero(
        command("predict", finished_run / "bundle", images, "--out", tmp_path / "spread.csv"), gpus=True
    )
    raydet.predict(finished_run / "bundle", images, tmp_path / "here.csv")
    pd.testing.assert_frame_equal(
        *(pd.read_csv(tmp_path / f"{name}.csv") for name in ("spread", "here")), atol=0.01
    )
