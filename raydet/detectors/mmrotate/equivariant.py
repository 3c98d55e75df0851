"""Makes ReDet's e2cnn layers behave as ordinary modules, whose state is their weights."""

from copy import deepcopy
from typing import Self

from torch import nn

from raydet.errors import UserError

try:
    from e2cnn.nn import R2Conv
except ImportError:
    raise UserError("ReDet needs the e2cnn library. Install it: pip install 'raydet[redet]'") from None


class _Uncached(R2Conv):
    """Stays in training mode. In the other it keeps a copy of its filter, which new weights never reach."""

    def train(self, mode: bool = True) -> Self:
        return super().train(True)


def settle(network: nn.Module) -> nn.Module:
    network = deepcopy(network)  # e2cnn shares its bases among all networks, whatever their devices
    for module in network.modules():
        if isinstance(module, R2Conv):
            module.__class__ = _Uncached
            module.train()
        for name, buffer in list(module.named_buffers(recurse=False)):
            if name in ("sampled_basis", "bias_expansion"):  # constants, and shared among layers
                module.register_buffer(name, buffer, persistent=False)
    return network
