"""Builds ReDet's e2cnn layers so that they behave as ordinary modules, whose state is their weights."""

from collections import Counter
from collections.abc import Callable
from copy import deepcopy
from typing import Any, Self

import torch
from torch import Tensor, nn

from raydet.detectors.mmrotate.comparisons import NEEDS_E2CNN
from raydet.errors import UserError

try:
    from e2cnn.nn import R2Conv, init
except ImportError:
    raise UserError(NEEDS_E2CNN) from None


class _Uncached(R2Conv):
    """Stays in training mode. In the other it keeps a copy of its filter, which new weights never reach."""

    def train(self, mode: bool = True) -> Self:
        return super().train(True)


def build_equivariant(build: Callable[[], nn.Module]) -> nn.Module:
    """Call `build`, and make ordinary modules of the e2cnn layers in its network."""
    # e2cnn's own rule takes minutes. It can be turned off, but MMRotate's layers do not pass that option on.
    own_rule, init._generalized_he_init_variances = init._generalized_he_init_variances, deviations
    try:
        network = build()
    finally:
        init._generalized_he_init_variances = own_rule
    for module in network.modules():
        if isinstance(module, R2Conv):
            module.__class__ = _Uncached
            module.train()
            expansion = module.basisexpansion  # it names each of its weights, but only counts the names
            expansion._ids_to_basis = expansion._basis_to_ids = range(expansion.dimension())
    network = deepcopy(network)  # e2cnn shares its bases among all networks, whatever their devices
    for module in network.modules():
        for name, buffer in list(module.named_buffers(recurse=False)):
            if name in ("sampled_basis", "bias_expansion"):  # constants, and shared among layers
                module.register_buffer(name, buffer, persistent=False)
    return network


def deviations(expansion: Any) -> Tensor:
    """Each weight's deviation under He's rule. e2cnn visits every weight for it, which takes minutes.

    In ReDet all of a layer's pairs of fields share one basis, so one pair gives them all.
    """
    (block,) = expansion.children()
    links = [(element["in_irrep"], element["out_irrep_idx"]) for element in block.get_basis_info()]
    elements, sources = Counter(links), Counter(target for _, target in set(links))
    fan_in = torch.tensor([sources[link[1]] * elements[link] * len(expansion._in_type) for link in links])
    return fan_in.rsqrt().repeat(expansion.dimension() // len(links))
