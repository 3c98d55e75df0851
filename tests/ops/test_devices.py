"""Meta tensors take the CUDA branches without a GPU, and fail on any trip to the host or stray CPU tensor."""

import torch

from raydet.ops.focal_loss import sigmoid_focal_loss
from raydet.ops.iou import box_iou_rotated, differentiable_iou
from raydet.ops.nms import nms, nms_rotated
from raydet.ops.orientations import align_orientations
from raydet.ops.reassemble import reassemble
from raydet.ops.rectangles import rectangles_to_boxes
from raydet.ops.roi_align import pyramid_roi_align_rotated
from raydet.ops.rotated_filter import active_rotated_filter


def test_operators_stay_on_the_device():
    def meta(*shape):
        return torch.empty(shape, device="meta")

    boxes, scores, labels = meta(6, 5), meta(6), meta(6).long()
    pyramid = [meta(2, 3, 8, 8), meta(2, 3, 4, 4)]
    for result, shape in [
        (pyramid_roi_align_rotated(pyramid, meta(6, 6), labels, 7, [0.5, 0.25], 2), (6, 3, 7, 7)),
        (box_iou_rotated(boxes, boxes[:4], clockwise=False), (6, 4)),
        (nms(meta(6, 4), scores, 1.0, labels), (6,)),
        (nms_rotated(boxes, scores, 1.0, labels), (6,)),
        (differentiable_iou(boxes, boxes), (6,)),
        (reassemble(pyramid[1], meta(2, 25, 8, 8), 5), (2, 3, 8, 8)),
        (align_orientations(meta(6, 16, 7, 7), scores, 8), (6, 16, 7, 7)),
        (rectangles_to_boxes(meta(6, 8)), (6, 5)),
        (sigmoid_focal_loss(meta(6, 3), labels), (6, 3)),
        (active_rotated_filter(meta(2, 3, 1, 3, 3), meta(1, 3, 3, 8).int()), (16, 3, 3, 3)),
    ]:
        assert (result.is_meta, result.shape) == (True, shape)
