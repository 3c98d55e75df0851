"""Batch norm and SiLU as one operator, for training on a CPU.

Apart, they go through a map's memory twice as often, and keep two more copies of it for the backward pass.
The kernels see a channels-last map as rows of a few pixels, so that their loops run as SIMD however few the
channels are. NumPy has no bf16, so such a map comes to them as uint16.
"""

import math
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numba import njit
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from raydet.ops.weighted_rows import kernel

MOST_THREADS = 2  # the kernels use one, so with more PyTorch's own are quicker
PIXELS = 8  # in a row, at most
RUN = 64  # rows that are summed in fp32, before their sum joins the total in fp64
SIGMOID_TOP = 4.37031013e-11, 1.15627324e-07, 6.08574865e-05, 8.51377133e-03, 2.48287947e-01
SIGMOID_BOTTOM = 6.1024739e-13, 5.76102137e-09, 6.29106785e-06, 1.70198817e-03, 1.16817657e-01, 9.93151921e-01

f32 = np.float32
inlined = njit(error_model="numpy", fastmath={"contract"}, forceinline=True)


def norm_silu(norm: nn.BatchNorm2d, features: Tensor) -> Tensor:
    """`F.silu(norm(features))`, for a norm with PyTorch's default options."""
    pixels = features.numel() // norm.num_features
    suits = features.is_cpu and features.dtype in (torch.float32, torch.bfloat16) and pixels > 1
    if not (suits and norm.training and torch.get_num_threads() <= MOST_THREADS):
        return F.silu(norm(features))
    features = features.contiguous(memory_format=torch.channels_last)
    mean, variance = _moments(features)
    assert norm.momentum is not None
    norm.get_buffer("running_mean").lerp_(torch.from_numpy(f32(mean)), norm.momentum)
    norm.get_buffer("running_var").lerp_(
        torch.from_numpy(f32(variance * pixels / (pixels - 1))), norm.momentum
    )
    norm.get_buffer("num_batches_tracked").add_(1)
    return _NormSilu.apply(features, norm.weight, norm.bias, mean, 1 / np.sqrt(variance + norm.eps))


class _NormSilu(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, features: Tensor, weight: Tensor, bias: Tensor, mean: NDArray, inverse: NDArray
    ) -> Tensor:
        gain, out = weight.detach().numpy() * inverse, torch.empty_like(features)
        ctx.save_for_backward(features)
        ctx.inverse, ctx.gain = inverse, gain
        ctx.terms = _tiled(features, mean, gain, bias.detach().numpy())
        _activate(_rows(features), *ctx.terms, _rows(out))
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        [features], inverse, gain = ctx.saved_tensors, ctx.inverse, ctx.gain
        grad, out = grad.contiguous(memory_format=torch.channels_last), torch.empty_like(features)
        for_bias, centred = _by_channel(
            _through_silu(_rows(features), _rows(grad), *ctx.terms, _rows(out)), features
        )
        share = gain * len(gain) / features.numel()
        terms = _tiled(features, share * inverse**2 * centred, share * for_bias)
        _through_norm(_rows(features), *ctx.terms[:2], *terms, _rows(out))
        return out, torch.from_numpy(f32(centred * inverse)), torch.from_numpy(f32(for_bias)), None, None


def _moments(features: Tensor) -> tuple[NDArray, NDArray]:
    """Each channel's mean and variance. Summed around a rough mean, a large offset costs no precision."""
    sample = features.detach().permute(0, 2, 3, 1).flatten(0, 2)
    rough = sample[:: len(sample) // 16 + 1].float().mean(dim=0).numpy()
    offset, square = _by_channel(_sums(_rows(features), *_tiled(features, rough)), features) / len(sample)
    return rough + offset, np.maximum(square - offset**2, 0)


def _width(features: Tensor) -> int:
    return features.shape[1] * math.gcd(features.numel() // features.shape[1], PIXELS)


def _rows(features: Tensor) -> NDArray:
    rows = features.detach().permute(0, 2, 3, 1).view(-1, _width(features))
    return (rows.view(torch.uint16) if rows.dtype == torch.bfloat16 else rows).numpy()


def _tiled(features: Tensor, *per_channel: NDArray) -> NDArray:
    return np.tile(np.array(per_channel, dtype=f32), _width(features) // features.shape[1])


def _by_channel(sums: NDArray, features: Tensor) -> NDArray:
    return sums.reshape(2, -1, features.shape[1]).sum(axis=1)


@kernel
def _sums(x: NDArray, centre: NDArray) -> NDArray:
    totals = np.zeros((2, x.shape[1]))
    for start in range(0, len(x), RUN):
        sums, squares = np.zeros_like(centre), np.zeros_like(centre)
        for i in range(start, min(start + RUN, len(x))):
            for c in range(x.shape[1]):
                value = _read(x[i, c]) - centre[c]
                sums[c] += value
                squares[c] += value * value
        _add(totals, sums, squares)
    return totals


@kernel
def _activate(x: NDArray, mean: NDArray, gain: NDArray, bias: NDArray, out: NDArray) -> None:
    for i in range(len(x)):
        for c in range(x.shape[1]):
            z = (_read(x[i, c]) - mean[c]) * gain[c] + bias[c]
            out[i, c] = _like(x[i, c], z * _sigmoid(z))


@kernel
def _through_silu(
    x: NDArray, grad: NDArray, mean: NDArray, gain: NDArray, bias: NDArray, out: NDArray
) -> NDArray:
    """Write the gradient of the norm's output. Returns its sums: plain, and times the centred input."""
    totals = np.zeros((2, x.shape[1]))
    for start in range(0, len(x), RUN):
        sums, products = np.zeros_like(mean), np.zeros_like(mean)
        for i in range(start, min(start + RUN, len(x))):
            for c in range(x.shape[1]):
                centred = _read(x[i, c]) - mean[c]
                z = centred * gain[c] + bias[c]
                gate = _sigmoid(z)
                slope = _read(grad[i, c]) * gate * (f32(1) + z * (f32(1) - gate))
                out[i, c] = _like(x[i, c], slope)
                sums[c] += slope
                products[c] += slope * centred
        _add(totals, sums, products)
    return totals


@kernel
def _through_norm(
    x: NDArray, mean: NDArray, gain: NDArray, tilt: NDArray, shift: NDArray, out: NDArray
) -> None:
    for i in range(len(x)):
        for c in range(x.shape[1]):
            slope = _read(out[i, c]) * gain[c] - (_read(x[i, c]) - mean[c]) * tilt[c] - shift[c]
            out[i, c] = _like(x[i, c], slope)


@inlined
def _add(totals: NDArray, first: NDArray, second: NDArray) -> None:
    for c in range(len(first)):
        totals[0, c] += first[c]
        totals[1, c] += second[c]


@inlined
def _read(stored: Any) -> Any:
    return stored if isinstance(stored, np.float32) else np.uint32(stored << 16).view(f32)


@inlined
def _like(stored: Any, value: Any) -> Any:
    """`value` in the type of `stored`, rounded to the nearest, and to even."""
    if isinstance(stored, np.float32):
        return value
    bits = f32(value).view(np.uint32)
    return np.uint16(np.uint32(bits + 0x7FFF + (bits >> 16 & 1)) >> 16)


@inlined
def _sigmoid(z: Any) -> Any:
    """Eigen's rational approximation, good to 1e-7. With exp, the loops would not run as SIMD."""
    z = min(max(z, f32(-18)), f32(18))
    square, top, bottom = z * z, f32(SIGMOID_TOP[0]), f32(SIGMOID_BOTTOM[0])
    for factor in SIGMOID_TOP[1:]:
        top = top * square + f32(factor)
    for factor in SIGMOID_BOTTOM[1:]:
        bottom = bottom * square + f32(factor)
    return f32(0.5) + z * top / bottom
