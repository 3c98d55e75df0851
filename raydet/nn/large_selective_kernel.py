"""The large selective kernel (Li et al., LSKNet, 2023). Attribute names are the published weights' keys."""

import torch
from torch import Tensor, nn

from raydet.ops.precision import widen


class LargeSelectiveKernel(nn.Module):
    """Gates the input by a per-pixel blend of a 5-pixel and a 23-pixel view of it."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.conv0 = nn.Conv2d(channels, channels, 5, padding=2, groups=channels)
        self.conv_spatial = nn.Conv2d(channels, channels, 7, padding=9, dilation=3, groups=channels)
        self.conv1, self.conv2 = (nn.Conv2d(channels, channels // 2, 1) for _ in range(2))
        self.conv_squeeze = nn.Conv2d(2, 2, 7, padding=3)
        self.conv = nn.Conv2d(channels // 2, channels, 1)

    def forward(self, features: Tensor) -> Tensor:
        near = self.conv0(features)
        with torch.autocast("cpu", enabled=False):  # PyTorch's bf16 gradient of this layer can be garbage
            far = self.conv_spatial(widen(near))
        near, far = self.conv1(near), self.conv2(far)
        both = torch.cat([near, far], dim=1)
        shares = self.conv_squeeze(torch.stack([both.mean(dim=1), both.amax(dim=1)], dim=1)).sigmoid()
        return features * self.conv(near * shares[:, :1] + far * shares[:, 1:])
