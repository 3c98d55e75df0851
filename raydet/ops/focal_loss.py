"""Focal loss (Lin et al., Focal Loss for Dense Object Detection, 2017) on class indices."""

import torch
import torchvision
from torch import Tensor

from raydet.ops.precision import widen


def sigmoid_focal_loss(logits: Tensor, labels: Tensor, gamma: float = 2.0, alpha: float = 0.25) -> Tensor:
    """(N, K) losses, in float32 or wider, of (N, K) logits. Of the (N,) labels, K is the background."""
    logits = widen(logits)
    targets = labels[:, None] == torch.arange(logits.shape[1], device=labels.device)
    return torchvision.ops.sigmoid_focal_loss(logits, targets.to(logits.dtype), alpha, gamma)
