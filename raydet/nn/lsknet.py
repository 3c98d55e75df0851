"""The LSKNet backbone (Li et al., 2023). Module names are the published weights' keys."""

from collections import OrderedDict
from collections.abc import Sequence

import torch
from timm.layers import LayerNorm2d
from torch import Tensor, nn

from raydet.nn.large_selective_kernel import LargeSelectiveKernel

STRIDES = (4, 8, 16, 32)
EXPANSIONS = (8, 8, 4, 4)
VARIANTS = {  # each stage's width and depth
    "lsknet_t": ((32, 64, 160, 256), (3, 3, 5, 2)),
    "lsknet_s": ((64, 128, 320, 512), (2, 2, 4, 2)),
}


class LSKNet(nn.Module):
    """Normalised (B, 3, H, W) images to a feature map at each of `STRIDES`."""

    def __init__(self, widths: Sequence[int], depths: Sequence[int]) -> None:
        super().__init__()
        stages = zip([3, *widths[:-1]], widths, depths, EXPANSIONS, strict=True)
        for stage, (inputs, width, depth, expansion) in enumerate(stages, start=1):
            kernel, stride = (7, 4) if stage == 1 else (3, 2)
            shrink = nn.Conv2d(inputs, width, kernel, stride, kernel // 2)
            self.add_module(f"patch_embed{stage}", _named(proj=shrink, norm=nn.BatchNorm2d(width)))
            self.add_module(f"block{stage}", nn.Sequential(*(Block(width, expansion) for _ in range(depth))))
            self.add_module(f"norm{stage}", LayerNorm2d(width))

    def forward(self, features: Tensor) -> list[Tensor]:
        maps = []
        for name, layer in self.named_children():
            features = layer(features)
            if name.startswith("norm"):
                maps.append(features)
        return maps


class Block(nn.Module):
    def __init__(self, width: int, expansion: int) -> None:
        super().__init__()
        hidden = width * expansion
        self.norm1, self.norm2 = nn.BatchNorm2d(width), nn.BatchNorm2d(width)
        self.attn = _named(
            proj_1=nn.Conv2d(width, width, 1),
            activation=nn.GELU(),
            spatial_gating_unit=LargeSelectiveKernel(width),
            proj_2=nn.Conv2d(width, width, 1),
        )
        self.mlp = _named(
            fc1=nn.Conv2d(width, hidden, 1),
            dwconv=_named(dwconv=nn.Conv2d(hidden, hidden, 3, padding=1, groups=hidden)),
            activation=nn.GELU(),
            fc2=nn.Conv2d(hidden, width, 1),
        )
        self.layer_scale_1, self.layer_scale_2 = (nn.Parameter(torch.full((width,), 0.01)) for _ in range(2))

    def forward(self, features: Tensor) -> Tensor:
        normed = self.norm1(features)
        features = features + self.layer_scale_1[:, None, None] * (self.attn(normed) + normed)
        return features + self.layer_scale_2[:, None, None] * self.mlp(self.norm2(features))


def _named(**layers: nn.Module) -> nn.Sequential:
    return nn.Sequential(OrderedDict(layers))
