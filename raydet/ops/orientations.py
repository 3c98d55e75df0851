"""The orientation half of ReDet's rotation-invariant RoIAlign (Han et al., 2021)."""

import torch
from torch import Tensor


def align_orientations(crops: Tensor, angles: Tensor, orientations: int) -> Tensor:
    """(R, C, H, W) crops with each run of `orientations` channels rolled by its RoI's angle, in radians.

    Between two whole steps, a channel is blended with the next one, as in mmcv: ReDet's weights expect that.
    """
    steps = angles.detach().nan_to_num()[:, None] * orientations / (2 * torch.pi)
    sources = (torch.arange(orientations, device=crops.device) - steps.floor().long()) % orientations
    fields = crops.unflatten(1, (-1, orientations))
    rolled = fields.gather(2, sources[:, None, :, None, None].expand_as(fields))
    return rolled.lerp(rolled.roll(-1, dims=2), (steps % 1).to(crops).view(-1, 1, 1, 1, 1)).flatten(1, 2)
