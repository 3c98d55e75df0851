"""A timm network, or LSKNet, as a source of feature maps."""

import logging
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, Self

import huggingface_hub as hub
import timm
import torch
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn

from raydet.detectors.checkpoint import State, load_all, read_checkpoint, tensors_in
from raydet.detectors.download import download, within
from raydet.detectors.protocol import FetchError
from raydet.errors import UserError
from raydet.nn import lsknet

WRAPPERS = ("module.", "backbone.")


def check_name(name: str) -> str:
    # timm would fetch or read whatever follows a prefix such as `hf-hub:`.
    if name not in lsknet.VARIANTS and (":" in name or not timm.is_model(name)):
        raise ValueError(
            f"no backbone is called {name!r}; choose lsknet_t, lsknet_s or one of `timm.list_models()`"
        )
    return name


def fetch_published(name: str, patience: float) -> bool:
    """Put the backbone's published weights in the local cache, or raise FetchError. False if it has none.

    The server has `patience` seconds to start answering.
    """
    if not _has_weights(name):
        return False
    source = timm.get_pretrained_cfg(name)
    if not source.hf_hub_id:
        download(source.url, Path(torch.hub.get_dir(), "checkpoints", Path(source.url).name), patience)
    elif _cached_file(name) is None:
        file = _hub_files(source)[0]
        try:
            # Asked once, since the download itself would retry for half a minute.
            within(patience, lambda: hub.get_hf_file_metadata(hub.hf_hub_url(source.hf_hub_id, file)))
            hub.hf_hub_download(source.hf_hub_id, file)
        except Exception as error:  # those of the hub's HTTP client are no OSErrors
            raise FetchError(f"cannot fetch pretrained weights for {name} ({error})") from error
    return True


def _has_weights(name: str) -> bool:
    return name not in lsknet.VARIANTS and bool(timm.get_pretrained_cfg(name).has_weights)


def _hub_files(source: Any) -> list[str]:
    return [source.hf_hub_filename] if source.hf_hub_filename else ["model.safetensors", "pytorch_model.bin"]


def _cached_file(name: str) -> str | None:
    source = timm.get_pretrained_cfg(name)
    for file in _hub_files(source) if source.hf_hub_id else ():
        if isinstance(path := hub.try_to_load_from_cache(source.hf_hub_id, file), str):
            return path
    return None


class _LSKNetFeatures(lsknet.LSKNet):
    """LSKNet, with as much of timm's interface as `Backbone` uses."""

    def __init__(self, name: str, strides: Sequence[int]) -> None:
        widths, depths = lsknet.VARIANTS[name]
        super().__init__(widths, depths)
        self.stages = [lsknet.STRIDES.index(stride) for stride in strides]
        self.pretrained_cfg = {"mean": IMAGENET_DEFAULT_MEAN, "std": IMAGENET_DEFAULT_STD}
        levels: Any = [
            {"num_chs": width, "reduction": stride, "module": f"norm{stage + 1}"}
            for stage, (width, stride) in enumerate(zip(widths, lsknet.STRIDES, strict=True))
        ]
        self.feature_info = timm.models.FeatureInfo(levels, tuple(self.stages))

    def forward(self, features: Tensor) -> list[Tensor]:
        maps = super().forward(features)
        return [maps[stage] for stage in self.stages]


def _create(name: str, strides: Sequence[int], **options: Any) -> Any:
    if name in lsknet.VARIANTS:
        return _LSKNetFeatures(name, strides)
    if name.startswith("swin"):
        options["strict_img_size"] = False
    try:
        with torch.device("meta"):
            offered = timm.create_model(check_name(name), features_only=True).feature_info.info
        deepest = {level["reduction"]: index for index, level in enumerate(offered)}
        indices = [deepest[stride] for stride in strides]
    except (KeyError, RuntimeError, ValueError) as error:
        raise UserError(
            f"The backbone {name!r} gives no feature maps at strides {strides} ({error}). Choose another."
        ) from error
    return timm.create_model(name, features_only=True, out_indices=indices, **options)


@cache  # the planner asks for each of many plans
def _channels(name: str, strides: tuple[int, ...]) -> list[int]:
    with torch.device("meta"):
        return _create(name, list(strides)).feature_info.channels()


class Backbone(nn.Module):
    """(B, 3, H, W) RGB in [0, 1] to one feature map for each of `strides`.

    `freeze` fixes the layers down to stride 4, and the statistics of every batch norm.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, name: str, strides: Sequence[int], freeze: bool = False) -> None:
        super().__init__()
        self.name, self.strides, self.freeze = name, strides, freeze
        self.body = _create(name, strides)
        for key in ("mean", "std"):
            self.register_buffer(key, torch.tensor(self.body.pretrained_cfg[key]).view(3, 1, 1))
        if freeze:
            self._freeze_first_stage()
        self.train()

    @staticmethod
    def channels(name: str, strides: Sequence[int]) -> list[int]:
        return list(_channels(name, tuple(strides)))

    def _freeze_first_stage(self) -> None:
        stage = [level["module"] for level in self.body.feature_info.info if level["reduction"] <= 4][-1]
        modules = list(self.body.named_modules())
        # timm flattens `stages.0` to `stages_0`.
        inside = [
            f"{name}.".replace("_", ".").startswith(f"{stage}.".replace("_", ".")) for name, _ in modules
        ]
        for _, module in modules[: len(modules) - inside[::-1].index(True)]:
            for parameter in module.parameters(recurse=False):
                parameter.requires_grad_(False)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for module in self.modules() if self.freeze else ():
            if isinstance(module, nn.BatchNorm2d):
                module.eval()
        return self

    def load_published(self) -> bool:
        """Take the weights that timm offers, if it offers any. They are downloaded once."""
        if not _has_weights(self.name):
            return False
        # Left alone, timm asks the hub for a newer file, and waits for it where there is no network.
        file = _cached_file(self.name)
        overlay = {"file": file, "custom_load": False} if file else None
        try:
            self.body.load_state_dict(self._weights(pretrained_cfg_overlay=overlay))
        except (OSError, RuntimeError) as error:
            raise FetchError(f"cannot fetch pretrained weights for {self.name} ({error})") from error
        return True

    def load_file(self, file: Path) -> None:
        """Take the weights of the classifier that this backbone is part of."""
        state, fix = tensors_in(read_checkpoint(file), WRAPPERS), f"Give weights of {self.name}."
        if self.name in lsknet.VARIANTS:
            load_all(self.body, state, file, fix, extras=True)
            return
        try:
            # timm leaves whatever a file lacks at random, without a word. Then two loads differ.
            first, second = (self._weights(pretrained_cfg_overlay={"state_dict": dict(state)}) for _ in "12")
            torch.testing.assert_close(first, second)
            self.body.load_state_dict(first)
        except (AssertionError, KeyError, RuntimeError) as error:
            raise UserError(f"{file}: does not fit the backbone. {fix}") from error

    def _weights(self, **options: Any) -> State:
        logging.getLogger("timm").setLevel(logging.ERROR)  # it warns of the classifier that is left out
        return _create(self.name, self.strides, pretrained=True, **options).state_dict()

    def forward(self, images: Tensor) -> list[Tensor]:
        maps = self.body((images - self.mean) / self.std)
        if getattr(self.body, "output_fmt", None) == "NHWC":
            return [level.permute(0, 3, 1, 2) for level in maps]
        return maps
