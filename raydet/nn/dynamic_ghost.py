"""The unit of LDENet's DLCM, which is YOLOv8's C2f block with one of these in place of each bottleneck."""

import torch
from torch import Tensor, nn

from raydet.nn.dynamic_conv import DynamicConv


class DynamicGhost(nn.Module):
    """Half the channels come from a 1x1 convolution, and the rest from a cheap depthwise one on those."""

    def __init__(self, channels: int, experts: int = 4) -> None:
        super().__init__()
        half = channels // 2
        self.primary = nn.Sequential(
            DynamicConv(channels, half, 1, 1, experts), nn.BatchNorm2d(half), nn.SiLU()
        )
        self.cheap = nn.Sequential(DynamicConv(half, half, 3, half, experts), nn.BatchNorm2d(half), nn.SiLU())

    def forward(self, features: Tensor) -> Tensor:
        primary = self.primary(features)
        both = torch.cat([primary, self.cheap(primary)], dim=1)
        # Per-image kernels leave the channels first, which would slow every layer after this one.
        return both.contiguous(memory_format=torch.channels_last)
