"""On a clock of their own, so that no result depends on the machine."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from raydet.training import loop, pace
from raydet.training.learner import Learner
from raydet.training.pace import Pace
from raydet.training.session import Session
from raydet.training.timetable import Need, Timetable

CPU = torch.device("cpu")


@pytest.mark.parametrize(
    "load",
    [lambda at: 1, lambda at: 1 + 2 * (at > 300), lambda at: 3 - 2 * (at > 300), lambda at: 1 + at / 300],
)
def test_the_predictions_end_at_the_deadline_whatever_the_load(load):
    clock, rng = [0.0], np.random.default_rng(0)
    timer = Pace(600, lambda: 60 * load(clock[0]), now=lambda: clock[0])
    while True:
        clock[0] += 0.2 * load(clock[0]) * rng.uniform(0.5, 1.5)
        if timer.steps % 100 == 99:
            with timer.chore():
                clock[0] += 2
        if timer.steps_that_fit() < 1:
            break
    assert clock[0] + 60 * load(clock[0]) == pytest.approx(600, rel=0.04)


@pytest.fixture
def rates(monkeypatch):
    """The learning rate of each step. A step takes a second, and nothing else takes any time."""
    taken, step = [], Learner.step

    def counted(self, *batch):
        taken.append(self.lr)
        return step(self, *batch)

    monkeypatch.setattr(Learner, "step", counted)
    monkeypatch.setattr(loop, "Pace", partial(Pace, now=lambda: len(taken)))
    monkeypatch.setattr(loop, "seconds_an_image", lambda *_: 1e-9)
    return taken


def test_a_deadline_shortens_the_whole_schedule_and_more_time_builds_on_it(make_job, rates):
    job = make_job("yolo", "train.epochs=20", "train.val_every=20", "train.warmup_steps=200")
    loop.work(replace(job, deadline=23.5), CPU)
    history = job.folder.history()
    assert job.folder.done
    assert len(rates) == history.stopped_at == 20  # of 40, with three seconds to close
    assert max(rates) > 0.7 * job.train.lr
    assert rates[-1] < 0.05 * job.train.lr

    before = load_file(job.folder.weights)
    job.folder.reopen()
    torch.testing.assert_close(load_file(job.folder.initial), before)
    assert not job.folder.predictions["val"].exists()
    loop.work(job, CPU)
    assert len(rates) == 40
    assert job.folder.done
    assert not job.folder.cut_short
    assert job.folder.history().loss[:10] == history.loss
    assert list(job.folder.history().val_map50) == [10, 20]


def test_a_deadline_that_leaves_room_changes_nothing(make_job, rates):
    free, timed = (make_job("yolo", "train.epochs=4", out=out) for out in "ab")
    loop.work(free, CPU)
    loop.work(replace(timed, deadline=1000), CPU)
    assert not timed.folder.cut_short
    torch.testing.assert_close(
        load_file(timed.folder.weights), load_file(free.folder.weights), rtol=0, atol=0
    )


@pytest.mark.parametrize("seed", range(20))
def test_each_lane_of_a_timetable_ends_on_time_and_starves_no_job(seed):
    rng = np.random.default_rng(seed)
    least = rng.uniform(20, 60, rng.integers(1, 9))
    needs = {str(job): Need(one, one + rng.uniform(0, 3000)) for job, one in enumerate(least)}
    table = Timetable(needs, lanes=rng.integers(1, 4))
    seconds = table.least * rng.uniform(1, 4)
    assert sorted(name for lane in table.lanes for name in lane) == sorted(needs)
    for lane in filter(None, table.lanes):
        left = seconds
        for place, name in enumerate(lane):
            assert table.is_next(name, lane[:place])
            assert not any(table.is_next(later, lane[:place]) for later in lane[place + 1 :])
            share = table.share(name, left)
            assert share >= needs[name].least - 1e-9
            left -= share
        assert left == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize(("renewed", "steps"), [(False, range(10, 20)), (True, [30])])
def test_a_kill_inside_an_epoch_keeps_its_steps(make_job, rates, monkeypatch, renewed, steps):
    job, save = make_job("yolo", "train.epochs=5", "train.batch_size=1", "train.val_every=5"), Session.save

    def killed_after(self, state, metrics):
        save(self, state, metrics)
        raise KeyboardInterrupt

    monkeypatch.setattr(pace, "CHECKPOINT_SECONDS", 5)
    monkeypatch.setattr(Session, "save", killed_after)
    with pytest.raises(KeyboardInterrupt):
        loop.work(replace(job, deadline=10), CPU)
    monkeypatch.setattr(Session, "save", save)
    assert len(rates) == 5  # of the epoch's 7, and hurried past 5 of the schedule's 35
    loop.work(replace(job, renewed=renewed), CPU)
    assert len(rates) - 5 in steps
