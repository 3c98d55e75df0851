"""CARAFE (Wang et al., Content-Aware ReAssembly of FEatures, 2019)."""

import torch.nn.functional as F
from torch import Tensor, nn

from raydet.ops.precision import widen
from raydet.ops.reassemble import reassemble

SCALE = 2


class Carafe(nn.Module):
    """Doubles a map. Each new pixel is a learned blend of the `kernel` squared around its source."""

    def __init__(self, channels: int, kernel: int = 5, encoder_kernel: int = 3, compressed: int = 64) -> None:
        super().__init__()
        self.kernel = kernel
        self.channel_compressor = nn.Conv2d(channels, compressed, 1)
        self.content_encoder = nn.Conv2d(compressed, (kernel * SCALE) ** 2, encoder_kernel, padding="same")
        nn.init.normal_(self.content_encoder.weight, std=0.001)
        assert self.content_encoder.bias is not None
        nn.init.zeros_(self.content_encoder.bias)

    def forward(self, features: Tensor) -> Tensor:
        logits = F.pixel_shuffle(self.content_encoder(self.channel_compressor(features)), SCALE)
        return reassemble(features, widen(logits).softmax(dim=1), self.kernel)
