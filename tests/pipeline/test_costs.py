import time

import numpy as np
import pytest

from raydet.boxes import Detections
from raydet.data.pixels.resize import Resize
from raydet.inference.member import Member
from raydet.inference.spec import MemberSpec
from raydet.pipeline.costs import latencies


class Slow:
    """Takes half a millisecond of a clock of its own for each column of pixels."""

    clock = 0.0

    def find(self, images):
        self.clock += images.shape[2] / 2000
        return [Detections.of()]


@pytest.mark.parametrize(("seconds", "taken"), [(1.5, 1.28), (0, 0.96), (100, 3.84)])
def test_each_size_is_timed_at_least_once_and_otherwise_within_the_time(monkeypatch, seconds, taken):
    detector = Slow()
    member = Member(MemberSpec.model_construct(resize=Resize(), oriented=True), detector)
    monkeypatch.setattr(time, "perf_counter", lambda: detector.clock)
    images = [np.zeros((96, 320, 3), np.uint8)] * 7
    found = latencies(member, ["", "mirror", "zoom-200"], images, seconds)
    assert found == pytest.approx({"": 160, "mirror": 160, "zoom-200": 320})
    assert detector.clock == pytest.approx(taken)
