"""The guard against half precision, in which a coordinate of 600 is only good to 2 pixels."""

import torch
from torch import Tensor


def widen(tensor: Tensor) -> Tensor:
    """`tensor` in float32, unless it is float64."""
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))
