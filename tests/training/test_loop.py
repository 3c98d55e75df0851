import time
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from raydet.errors import UserError
from raydet.training import loop
from raydet.training.learner import Learner

CPU = torch.device("cpu")
SHORT = ("train.epochs=3", "train.val_every=1")


@pytest.mark.parametrize("name", ["yolo", "rcnn"])
def test_an_interrupted_run_ends_with_the_same_weights(make_job, monkeypatch, name):
    unbroken, broken = make_job(name, *SHORT, out="a"), make_job(name, *SHORT, out="b")
    loop.work(unbroken, CPU)
    step, taken = Learner.step, []

    def interrupted_once(self, *batch):
        taken.append(self.steps)
        if taken == [0, 1, 2, 3]:
            raise KeyboardInterrupt
        return step(self, *batch)

    monkeypatch.setattr(Learner, "step", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        loop.work(broken, CPU)
    assert not broken.folder.done
    time.sleep(1)  # TensorBoard orders its files by the second in their names
    loop.work(broken, CPU)

    assert taken == [0, 1, 2, 3, 2, 3, 4, 5]  # two steps an epoch; only the broken epoch is repeated
    assert broken.folder.done
    assert broken.folder.history() == unbroken.folder.history()
    torch.testing.assert_close(
        load_file(broken.folder.weights), load_file(unbroken.folder.weights), rtol=0, atol=0
    )
    logged = EventAccumulator(str(broken.folder.path / "logs")).Reload()
    assert [event.step for event in logged.Scalars("val/map50")] == [2, 4, 6]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("name", ["yolo", "rcnn"])
def test_a_run_moves_between_the_cpu_and_a_gpu(make_job, name):
    job = make_job(name, "train.epochs=4", "train.val_every=1")
    for pause, device in [(1, "cuda"), (2, "cuda"), (3, "cpu"), (None, "cuda")]:
        loop.work(replace(job, pause=pause), torch.device(device))
    assert job.folder.done
    assert list(job.folder.history().val_map50) == [1, 2, 3, 4]


def test_validation_in_half_precision_still_saves_the_boxes_of_fp32(make_job, monkeypatch):
    monkeypatch.setattr("raydet.training.learner.half_type", lambda _: torch.bfloat16)
    plain, halved = (make_job("rcnn", "train.epochs=1", out=out) for out in "ab")
    loop.work(plain, CPU)
    predict, types = loop.predict, []

    def watched(member, samples):
        conv = member.detector.network.rpn_head.rpn_conv
        with conv.register_forward_hook(lambda *call: types.append(call[2].dtype)):
            return predict(member, samples)

    monkeypatch.setattr(loop, "predict", watched)
    monkeypatch.setattr(loop, "HALF_VALIDATION", {"cpu"})
    loop.work(halved, CPU)
    assert (types[0], types[-1]) == (torch.bfloat16, torch.float32)
    assert halved.folder.predictions["val"].read_text() == plain.folder.predictions["val"].read_text()


def test_a_pause_changes_nothing(make_job):
    unbroken, paused = make_job("yolo", *SHORT, out="a"), make_job("yolo", *SHORT, out="b")
    loop.work(unbroken, CPU)
    loop.work(first := replace(paused, pause=1), CPU)
    assert first.folder.val_after(1).exists()
    assert not paused.folder.weights.exists()
    loop.work(paused, CPU)
    torch.testing.assert_close(
        load_file(paused.folder.weights), load_file(unbroken.folder.weights), rtol=0, atol=0
    )


def test_the_best_epoch_on_val_is_kept(make_job, monkeypatch):
    job, scores, weights = make_job("yolo", *SHORT), iter([0.2, 0.6, 0.4]), []

    predict = loop.predict

    def watched(member, samples):
        weights.append({key: value.clone() for key, value in member.detector.state_dict().items()})
        return predict(member, samples)

    monkeypatch.setattr(loop, "predict", watched)
    monkeypatch.setattr(loop, "evaluate", lambda *_: SimpleNamespace(map50=next(scores)))
    loop.work(job, CPU)
    assert job.folder.history().best_epoch == 2
    torch.testing.assert_close(load_file(job.folder.weights), weights[1], rtol=0, atol=0)


@pytest.mark.parametrize("name", ["yolo", "rcnn"])
def test_divergence_is_a_clear_failure(make_job, name):
    job = make_job(name, "train.lr=1e30")
    with pytest.raises(UserError, match=f"diverged.*members.{name}.train.lr"):
        loop.work(job, CPU)
    assert not job.folder.weights.exists()
