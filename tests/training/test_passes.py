"""Accumulation, synchronised norms and running out of memory, against one pass over the whole batch."""

import pytest
import torch
import torch.distributed as dist
from safetensors.torch import load_file
from timm.layers import BatchNormAct2d
from torch import nn
from torch.testing import assert_close

from raydet.config import TrainConfig
from raydet.detectors.protocol import Detector
from raydet.errors import MemberError
from raydet.inference.member import Member
from raydet.nn.slide_loss import EMASlideLoss
from raydet.training import loop, predictions
from raydet.training.learner import Learner

CPU = torch.device("cpu")
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


class Toy(Detector):
    """Like a detector's box layers, `boxes` counts only for the images whose target is true."""

    optimizer_defaults = {"sgd": {"lr": 0.1, "weight_decay": 0, "clip_norm": 1e9}}  # noqa: RUF012

    def __init__(self, norms):
        super().__init__()
        torch.manual_seed(0)
        self.trunk = nn.Sequential(nn.Conv2d(3, 4, 3), BatchNormAct2d(4) if norms else nn.ReLU())
        self.boxes = nn.Sequential(nn.Conv2d(4, 4, 1), nn.BatchNorm2d(4) if norms else nn.ReLU())
        self.slide = EMASlideLoss()

    def forward(self, images, targets):
        features = self.trunk(images)
        self.slide.note(images.mean(dim=(1, 2, 3)))
        boxes = self.boxes(features)
        found = (boxes[targets] ** 3).sum() / len(images) / 99 if any(targets) else images.new_zeros(())
        return {"class": features.sin().mean(), "box": found}

    initialise = predict = evidence = class_rows = dense_parts = graphs = traced = None


def toy_learner(norms=False, device="cpu", **settings):
    config = TrainConfig(optimizer="sgd", precision="fp32", warmup_steps=0, **settings)
    return Learner(Toy(norms).to(device), config, 10)


def after_two_steps(learner, rows=slice(None)):
    images = torch.rand(2, 8, 3, 6, 6, generator=torch.Generator().manual_seed(1)).to(learner.device)
    for batch in images:
        losses = learner.step(batch[rows], [True, False, True, *[False] * 5][rows])
    return learner.detector.state_dict(), losses


def run_out_above(module, most):
    """Make a module fail as PyTorch does on a full GPU, on more than `most` images. Returns those tried."""
    tried = []

    def hook(_, inputs):
        tried.append(len(inputs[0]))
        if tried[-1] > most:
            raise torch.OutOfMemoryError

    module.register_forward_pre_hook(hook)
    return tried


@pytest.mark.parametrize("micro_batch", [1, 3, 4, 9])
def test_parts_add_up_to_the_whole_batch(micro_batch):
    learner = toy_learner(micro_batch=micro_batch)
    tried = run_out_above(learner.detector.boxes, 8)
    assert_close(after_two_steps(learner), after_two_steps(toy_learner()))
    assert max(tried) == min(micro_batch, 8)


def test_running_out_of_memory_halves_the_parts_and_keeps_the_batch():
    learner = toy_learner()
    tried = run_out_above(learner.detector.boxes, 3)
    assert_close(after_two_steps(learner), after_two_steps(toy_learner()))
    assert tried == [8, 4, *[2] * 8]


def test_what_a_failed_step_had_added_up_is_dropped():
    learner, fails = toy_learner(micro_batch=4), iter([False, True])

    def fail_in_the_second_backward_pass(_):
        if next(fails, False):
            raise torch.OutOfMemoryError

    learner.detector.trunk[0].weight.register_hook(fail_in_the_second_backward_pass)
    assert_close(after_two_steps(learner), after_two_steps(toy_learner()))
    assert learner.passes.micro_batch == 2


@pytest.mark.parametrize("most", [0, 2])
def test_a_training_says_that_memory_ran_out(make_job, monkeypatch, caplog, most):
    job, load = make_job("yolo", "train.epochs=1"), loop.load_detector

    def with_little_memory(*arguments):
        run_out_above((detector := load(*arguments)).network.model[-2], most)
        return detector

    monkeypatch.setattr(loop, "load_detector", with_little_memory)
    if most:
        loop.work(job, CPU)
        assert job.folder.done
        assert caplog.text.count("memory ran out, so each batch now goes through it in parts of 2") == 1
    else:
        with pytest.raises(MemberError, match=r"yolo: even one image at a time .*members.yolo.train.augment"):
            loop.work(job, CPU)


def test_validation_goes_on_one_image_at_a_time(make_job, monkeypatch):
    job = make_job("yolo")
    member, val = (
        Member(job.spec, loop.load_detector(job.spec, job.folder.initial, CPU)),
        job.dataset.split("val"),
    )
    expected = predictions.predict(member, val.samples)
    tried = run_out_above(member.detector.network.model[0], 1)
    monkeypatch.setitem(predictions.AT_ONCE, "cpu", 4)
    found = predictions.predict(member, val.samples)
    assert tried == [3, 1, 1, 1]
    assert_close([one.boxes for one in found], [one.boxes for one in expected])


@needs_gpu
def test_a_really_full_gpu_is_survived(make_job, caplog):
    job = make_job("yolo", "train.epochs=2", "train.batch_size=64", "train.augment.crop=640")
    torch.cuda.empty_cache()
    room = torch.cuda.memory_reserved() + (2 << 30)  # the whole batch takes several times that
    torch.cuda.set_per_process_memory_fraction(min(room / torch.cuda.mem_get_info()[1], 1.0))
    try:
        loop.work(job, torch.device("cuda"))
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert "memory ran out" in caplog.text
    assert all(weights.isfinite().all() for weights in load_file(job.folder.weights).values())


CASES = {"synced": {"norms": True, "sync_norm": True}, "own": {"norms": True}, "parts": {"micro_batch": 3}}


def worker(rank, folder, device):
    torch.set_num_threads(1)
    torch.backends.cudnn.allow_tf32 = False
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    rows = slice(4 * rank, 4 * rank + 4)  # the second worker's images hold no object
    states = {name: after_two_steps(toy_learner(device=device, **CASES[name]), rows)[0] for name in CASES}
    torch.save(states, folder / f"{rank}.pt")
    dist.destroy_process_group()


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
def test_two_workers_end_where_one_does_with_the_whole_batch(tmp_path, monkeypatch, device):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    method = "spawn" if torch.cuda.is_available() else "fork"  # autograd's GPU threads survive no fork
    torch.multiprocessing.start_processes(worker, (tmp_path, device), nprocs=2, start_method=method)
    normed, plain = (after_two_steps(toy_learner(norms))[0] for norms in (True, False))
    for rank in range(2):
        states = torch.load(tmp_path / f"{rank}.pt", map_location="cpu")
        assert_close(states["synced"], normed)
        assert_close(states["parts"], plain)
        assert not torch.allclose(states["own"]["trunk.0.weight"], normed["trunk.0.weight"], atol=1e-4)
