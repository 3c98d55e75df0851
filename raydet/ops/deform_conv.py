"""Deformable convolution (Dai et al., Deformable Convolutional Networks, 2017)."""

import torch
import torch.nn.functional as F
import torchvision
from torch import Tensor

from raydet.ops import portable
from raydet.ops.bilinear import pixel_table, sample_means
from raydet.ops.precision import widen

Pair = tuple[int, int]


def deform_conv2d(
    features: Tensor,
    offsets: Tensor,
    weight: Tensor,
    stride: Pair = (1, 1),
    padding: Pair = (0, 0),
    dilation: Pair = (1, 1),
) -> Tensor:
    """(B, O, H', W') convolution of (B, C, H, W) features with an (O, C / groups, kh, kw) weight.

    `offsets` are (B, G * kh * kw * 2, H', W'): for each of G equal runs of channels and each tap, how many
    pixels down, then right, the tap moves. Features are zero outside the map. Both group counts follow from
    the shapes.
    """
    if torch.onnx.is_in_onnx_export():
        return portable.deform_conv2d(features, offsets, weight, padding)
    convolve = _by_torchvision if features.is_cuda else _by_look_up
    return convolve(features, widen(offsets), weight, stride, padding, dilation)


def _by_torchvision(
    features: Tensor, offsets: Tensor, weight: Tensor, stride: Pair, padding: Pair, dilation: Pair
) -> Tensor:
    wide = widen(features)  # the kernel takes one dtype for positions and values
    return torchvision.ops.deform_conv2d(
        wide, offsets.to(wide.dtype), weight.to(wide.dtype), None, stride, padding, dilation
    ).to(features.dtype)


def _by_look_up(
    features: Tensor, offsets: Tensor, weight: Tensor, stride: Pair, padding: Pair, dilation: Pair
) -> Tensor:
    batch, channels, height, width = features.shape
    kernel, size = weight.shape[2:], offsets.shape[2:]
    expected = tuple(
        (n + 2 * p - d * (k - 1) - 1) // s + 1
        for n, k, s, p, d in zip((height, width), kernel, stride, padding, dilation, strict=True)
    )
    if size != expected:
        raise ValueError(f"offsets cover {tuple(size)} positions, but the convolution has {expected}")
    groups = offsets.shape[1] // (2 * kernel.numel())
    table = pixel_table([features.unflatten(1, (groups, -1)).flatten(0, 1)])
    images = torch.arange(batch * groups, dtype=torch.int32, device=features.device)
    first_row = images.view(batch, 1, 1, 1, 1, groups, 1) * ((height + 2) * (width + 2))

    # Positions are (B, H', W', kh, kw, G, 1), so that samples come out with their channels last and in order.
    dy, dx = offsets.unflatten(1, (groups, *kernel, 2, 1)).permute(4, 0, 6, 7, 2, 3, 1, 5).contiguous()
    rows, columns = (
        (torch.arange(n)[:, None] * s + torch.arange(k) * d - p).to(offsets)
        for n, k, s, p, d in zip(size, kernel, stride, padding, dilation, strict=True)
    )
    y = dy + rows.view(size[0], 1, kernel[0], 1, 1, 1)
    x = dx + columns.view(size[1], 1, kernel[1], 1, 1)
    y, x = torch.where((y > -1) & (y < height), y, -1), torch.where((x > -1) & (x < width), x, -1)
    samples = sample_means(table, first_row, width, x, y).to(features.dtype)

    taps = samples.view(batch, size[0], size[1] * kernel.numel(), channels).permute(0, 3, 1, 2)
    return F.conv2d(
        taps, weight.flatten(2)[:, :, None], stride=(1, kernel.numel()), groups=channels // weight.shape[1]
    )
