"""Gives oneDNN the fp32 layers that PyTorch leaves to MKL, which does not use AVX-512 on AMD's processors."""

from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

LEAST_WEIGHTS = 1 << 16  # in a smaller linear layer, converting costs more than it saves


def prefer_onednn(network: nn.Module) -> None:
    """Change which library computes the network's 1x1 convolutions and large linear layers."""
    if not (torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"):
        return
    for layer in network.modules():
        if type(layer) is nn.Conv2d and layer.kernel_size == (1, 1):
            layer.dilation = (2, 2)  # it moves no tap, but on one thread it decides PyTorch's choice
        elif type(layer) is nn.Linear and layer.weight.numel() >= LEAST_WEIGHTS:
            layer.forward = partial(_linear, layer)  # type: ignore[method-assign]


def _linear(layer: nn.Linear, rows: Tensor) -> Tensor:
    if rows.ndim == 2 and len(rows) and rows.dtype == torch.float32:
        return F.linear(rows.to_mkldnn(), layer.weight, layer.bias).to_dense()
    return F.linear(rows, layer.weight, layer.bias)
