"""On several Ray nodes, all on this machine."""

import csv
import json
import os
import shutil
import subprocess
import sys
import threading
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import pytest
import ray
import requests
import torch
from ray.cluster_utils import Cluster
from tensorboard.backend.event_processing.event_file_loader import EventFileLoader

import raydet
from raydet.cluster.resources import Scaling, possible_nodes
from raydet.cluster.start import connected, isolated
from raydet.config import load_config
from raydet.errors import UserError
from raydet.training.members import train_members

pytestmark = pytest.mark.long

ROOT = Path(__file__).parents[2]
QUICK = [f"members.{name}.train.epochs=1" for name in ("yolo", "rcnn")]


@pytest.fixture
def start_cluster(s3, tmp_path, monkeypatch):
    """A head, and a node for each set of options. Each node has a cache of its own."""
    with ExitStack() as stack:

        def start(head, *nodes):
            private = stack.enter_context(isolated())
            monkeypatch.setenv("RAY_TMPDIR", private)
            # Where a job looks for its cluster's address. Without it, it takes any Ray of this machine.
            note = Path(private, "ray_current_cluster")
            monkeypatch.setattr(
                ray._private.utils, "write_ray_address", lambda address, *_: note.write_text(address)
            )
            cluster = Cluster(shutdown_at_exit=False)
            stack.callback(cluster.shutdown)

            def add(**options):
                cache = str(tmp_path / f"cache-{len(cluster.list_all_nodes())}")
                with patch.dict(os.environ, HOME=private, RAYDET_CACHE=cache):
                    return cluster.add_node(**{"include_dashboard": False, "temp_dir": private} | options)

            cluster.add = add
            for options in (head, *nodes):
                add(**options)
            return cluster

        yield start


def places(out, member):
    (file,) = out.glob(f"members/{member}/*/workers.json")
    return json.loads(file.read_text())


def test_a_submitted_job_trains_and_fuses_from_its_upload(
    start_cluster, recipe, few_scenes, bucket, free_port, tmp_path, monkeypatch
):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)  # for the job's `python`
    port = free_port()
    start_cluster({"num_cpus": 2, "include_dashboard": True, "dashboard_port": port})
    url = f"http://127.0.0.1:{port}"
    assert requests.get(f"{url}/api/jobs/", timeout=60).status_code == 401

    checkout = tmp_path / "checkout"
    for name in ("raydet", "jobs"):
        shutil.copytree(ROOT / name, checkout / name)
    shutil.copy(ROOT / ".gitignore", checkout)
    shutil.copy(recipe, checkout / "tiny.yaml")
    shutil.copytree(few_scenes, checkout / "scenes")
    (checkout / "raydet" / "__init__.py").write_text(
        (ROOT / "raydet" / "__init__.py").read_text() + "print(__file__)"
    )

    def submit(*arguments):
        env = os.environ | {"RAY_ADDRESS": url}
        return subprocess.run(
            [checkout / "jobs" / "submit.sh", *arguments], env=env, capture_output=True, text=True
        )

    lost = submit("run", "tiny.yaml", "--data", "scenes", "--out", "runs/a")
    assert lost.returncode
    assert "which Ray deletes" in lost.stdout

    done = submit("run", "tiny.yaml", "--data", "scenes", "--out", f"{bucket.url}/run", *QUICK)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "working_dir_files" in done.stdout  # the uploaded code ran, not the installed one
    assert list(json.loads(bucket.get("run/metrics.json"))["test"]["members"]) == ["yolo", "rcnn"]
    assert list(raydet.load_bundle(f"{bucket.url}/run/bundle").members) == ["yolo", "rcnn"]


def test_each_members_workers_get_gpus_of_their_own(start_cluster, recipe, few_scenes, tmp_path, caplog):
    cluster = start_cluster({"num_cpus": 0}, {"num_cpus": 2, "num_gpus": 2}, {"num_cpus": 1, "num_gpus": 1})
    config = load_config(recipe, [*QUICK, "members.yolo.resources.workers=2"])
    raydet.train(config, few_scenes, tmp_path / "run", address=cluster.address)

    workers = places(tmp_path / "run", "yolo") + places(tmp_path / "run", "rcnn")
    assert len({(worker["node"], *worker["gpus"]) for worker in workers if len(worker["gpus"]) == 1}) == 3
    assert torch.cuda.is_available() or "cannot use the GPU" in caplog.text


def test_a_removed_node_costs_at_most_one_epoch(start_cluster, recipe, scenes, bucket, tmp_path, wait_until):
    cluster = start_cluster({"num_cpus": 0}, {"num_cpus": 1}, {"num_cpus": 1})
    config, reached = load_config(recipe, ["members.rcnn=null", "members.yolo.resources.workers=2"]), []

    def member_file(name):
        return next((bucket.get(key) for key in bucket.files("run/members") if key.endswith(name)), b"{}")

    def finished_epochs():
        snapshots = (key for key in bucket.files("run/checkpoints") if key.endswith("snapshot.json"))
        results = (json.loads(bucket.get(key))["latest_checkpoint_result"] for key in snapshots)
        return max((result["metrics"]["epoch"] for result in results), default=0)

    def replace_the_first_workers_node():
        wait_until(lambda: finished_epochs() >= 2)
        node = json.loads(member_file("workers.json"))[0]["node"]
        cluster.remove_node(
            next(one for one in cluster.worker_nodes if one.node_id == node), allow_graceful=False
        )
        reached.append(finished_epochs() + 1)
        cluster.add(num_cpus=1)

    threading.Thread(target=replace_the_first_workers_node, daemon=True).start()
    scores = raydet.run(config, bucket.put_folder("data", scenes), f"{bucket.url}/run", cluster.address)

    _, second = sorted(key for key in bucket.files("run/members") if "tfevents" in key)
    (tmp_path / "events").write_bytes(bucket.get(second))
    first_step = min(event.step for event in EventFileLoader(str(tmp_path / "events")).Load() if event.step)
    assert (first_step - 1) // 24 + 1 >= reached[0]  # it began again in the epoch that was cut short
    assert len(json.loads(member_file("history.json"))["loss"]) == 6
    assert scores["val"].ensemble.map50 > 0.1
    assert len(
        raydet.load_bundle(f"{bucket.url}/run/bundle").predict(scenes / "JPEGImages" / "val-0000.jpg", 0.001)
    )
    assert not [key for key in bucket.files("run") if key.endswith("checkpoint.pt")]


def test_prediction_spreads_and_survives_a_bad_image(start_cluster, finished_run, scenes, bucket, tmp_path):
    cluster, bundle = (
        start_cluster({"num_cpus": 0}, {"num_cpus": 1}, {"num_cpus": 1}),
        finished_run / "bundle",
    )
    photos = tmp_path / "photos"
    photos.mkdir()
    for image in sorted((scenes / "JPEGImages").iterdir())[:40]:
        shutil.copy(image, photos)
    boxes = raydet.predict(bundle, [photos], tmp_path / "here.csv")
    source = bucket.put_folder("photos", photos)
    bucket.put("photos/train-0005b.jpg", b"not an image")

    with pytest.raises(UserError, match=rf"(?s)40 of 41.*{source}/train-0005b.jpg: not a JPEG"):
        raydet.predict(
            bundle, [source], f"{bucket.url}/boxes.csv", f"{bucket.url}/drawn", address=cluster.address
        )
    here, spread = (
        list(csv.reader(text.splitlines()[1:]))
        for text in ((tmp_path / "here.csv").read_text(), bucket.get("boxes.csv").decode())
    )
    assert boxes > 0
    assert [row[:2] for row in spread] == [row[:2] for row in here]
    numbers = [[float(cell) for row in rows for cell in row[2:] if cell] for rows in (here, spread)]
    assert numbers[1] == pytest.approx(numbers[0], abs=0.01)
    assert len(bucket.files("drawn")) == 40


def test_a_path_of_the_drivers_alone_is_refused(start_cluster, make_job):
    cluster, job = start_cluster({"num_cpus": 0}, {"num_cpus": 1}), make_job("yolo")
    own = Path(f"/proc/self/task/{os.getpid()}")  # it exists in this process only
    samples = tuple(replace(sample, path=own) for sample in job.dataset.samples)
    job = replace(job, dataset=replace(job.dataset, samples=samples))
    with (
        connected(cluster.address),
        pytest.raises(UserError, match=rf"^{own}: a worker on .* cannot see this"),
    ):
        train_members([job], {"yolo": Scaling(1, 1, 0)}, possible_nodes())
