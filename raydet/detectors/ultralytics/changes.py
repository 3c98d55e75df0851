"""Changes to a built YOLO network that its layer list cannot express."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from raydet.detectors.architecture import Node
from raydet.detectors.ultralytics.library import tasks
from raydet.nn.dynamic_ghost import DynamicGhost
from raydet.nn.dysample import DySample
from raydet.nn.shape_iou import shape_iou_loss
from raydet.nn.slide_loss import EMASlideLoss
from raydet.ops.iou import differentiable_iou
from raydet.ops.norm_silu import norm_silu

CACHED_PAIRS = 1 << 20


def change_layers(model: Any, network: Node) -> None:
    layers = model.model
    for index, layer in enumerate(layers):
        if "dlcm" in network and type(layer) is tasks.C2f:
            layer.m = nn.ModuleList(DynamicGhost(layer.c, **network["dlcm"]) for _ in layer.m)
        if "dysample" in network and isinstance(layer, nn.Upsample):
            layers[index] = DySample(layers[index - 1].cv2.conv.out_channels, **network["dysample"])
            layers[index].i, layers[index].f = layer.i, layer.f
    if layers[-1].nc != network["nc"]:
        _set_classes(model, network["nc"])
    tasks.initialize_weights(model)  # gives the new norm layers the others' settings


def fuse_norms(model: nn.Module) -> None:
    """For training on a CPU: each of the library's convolution blocks does its norm and its SiLU at once."""
    block: Any
    for block in model.modules():
        if type(block).forward is tasks.Conv.forward and type(block.act) is nn.SiLU:
            block.forward = partial(_fused, block)


def _fused(block: Any, features: Tensor) -> Tensor:
    return norm_silu(block.bn, block.conv(features))


def assign_by_image(stock: Callable[..., Sequence[Tensor]], *batch: Tensor) -> Sequence[Tensor]:
    """The library's assigner on each image alone, as it pads every image's objects to the most in the batch.

    That pays on a CPU, once the pairs of objects and anchors outgrow its cache.
    """
    scores, boxes, anchors, labels, truths, real = batch
    if not real.is_cpu or real.numel() * len(anchors) < CACHED_PAIRS:
        return stock(*batch)
    results, counts = [], (real[..., 0] * torch.arange(1, real.shape[1] + 1)).amax(dim=1).clamp(min=1).int()
    for index, count in enumerate(counts.tolist()):
        one = slice(index, index + 1)
        objects = (part[one, :count] for part in (labels, truths, real))
        results.append(stock(scores[one], boxes[one], anchors, *objects))
    return [torch.cat(parts) for parts in zip(*results, strict=True)]


def _set_classes(model: Any, count: int) -> None:
    head = model.model[-1]
    for branch in [*head.cv3, *getattr(head, "one2one_cv3", ())]:
        branch[-1] = nn.Conv2d(branch[-1].in_channels, count, 1)
    head.nc, head.no = count, head.no - head.nc + count
    head.bias_init()


class BoxLoss(nn.Module):
    """The library's box loss, with Shape-IoU as its overlap term, or reporting IoUs to `slide`, or both."""

    def __init__(self, stock: nn.Module, shape_iou: Node | None, slide: EMASlideLoss | None) -> None:
        super().__init__()
        self.stock, self.shape_iou, self.slide = stock, shape_iou, slide

    def forward(self, *arguments: Tensor) -> tuple[Tensor, Tensor]:
        overlap, distribution = self.stock(*arguments)
        _, boxes, _, targets, scores, total, foreground, *_ = arguments
        chosen = foreground.nonzero(as_tuple=True)  # one wait for the device, not one for each use
        boxes, targets = _centred(boxes[chosen]), _centred(targets[chosen])
        if self.slide:
            self.slide.note(differentiable_iou(boxes.detach(), targets))
        if self.shape_iou:
            overlap = shape_iou_loss(boxes, targets, **self.shape_iou) @ scores[chosen].sum(dim=1) / total
        return overlap, distribution


def _centred(boxes: Tensor) -> Tensor:
    """The upright loss has boxes as two corners, and the oriented one as centre, sides and angle."""
    if boxes.shape[1] == 5:
        return boxes
    return torch.cat([(boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]], dim=1)
