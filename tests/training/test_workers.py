"""On real Ray."""

import os
import re
import subprocess
import threading
from contextlib import suppress
from dataclasses import replace
from types import SimpleNamespace

import psutil
import pytest
import ray
import ray.train.torch
import torch
from tensorboard.backend.event_processing.event_file_loader import EventFileLoader

from raydet.cluster.resources import allocate, possible_nodes
from raydet.cluster.start import connected
from raydet.detectors.protocol import as_input
from raydet.inference.weights import load_detector
from raydet.training import group
from raydet.training.batches import Epoch
from raydet.training.checkpoints import new_name, saved_files
from raydet.training.learner import Learner
from raydet.training.loop import work
from raydet.training.members import train_members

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
        learner = Learner(load_detector(job.spec, job.folder.initial, cpu), job.train, 1)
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


def train(*jobs):
    nodes = possible_nodes()
    return train_members(jobs, allocate({job.name: job.resources for job in jobs}, nodes), nodes)


def training_workers():
    found = []
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            if "RayTrainWorker" in " ".join(process.cmdline()):
                found.append(process)
    return found


def test_a_killed_worker_costs_no_finished_epoch(make_job, wait_until):
    job = make_job("yolo", "resources.workers=2", "train.epochs=12", "train.val_every=6")

    def kill_a_worker():
        wait_until(lambda: list(job.folder.store.path.glob("checkpoints/*/*snapshot.json")))
        training_workers()[0].kill()

    threading.Thread(target=kill_a_worker, daemon=True).start()
    assert not train(job)
    assert job.folder.done
    assert len(job.folder.history().loss) == 12
    _, second = sorted((job.folder.path / "logs").iterdir())  # one log for each start
    assert min(event.step for event in EventFileLoader(str(second)).Load() if event.step) > 2
    assert not saved_files(job.folder)[1]


@pytest.mark.long
@pytest.mark.parametrize("name", ["yolo", "rcnn"])
def test_workers_start_again_in_parts_when_one_runs_out_of_memory(make_job, caplog, name):
    job = make_job(name, "resources.workers=2", "train.epochs=2", "train.sync_norm=true")
    architecture = job.spec.architecture

    def fail(_, inputs):
        if group.rank() == 1 and len(inputs[0]) > 1:  # the first worker waits for it in the next norm
            raise torch.OutOfMemoryError

    def build():
        detector = architecture.build()
        norms = [module for module in detector.modules() if isinstance(module, torch.nn.BatchNorm2d)]
        norms[3].register_forward_pre_hook(fail)
        return detector

    assert not train(
        replace(job, spec=job.spec.model_copy(update={"architecture": SimpleNamespace(build=build)}))
    )
    assert job.folder.done
    assert caplog.text.count("in parts of 1. Its workers start again") == 1


@pytest.mark.long
def test_a_checkpoint_that_was_cut_off_gives_way_to_the_one_before(make_job, caplog):
    caplog.set_level("INFO", "raydet")
    job = make_job("yolo", "train.epochs=3", "train.val_every=1")
    work(replace(job, pause=2), torch.device("cpu"))
    content = job.folder.checkpoint.read_bytes()
    job.folder.checkpoint.unlink()
    for name, kept in {"checkpoint_1": content, "checkpoint_2": content[:9999], "checkpoint_3": b""}.items():
        file = job.folder.store.path / "checkpoints" / new_name(job.folder) / name / "checkpoint.pt"
        file.parent.mkdir(parents=True)
        file.write_bytes(kept)
    assert not train(job)
    assert "yolo: continuing" in caplog.text
    assert set(re.findall(r"epoch (\d)/3", caplog.text)) == {"3"}


@pytest.mark.long
def test_workers_that_keep_dying_fail_their_member(make_job):
    job, killed, over = make_job("yolo", "train.epochs=9999"), set(), threading.Event()

    def kill_each_that_trains():
        while not over.wait(0.1):
            if (job.folder.path / "workers.json").exists():
                (job.folder.path / "workers.json").unlink()
                for worker in training_workers():
                    killed.add(worker.pid)
                    worker.kill()

    threading.Thread(target=kill_each_that_trains, daemon=True).start()
    try:
        failures = train(job)
    finally:
        over.set()
    assert len(killed) == 4
    assert re.match(r"yolo: its workers failed 4 times.*batch_size", str(failures["yolo"]))
