"""A convolution for the CPU whose backward pass skips the pixels that have no gradient.

A proposal network's loss samples a few hundred anchors, of hundreds of thousands.
"""

from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from raydet.ops.precision import autocast


def skip_zero_gradients(conv: nn.Module) -> None:
    """Change how `conv` finds its gradients, if it is a plain 3x3 convolution that keeps a map's size."""
    if type(conv) is nn.Conv2d and (conv.kernel_size, conv.padding, conv.groups) == ((3, 3), (1, 1), 1):
        assert (conv.stride, conv.dilation, conv.padding_mode) == ((1, 1), (1, 1), "zeros")
        conv.forward = partial(_forward, conv)  # type: ignore[method-assign]


def _forward(conv: nn.Conv2d, features: Tensor) -> Tensor:
    return _Sparse.apply(*autocast(features, conv.weight, conv.bias))


class _Sparse(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, features: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(features, weight)
        return F.conv2d(features, weight, bias, padding=1)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        features, weight, grad = (one.permute(0, 2, 3, 1) for one in (*ctx.saved_tensors, grad))
        image, y, x = torch.linalg.vector_norm(grad, 1, dim=3).nonzero(as_tuple=True)
        slopes, (height, width) = grad[image, y, x], features.shape[1:3]
        taps = torch.arange(9)
        y, x = y[:, None] + taps // 3 - 1, x[:, None] + taps % 3 - 1
        inside = ((y >= 0) & (y < height) & (x >= 0) & (x < width))[..., None]
        rows = ((image[:, None] * height + y.clamp(0, height - 1)) * width + x.clamp(0, width - 1)).flatten()
        table, shape = features.flatten(0, 2), (len(slopes), 9, features.shape[3])
        patches = table[rows].view(shape) * inside
        spread = (slopes @ weight.flatten(1)).view(shape) * inside
        for_table = torch.zeros_like(table).index_add_(0, rows, spread.flatten(0, 1))
        return (
            for_table.view(features.shape).permute(0, 3, 1, 2),
            (slopes.T @ patches.flatten(1)).view(weight.shape).permute(0, 3, 1, 2),
            slopes.sum(dim=0) if ctx.needs_input_grad[2] else None,
        )
