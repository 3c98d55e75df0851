"""Small tables from the host, without waiting for the device."""

from typing import Any

import torch
from torch import Tensor


def upload(values: Any, like: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """`like.new_tensor(values)`, which on a GPU would first wait for all the work that is queued."""
    return torch.tensor(values, dtype=dtype or like.dtype).to(like.device, non_blocking=True)
