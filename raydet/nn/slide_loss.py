"""EMASlideLoss (LDENet, eq. 5): cross-entropy that stresses the samples near the running mean IoU."""

import torch
import torch.nn.functional as F
from torch import Tensor

from raydet.nn.stateful_loss import StatefulLoss, summed

FLOOR = 0.2
BAND = 0.1
DECAY = 0.999
RAMP_STEPS = 2000


class EMASlideLoss(StatefulLoss):
    mean_iou: Tensor
    steps: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("mean_iou", torch.tensor(1.0))
        self.register_buffer("steps", torch.tensor(0))

    def forward(self, logits: Tensor, targets: Tensor) -> Tensor:
        """The loss of each logit against its soft target."""
        mean = self.mean_iou.clamp(min=FLOOR)
        weights = torch.where(targets <= mean - BAND, 1, (1 - targets.maximum(mean)).exp())
        return weights * F.binary_cross_entropy_with_logits(logits, targets, reduction="none")

    def note(self, ious: Tensor) -> None:
        """Take the (N,) IoUs of a pass's foreground anchors."""
        self.add(torch.stack([ious.detach().sum(), ious.new_full((), len(ious))]).to(self.mean_iou))

    def after_step(self) -> None:
        """Follow the mean of all workers' IoUs. A step without objects changes nothing."""
        total, count = summed(self.mean_iou.new_zeros(2) if self.seen is None else self.seen)
        self.seen = None
        self.steps += count > 0
        decay = DECAY * (1 - torch.exp(-self.steps / RAMP_STEPS))
        self.mean_iou.lerp_(total / count.clamp(min=1), ((1 - decay) * (count > 0)).to(total))

    def statistics(self) -> dict[str, float]:
        return {"mean_iou": float(self.mean_iou)}
