"""CARAFE's reassembly as a table look-up, which never unfolds the map into a copy for each tap."""

import torch
import torch.nn.functional as F
from torch import Tensor

from raydet.ops import portable
from raydet.ops.precision import widen
from raydet.ops.weighted_rows import weighted_rows


def reassemble(features: Tensor, weights: Tensor, kernel: int) -> Tensor:
    """(B, C, sH, sW): weighted sums of the `kernel` squared pixels around each one's source in (B, C, H, W).

    `weights` are (B, G * kernel * kernel, sH, sW): for each of G equal runs of channels, the taps row by row.
    Features are zero outside the map.
    """
    if torch.onnx.is_in_onnx_export():
        return portable.reassemble(features, weights, kernel)
    batch, channels, height, width = features.shape
    size, taps, reach = weights.shape[2:], kernel * kernel, kernel // 2
    groups, scale = weights.shape[1] // taps, size[0] // height
    maps = features.unflatten(1, (groups, -1)).flatten(0, 1).permute(0, 2, 3, 1)
    table = widen(F.pad(maps, (0, 0, reach, reach, reach, reach)))
    places = torch.arange(table.shape[:3].numel(), dtype=torch.int32, device=table.device)
    windows = places.view(table.shape[:3]).unfold(1, kernel, 1).unfold(2, kernel, 1)
    rows = windows[:, :, None, :, None].expand(-1, height, scale, width, scale, kernel, kernel)
    shares = weights.unflatten(1, (groups, taps)).movedim(2, -1).to(table.dtype)
    sums = weighted_rows(table.flatten(0, 2), rows.reshape(-1, taps), shares.reshape(-1, taps))
    result = sums.view(batch, groups, *size, -1).movedim(1, 3).reshape(batch, *size, channels)
    return result.permute(0, 3, 1, 2).to(features.dtype)
