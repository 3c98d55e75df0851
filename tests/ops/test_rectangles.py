import numpy as np
import pytest
import torch

from raydet.boxes import canonical, corners
from raydet.ops.rectangles import rectangles_to_boxes


@pytest.mark.parametrize("order", [[0, 1, 2, 3], [1, 2, 3, 0], [3, 2, 1, 0]])
def test_inverts_corners(order, device, random_boxes):
    boxes = random_boxes(50).double().numpy()
    boxes[0, 3] = 0
    points = torch.tensor(corners(boxes)[:, order], device=device).reshape(5, 10, 8)
    found = rectangles_to_boxes(points)
    assert found.shape == (5, 10, 5)
    np.testing.assert_allclose(canonical(found.cpu().numpy()), canonical(boxes), atol=1e-9)
