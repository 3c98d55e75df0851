"""Depthwise convolutions with large kernels, as in ConvNeXt, with a faster backward pass on the CPU.

oneDNN has no quick kernel for their weights' gradient. That gradient is itself a depthwise convolution, of
the input by the output's gradient, and as one it takes a fifth of the time.
"""

from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from raydet.ops.precision import autocast

LEAST_KERNEL = 5


def speed_up_depthwise(network: nn.Module) -> None:
    """Change how the network's plain depthwise convolutions of stride 1 find their gradients."""
    for conv in network.modules():
        if (
            type(conv) is nn.Conv2d
            and 1 < conv.groups == conv.in_channels == conv.out_channels
            and min(conv.kernel_size) >= LEAST_KERNEL
            and (conv.stride, conv.dilation, conv.padding_mode) == ((1, 1), (1, 1), "zeros")
            and not isinstance(conv.padding, str)
        ):
            conv.forward = partial(_forward, conv)  # type: ignore[method-assign]


def _forward(conv: nn.Conv2d, features: Tensor) -> Tensor:
    return _Depthwise.apply(*autocast(features, conv.weight, conv.bias), conv.padding)


class _Depthwise(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, features: Tensor, weight: Tensor, bias: Tensor | None, padding: Any) -> Tensor:
        ctx.save_for_backward(features, weight)
        ctx.options = {"padding": padding, "groups": len(weight)}
        return F.conv2d(features, weight, bias, **ctx.options)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (features, weight), (for_features, for_weight, for_bias, _) = ctx.saved_tensors, ctx.needs_input_grad
        each = (
            F.conv2d(one[None], own[:, None], **ctx.options) for one, own in zip(features, grad, strict=True)
        )
        return (
            F.conv_transpose2d(grad, weight, **ctx.options) if for_features else None,
            torch.cat(list(each)).sum(dim=0)[:, None] if for_weight else None,
            grad.sum(dim=(0, 2, 3)) if for_bias else None,
            None,
        )
