"""The moving average of a detector's weights, which is what is validated and kept."""

from copy import deepcopy

import torch
from torch import Tensor, nn

from raydet.detectors.protocol import Detector


class Average:
    def __init__(self, source: Detector) -> None:
        self._detector = deepcopy(source).eval().requires_grad_(False)
        # Listed once: walking the modules in every step costs a GPU a tenth of its time.
        self._own, self._source = _tensors(self._detector), _tensors(source)
        self._behind = False

    @property
    def detector(self) -> Detector:
        if self._behind:
            self._move(1)
        return self._detector

    def update(self, decay: float) -> None:
        """Without any `decay` it is a mere copy, which can wait until it is asked for."""
        if decay:
            self._move(1 - decay)
        else:
            self._behind = True

    @torch.no_grad()
    def _move(self, share: float) -> None:
        (means, mean_counts), (nows, counts) = self._own, self._source
        torch._foreach_lerp_(means, nows, share)  # a few kernels, in place of one for each tensor
        if counts:
            torch._foreach_copy_(mean_counts, counts)
        self._behind = False


def _tensors(module: nn.Module) -> tuple[list[Tensor], list[Tensor]]:
    """The floating-point parameters and buffers, and the others."""
    tensors = [*module.parameters(), *module.buffers()]
    floats = [one for one in tensors if one.is_floating_point()]
    return floats, [one for one in tensors if not one.is_floating_point()]
