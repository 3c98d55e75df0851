"""How fast a member trains and predicts, by trying it for a moment on hardware like its workers'."""

import time
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass

import numpy as np
import torch

from raydet.boxes import Detections
from raydet.config import TrainConfig
from raydet.data.pixels.resize import stack
from raydet.detectors.protocol import as_input
from raydet.devices import pick_device
from raydet.errors import UserError
from raydet.inference.member import Member
from raydet.inference.spec import MemberSpec
from raydet.inference.weights import build_detector, speed_up
from raydet.training.learner import Learner

TIMED_SECONDS = 0.3


@dataclass(frozen=True)
class Sketch:
    """All that decides a member's speed."""

    spec: MemberSpec
    train: TrainConfig | None  # with one worker's batch; None if it only predicts
    size: tuple[int, int]  # the width and height of a usual image, or of a tile
    cpus: int
    device: str


@dataclass(frozen=True)
class Speed:
    """In seconds, without decoding."""

    step: float
    image: float


def measure_speed(sketch: Sketch) -> Speed:
    threads, device = torch.get_num_threads(), pick_device(sketch.device)
    torch.set_num_threads(sketch.cpus)
    try:
        with torch.random.fork_rng([]):
            return _measure(sketch, device)
    except (AssertionError, RuntimeError, FloatingPointError) as error:
        cause = f"{type(error).__name__}: {error}".splitlines()[0]
        raise UserError(f"this model fails on a trial batch ({cause}).") from error
    finally:
        torch.set_num_threads(threads)
        torch.cuda.empty_cache()  # the workers need the room


def _measure(sketch: Sketch, device: torch.device) -> Speed:
    spec, train = sketch.spec, sketch.train
    detector = build_detector(spec, device)
    detector.initialise(False)
    image = np.random.default_rng(0).integers(256, size=(*sketch.size[::-1], 3), dtype=np.uint8)
    member = Member(spec, deepcopy(detector))
    speed_up(member.detector)
    predicting = _seconds(lambda: member.predict(image))
    if train is None:
        return Speed(0, predicting)
    crop = train.augment.crop
    shown = np.resize(image, (crop, crop, 3)) if crop else spec.resize.apply(image)[0]
    images = as_input(stack([shown] * train.batch_size), device)
    targets = [Detections.of([[32, 32, 30, 20, 0], [60, 60, 16, 12, 0]])] * train.batch_size
    learner = Learner(detector, train.model_copy(update={"lr": 1e-9}), 1000)
    return Speed(_seconds(lambda: learner.step(images, targets)), predicting)


def _seconds(call: Callable[[], object]) -> float:
    call()  # the first pays for warming up
    started, calls = time.monotonic(), 0
    while not calls or time.monotonic() - started < TIMED_SECONDS:
        call()
        calls += 1
    return (time.monotonic() - started) / calls


def machine_load() -> float:
    """How many times longer than its own CPU time a thread takes here: 1 on a machine with a free core."""
    started, own = time.monotonic(), time.thread_time()
    while time.thread_time() - own < 0.1:
        pass
    return (time.monotonic() - started) / (time.thread_time() - own)
