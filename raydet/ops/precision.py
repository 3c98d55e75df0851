"""The guard against half precision, in which a coordinate of 600 is only good to 2 pixels."""

import torch
from torch import Tensor


def widen(tensor: Tensor) -> Tensor:
    """`tensor` in float32, unless it is float64."""
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def autocast(features: Tensor, *weights: Tensor | None) -> list[Tensor | None]:
    """The inputs of a custom convolution on the CPU, in the type that autocast would give a plain one."""
    dtype = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else features.dtype
    return [None if one is None else one.to(dtype) for one in (features, *weights)]
