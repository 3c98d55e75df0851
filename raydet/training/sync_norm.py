"""Batch norm over all workers' images (Peng et al., MegDet, 2018).

PyTorch's `SyncBatchNorm` runs only on GPUs, and converting to it drops the activation of timm's norms. It
also hangs when a worker whose images hold no object leaves some norms out of its backward pass.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.overrides import TorchFunctionMode

from raydet.boxes import Detections
from raydet.ops.precision import widen


class SyncedNorms(nn.Module):
    """A detector whose batch norms, of whatever class, take their statistics from every worker's batch."""

    def __init__(self, detector: nn.Module) -> None:
        super().__init__()
        self.detector = detector

    def forward(self, images: Tensor, targets: Sequence[Detections]) -> dict[str, Tensor]:
        with _Syncing() as syncing:
            losses = self.detector(images, targets)
        if syncing.zeros:  # through these, the backward pass reaches every norm on every worker
            name = next(iter(losses))
            losses[name] = losses[name] + torch.stack(syncing.zeros).sum()
        return losses


class _Syncing(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.zeros: list[Tensor] = []

    def __torch_function__(
        self, function: Callable[..., Any], _: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is F.batch_norm and kwargs["training"]:
            return self._normalise(*args, **kwargs)
        return function(*args, **kwargs or {})

    def _normalise(
        self,
        features: Tensor,
        running_mean: Tensor | None,
        running_var: Tensor | None,
        *,
        weight: Tensor | None,
        bias: Tensor | None,
        training: bool,
        momentum: float,
        eps: float,
    ) -> Tensor:
        count, mean, variance = _moments(features.detach())
        if running_mean is not None and running_var is not None:
            running_mean.lerp_(mean, momentum)
            running_var.lerp_(variance * count / (count - 1), momentum)
        normalised, zero = _Normalise.apply(features, weight, bias, count, mean, variance, eps)
        self.zeros.append(zero)
        return normalised


def _moments(features: Tensor) -> Sequence[Tensor]:
    """For each channel: the number of values on all workers, their mean and their variance."""
    wide = widen(features)
    variance, mean = (one.double() for one in torch.var_mean(wide, _across(wide), correction=0))
    sums = torch.stack([torch.ones_like(mean), mean, variance + mean**2]) * (wide.numel() / len(mean))
    dist.all_reduce(sums)
    mean, square = sums[1:] / sums[0]
    return torch.stack([sums[0], mean, (square - mean**2).clamp(min=0)]).to(wide.dtype).unbind()


def _across(features: Tensor) -> list[int]:
    return [0, *range(2, features.ndim)]


class _Normalise(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        features: Tensor,
        weight: Tensor | None,
        bias: Tensor | None,
        count: Tensor,
        mean: Tensor,
        variance: Tensor,
        eps: float,
    ) -> tuple[Tensor, Tensor]:
        ctx.save_for_backward(features, weight, count, mean, (variance + eps).rsqrt())
        return F.batch_norm(features, mean, variance, weight, bias, eps=eps), mean.new_zeros(())

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        features, weight, count, mean, inverse = ctx.saved_tensors
        shape, across = (-1, *[1] * (features.ndim - 2)), _across(features)
        standard, grad = (features - mean.view(shape)) * inverse.view(shape), widen(grad)
        own = torch.stack([(grad * standard).sum(across), grad.sum(across)])
        dist.all_reduce(means := own / count)
        gain = inverse if weight is None else inverse * weight
        for_features = (grad - means[1].view(shape) - standard * means[0].view(shape)) * gain.view(shape)
        for_weight, for_bias = (own[row] if ctx.needs_input_grad[1 + row] else None for row in range(2))
        return for_features.to(features.dtype), for_weight, for_bias, None, None, None, None
