"""A timm network as a source of feature maps."""

import logging
from collections.abc import Sequence

import timm
import torch
from torch import Tensor, nn

from raydet.errors import UserError


def check_name(name: str) -> str:
    # timm would fetch or read whatever follows a prefix such as `hf-hub:`.
    if ":" in name or not timm.is_model(name):
        raise ValueError(f"timm has no model called {name!r}; `timm.list_models()` gives the names")
    return name


def _create(name: str, strides: Sequence[int], pretrained: bool = False) -> nn.Module:
    try:
        with torch.device("meta"):
            offered = timm.create_model(check_name(name), features_only=True).feature_info.info
        deepest = {level["reduction"]: index for index, level in enumerate(offered)}
        indices = [deepest[stride] for stride in strides]
    except (KeyError, RuntimeError, ValueError) as error:
        raise UserError(
            f"The backbone {name!r} gives no feature maps at strides {strides} ({error}). Choose another."
        ) from error
    return timm.create_model(name, pretrained=pretrained, features_only=True, out_indices=indices)


class Backbone(nn.Module):
    """(B, 3, H, W) RGB in [0, 1] to one feature map for each of `strides`."""

    mean: Tensor
    std: Tensor

    def __init__(self, name: str, strides: Sequence[int]) -> None:
        super().__init__()
        self.name, self.strides = name, strides
        self.body = _create(name, strides)
        for key in ("mean", "std"):
            self.register_buffer(key, torch.tensor(self.body.pretrained_cfg[key]).view(3, 1, 1))  # type: ignore[index]

    @staticmethod
    def channels(name: str, strides: Sequence[int]) -> list[int]:
        with torch.device("meta"):
            return _create(name, strides).feature_info.channels()  # type: ignore[union-attr,operator]

    def load_pretrained(self) -> None:
        logging.getLogger("timm").setLevel(logging.ERROR)  # it warns of the classifier that is left out
        try:
            self.body = _create(self.name, self.strides, pretrained=True)
        except (OSError, RuntimeError) as error:
            raise UserError(f"cannot fetch pretrained weights for {self.name} ({error})") from error

    def forward(self, images: Tensor) -> list[Tensor]:
        return self.body((images - self.mean) / self.std)
