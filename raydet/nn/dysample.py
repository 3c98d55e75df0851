"""DySample (Liu et al., Learning to Upsample by Learning to Sample, 2023)."""

from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from raydet.errors import UserError
from raydet.ops.precision import widen

SCALE = 2
REACH = 0.25  # input pixels moved by an offset of 1

Style = Literal["lp", "pl"]


class DySample(nn.Module):
    """Doubles a map by bilinear sampling at learned offsets, one set for each of `groups` runs of channels.

    "lp" predicts the offsets and then shuffles them into pixels; "pl" shuffles first, with fewer parameters.
    """

    def __init__(self, channels: int, groups: int = 4, style: Style = "lp") -> None:
        super().__init__()
        self.groups, self.style = groups, style
        multiple = groups if style == "lp" else groups * SCALE**2
        if channels % multiple:
            raise UserError(
                f"DySample ({style}) with {groups} groups needs a multiple of {multiple} channels, "
                f"but gets {channels}. Choose other groups"
            )
        sizes = (channels, 2 * groups * SCALE**2) if style == "lp" else (channels // SCALE**2, 2 * groups)
        self.offset = nn.Conv2d(*sizes, kernel_size=1)
        nn.init.normal_(self.offset.weight, std=0.001)
        assert self.offset.bias is not None
        nn.init.zeros_(self.offset.bias)

    def forward(self, features: Tensor) -> Tensor:
        batch, channels, height, width = features.shape
        if self.style == "lp":
            offsets = F.pixel_shuffle(self.offset(features), SCALE)
        else:
            offsets = self.offset(F.pixel_shuffle(features, SCALE))
        dx, dy = widen(offsets).reshape(-1, 2, SCALE * height, SCALE * width).unbind(1)
        y, x = ((torch.arange(n, dtype=dx.dtype, device=dx.device) + 0.5) / SCALE for n in dx.shape[1:])
        grid = torch.stack([(x + REACH * dx) / width, (y[:, None] + REACH * dy) / height], dim=3) * 2 - 1
        grouped = widen(features).reshape(batch * self.groups, -1, height, width)
        sampled = F.grid_sample(grouped, grid, padding_mode="border", align_corners=False)
        return sampled.view(batch, channels, *dx.shape[1:]).to(
            features.dtype, memory_format=torch.channels_last
        )
