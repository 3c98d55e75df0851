"""A loss that learns from each step by a rule of its own, the same on every worker."""

from abc import ABC, abstractmethod

import torch.distributed as dist
from torch import Tensor, nn


class StatefulLoss(nn.Module, ABC):
    seen: Tensor | None = None  # the sums of this step's passes, for `after_step`

    def add(self, sums: Tensor) -> None:
        self.seen = sums if self.seen is None else self.seen + sums

    @abstractmethod
    def after_step(self) -> None:
        """Called on every worker after each optimiser step."""

    @abstractmethod
    def statistics(self) -> dict[str, float]:
        """Figures to plot beside the losses."""


def summed(tensor: Tensor) -> Tensor:
    """`tensor`, summed in place over all workers. Every worker must call this."""
    if dist.is_initialized():
        dist.all_reduce(tensor)
    return tensor
