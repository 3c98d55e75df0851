"""What the training loop and the bundle ask of a detector."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import ClassVar

import torch
from torch import Tensor, nn

from raydet.boxes import Detections
from raydet.data.pixels.images import Pixels
from raydet.errors import UserError
from raydet.nn.stateful_loss import StatefulLoss
from raydet.ops.depthwise import speed_up_depthwise

BACKGROUND = -1

Candidates = tuple[Tensor, Tensor, Tensor]  # (N, 5) boxes, (N,) labels and (N,) scores


class FetchError(UserError):
    """Published weights could not be downloaded."""


class Detector(nn.Module, ABC):
    """A network with its loss. Images are (B, 3, H, W) RGB in [0, 1], and boxes are in their pixels.

    Whatever a loss must remember between steps goes in buffers, so that it is saved and shared by workers.
    """

    # For each optimiser, the values of `train.lr`, `train.weight_decay` and `train.clip_norm` when unset.
    optimizer_defaults: ClassVar[dict[str, dict[str, float]]]
    oriented = True  # if not, it learns the upright hull of each label

    @abstractmethod
    def initialise(self, pretrained: bool | Path) -> bool:
        """Set the weights that training starts from: random ones, the publisher's, or a file like those.

        Returns False if all are random. Only this method may use the network.
        """

    @abstractmethod
    def forward(self, images: Tensor, targets: Sequence[Detections]) -> dict[str, Tensor]:
        """Named scalar losses, each a mean over the batch. Their sum is minimised."""

    @abstractmethod
    def predict(self, images: Tensor) -> list[Detections]:
        """Each image's best `CANDIDATES` boxes, before any score floor or suppression."""

    @abstractmethod
    def evidence(self, images: Tensor) -> tuple[Sequence[Tensor], Tensor]:
        """The feature maps that the head reads, and all candidates' scores, differentiable in them."""

    @abstractmethod
    def class_rows(self) -> dict[str, Tensor]:
        """For each parameter whose rows belong to classes: the class, or `BACKGROUND`, of every row."""

    @abstractmethod
    def dense_parts(self) -> list[nn.Module]:
        """The modules that may run in half precision: layers, without any box arithmetic."""

    @abstractmethod
    def traced(self, image: Tensor) -> Candidates:
        """`predict` for a batch of one, best first, in operations that ONNX has and that suit any size."""

    @torch.no_grad()
    def find(self, batch: Pixels) -> list[Detections]:
        """`predict` for a (B, H, W, 3) batch of bytes. It leaves the detector in evaluation mode."""
        if self.training:
            self.eval()
        return self.predict(as_input(batch, next(self.parameters()).device))

    def backbone(self) -> nn.Module:
        """The layers that `train.backbone_rate` applies to."""
        return nn.Module()

    def exact_methods(self) -> list[tuple[nn.Module, str]]:
        """The methods that do box arithmetic inside `dense_parts`, and so must stay in fp32."""
        return []

    def replayable(self) -> nn.Module | None:
        """A part that a CUDA graph can record: it is called once a step, on the images, and never syncs."""
        return None

    def speed_up_on_cpu(self, own_norms: bool) -> None:
        """Put in operators that train faster on a CPU. Norms may be replaced only with `own_norms`."""
        speed_up_depthwise(self)

    def after_step(self) -> None:
        """Called on every worker after each optimiser step."""
        for loss in self._stateful_losses:
            loss.after_step()

    def forget_step(self) -> None:
        """Called when a step's passes have failed, and are to be made again."""
        for loss in self._stateful_losses:
            loss.seen = None

    def after_epoch(self, epoch: int, epochs: int) -> None:
        """Called on every worker after each epoch's last step. `epoch` counts from 1."""

    def statistics(self) -> dict[str, float]:
        return {name: value for loss in self._stateful_losses for name, value in loss.statistics().items()}

    @cached_property
    def _stateful_losses(self) -> list[StatefulLoss]:
        return [module for module in self.modules() if isinstance(module, StatefulLoss)]


def as_input(batch: Pixels | Tensor, device: torch.device) -> Tensor:
    """A detector's images, channels-last in memory, from a (B, H, W, 3) batch of bytes."""
    return torch.as_tensor(batch).to(device, non_blocking=True).permute(0, 3, 1, 2) / 255
