"""Mixed precision for layers only. Boxes stay fp32: in bf16, coordinates near 600 are 4 pixels apart."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from raydet.detectors.protocol import Detector


def half_type(device: torch.device) -> torch.dtype | None:
    """The 16-bit type that the device computes in natively, if any."""
    if device.type == "cuda":
        with torch.cuda.device(device):
            return (
                torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
            )
    return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else None


def use_half(detector: Detector, device: torch.device, dtype: torch.dtype) -> None:
    """Make the detector's dense parts compute in `dtype`, and hand on their results in fp32."""

    def halved(forward: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            with torch.autocast(device.type, dtype):
                return tree_map_only(Tensor, Tensor.float, forward(*args, **kwargs))

        return call

    def exact(method: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any) -> Any:
            with torch.autocast(device.type, enabled=False):
                return method(*tree_map_only(Tensor, Tensor.float, args))

        return call

    for part, name in detector.exact_methods():
        setattr(part, name, exact(getattr(part, name)))
    for part in detector.dense_parts():
        part.forward = halved(part.forward)
