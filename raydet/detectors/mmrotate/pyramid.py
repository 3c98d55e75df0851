"""A feature pyramid with a choice of upsampler. Its weights have the names of mmdet's FPN and FPN_CARAFE."""

from collections.abc import Callable, Sequence
from functools import partial

import torch.nn.functional as F
from torch import Tensor, nn

from raydet.detectors.architecture import Node
from raydet.detectors.mmrotate.library import ConvModule
from raydet.nn.carafe import Carafe
from raydet.nn.dysample import DySample

UPSAMPLERS: dict[str, Callable[[int], nn.Module]] = {
    "nearest": lambda _: nn.Upsample(scale_factor=2),
    "carafe": Carafe,
    "dysample": DySample,
}


class Pyramid(nn.Module):
    """A backbone's maps to `num_outs` maps of one width.

    Those coarser than the backbone's are subsampled from the last, or convolved from the backbone's if
    `add_extra_convs` is set. With `merge_coarse` they are convolved, and join the top-down path.
    """

    def __init__(
        self,
        in_channels: Sequence[int],
        out_channels: int,
        num_outs: int,
        upsampler: str,
        merge_coarse: bool,
        add_extra_convs: str | None = None,
        norm_cfg: Node | None = None,
    ) -> None:
        super().__init__()
        conv = partial(_conv, norm=norm_cfg)
        self.levels, self.merged = num_outs, num_outs if merge_coarse else len(in_channels)
        self.lateral_convs = nn.ModuleList(conv(inputs, out_channels, 1) for inputs in in_channels)
        self.fpn_convs = nn.ModuleList(conv(out_channels, out_channels, 3) for _ in range(self.merged))
        self.upsample_modules = nn.ModuleList(
            UPSAMPLERS[upsampler](out_channels) for _ in range(self.merged - 1)
        )
        if merge_coarse or add_extra_convs:
            sources = [in_channels[-1], *[out_channels] * num_outs][: num_outs - len(in_channels)]
            owner = self.lateral_convs if merge_coarse else self.fpn_convs
            owner.extend(conv(inputs, out_channels, 3, stride=2) for inputs in sources)

    def forward(self, features: Sequence[Tensor]) -> tuple[Tensor, ...]:
        maps = [conv(level) for conv, level in zip(self.lateral_convs, features, strict=False)]
        maps += _chain(self.lateral_convs[len(maps) :], features[-1])
        for level in reversed(range(self.merged - 1)):
            height, width = maps[level].shape[2:]  # an odd side was rounded up on the way down
            maps[level] = maps[level] + self.upsample_modules[level](maps[level + 1])[..., :height, :width]
        maps = [conv(level) for conv, level in zip(self.fpn_convs, maps, strict=False)]
        maps += _chain(self.fpn_convs[len(maps) :], features[-1])
        while len(maps) < self.levels:
            maps.append(F.max_pool2d(maps[-1], 1, stride=2))
        return tuple(maps)


def _chain(convs: nn.Module, source: Tensor) -> list[Tensor]:
    return [source := conv(source) for conv in convs.children()]


def _conv(inputs: int, outputs: int, kernel: int, stride: int = 1, norm: Node | None = None) -> nn.Module:
    layer = ConvModule(inputs, outputs, kernel, stride, kernel // 2, norm_cfg=norm, act_cfg=None)
    nn.init.xavier_uniform_(layer.conv.weight)
    layer.is_init = True  # or mmengine would draw the weights again, by another rule
    return layer
