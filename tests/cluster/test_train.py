"""On real Ray."""

import os
import subprocess
import threading
import time
from contextlib import suppress

import psutil
import pytest
import ray
import ray.train.torch
import torch

from raydet.cluster.start import connected
from raydet.cluster.train import train_members
from raydet.detectors.protocol import as_input
from raydet.errors import UserError
from raydet.inference.member import load_detector
from raydet.training import group
from raydet.training.batches import Epoch
from raydet.training.learner import Learner

pytestmark = pytest.mark.skipif(os.cpu_count() < 2, reason="needs two CPUs")


@pytest.fixture(scope="module", autouse=True)
def embedded_ray():
    before = set(psutil.Process().children())
    with connected():
        started = set(psutil.Process().children(recursive=True)) - before
        assert ray.nodes()[0]["NodeManagerAddress"] == "127.0.0.1"
        own = subprocess.Popen(["sleep", "3600"])
        yield
    with own:
        spared = own.poll() is None
        own.kill()
    assert spared
    assert len(started) > 2
    assert not [p for p in started if p.is_running() and p.status() != psutil.STATUS_ZOMBIE]


def test_two_workers_gradients_are_the_mean_of_their_own(make_job, tmp_path, monkeypatch):
    jobs = [make_job(name, "train.precision=fp32") for name in ("yolo", "rcnn")]

    def gradients(job, rank):
        cpu = torch.device("cpu")
        learner = Learner(load_detector(job.spec, job.initial, cpu), job.train, 1)
        images, targets = Epoch(job.dataset.split("train"), job.spec.resize, job.train, 1, rank, workers=2)[0]
        learner.backward(as_input(images, cpu), targets)
        return {key: p.grad for key, p in learner.detector.named_parameters() if p.grad is not None}

    def on_each_worker():
        for job in jobs:
            torch.save(gradients(job, group.rank()), tmp_path / f"{job.name}-{group.rank()}.pt")

    ray.train.torch.TorchTrainer(
        on_each_worker,
        scaling_config=ray.train.ScalingConfig(num_workers=2),
        run_config=ray.train.RunConfig(storage_path=str(tmp_path / "ray")),
    ).fit()

    for job in jobs:
        alone = []
        for rank in (0, 1):
            monkeypatch.setattr(group, "rank", lambda rank=rank: rank)  # it seeds the sampling of RoIs
            alone.append(gradients(job, rank))
        mean = torch.cat([(alone[0][key] + alone[1][key]).flatten() / 2 for key in alone[0]])
        assert (torch.cat([value.flatten() for value in alone[0].values()]) - mean).norm() > 0.1 * mean.norm()
        for rank in (0, 1):
            together = torch.load(tmp_path / f"{job.name}-{rank}.pt")
            assert (
                torch.cat([together[key].flatten() for key in alone[0]]) - mean
            ).norm() < 1e-3 * mean.norm()


def test_a_killed_worker_costs_no_finished_epoch(make_job):
    job, killed = make_job("yolo", "resources.workers=2", "train.epochs=12", "train.val_every=6"), []

    def kill_a_worker():
        while not job.checkpoint.exists():
            time.sleep(0.05)
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                if "RayTrainWorker" in " ".join(process.cmdline()):
                    killed.append(process)
        killed[0].kill()

    threading.Thread(target=kill_a_worker, daemon=True).start()
    train_members([job])
    assert killed
    assert job.done
    assert len(job.history().loss) == 12
    assert len(list((job.folder / "logs").iterdir())) == 2  # one log for each start


def test_a_workers_user_error_reaches_the_caller(make_job):
    with pytest.raises(UserError, match="diverged"):
        train_members([make_job("yolo", "train.lr=1e30")])
