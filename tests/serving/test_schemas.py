import numpy as np
import pytest

from raydet.boxes import Detections
from raydet.serving.schemas import Box


def test_a_tall_upright_box_is_answered_with_no_angle():
    [box] = Box.all_of(Detections.of([30, 20, 10, 40, 0]), ["pole"])
    assert (box.w, box.h, box.angle_deg) == (10, 40, 0)
    assert np.array(box.corners) == pytest.approx(np.array([[25, 0], [35, 0], [35, 40], [25, 40]]))
