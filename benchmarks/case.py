"""What a benchmark is, and how one side of it is timed in a process of its own."""

import resource
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Setting:
    device: str
    threads: int
    scratch: Path  # shared by the sides of a case, which run in the order given
    thermal: Path | None
    voc: Path | None
    bundle: Path | None


Work = Callable[[], Any]
Side = Callable[[Setting], Work]  # sets up, untimed, and returns what is timed


@dataclass(frozen=True)
class Case:
    ours: dict[str, Side]
    peers: dict[str, Side]  # one whose name starts with "mm" runs in the environment with compiled mmcv
    tolerance: float | None  # of the largest difference between answers, to the largest answer
    needs: tuple[str, ...] = ()  # fields of the setting
    repeats: int = 5
    score: Callable[[Setting, Any], Any] = lambda _, answer: answer  # untimed: what is compared


@dataclass(frozen=True)
class Timing:
    seconds: float  # the median, after one call to warm up
    megabytes: float  # the process's peak, with its libraries
    answer: Any  # the first call's


def measure(case: Case, side: str, setting: Setting) -> Timing:
    work = (case.ours | case.peers)[side](setting)
    answer, seconds = work(), []
    for _ in range(case.repeats):
        started = _now(setting)
        work()
        seconds.append(_now(setting) - started)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    return Timing(statistics.median(seconds), peak, case.score(setting, answer))


def _now(setting: Setting) -> float:
    if setting.device != "cpu" and "torch" in sys.modules:
        sys.modules["torch"].cuda.synchronize()
    return time.perf_counter()


def difference(ours: Any, theirs: Any) -> float:
    """Ten values in a million may stray: torchvision's IoU is far off for about one pair in that many."""
    pairs = zip(ours, theirs, strict=True)
    return max(float(np.quantile(np.abs(np.subtract(a, b)), 1 - 1e-5) / np.abs(b).max()) for a, b in pairs)


def as_lists(_: Setting, tensors: Any) -> list[Any]:
    return [one.detach().cpu().numpy() if hasattr(one, "detach") else one for one in tensors]


def random_boxes(count: int, extent: float, seed: int) -> np.ndarray:
    """Sides of 20 to 100 pixels, at any angle, with centres in a square."""
    low, high = [0, 0, 20, 20, -np.pi / 2], [extent, extent, 100, 100, np.pi / 2]
    return np.random.default_rng(seed).uniform(low, high, (count, 5)).astype(np.float32)
