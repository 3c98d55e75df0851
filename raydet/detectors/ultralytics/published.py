"""Ultralytics' .pt files, which hold a whole pickled network."""

from pathlib import Path
from typing import Any

import torch

from raydet.detectors.checkpoint import Inert, State
from raydet.detectors.protocol import FetchError
from raydet.detectors.ultralytics.library import FOLDER
from raydet.errors import UserError

RELEASE = "https://github.com/ultralytics/assets/releases/download/v8.4.0"


def fetch(name: str) -> Path:
    file = FOLDER / f"{name}.pt"
    if not file.exists():
        try:
            FOLDER.mkdir(parents=True, exist_ok=True)
            torch.hub.download_url_to_file(f"{RELEASE}/{file.name}", str(file))
        except OSError as error:
            raise FetchError(f"cannot fetch {RELEASE}/{file.name} to {FOLDER} ({error})") from error
    return file


def network_in(checkpoint: dict[str, Any], file: Path) -> Inert:
    network = checkpoint.get("ema") or checkpoint.get("model")
    if not isinstance(network, Inert) or "yaml" not in getattr(network, "attributes", {}):
        raise UserError(
            f"{file}: not an Ultralytics checkpoint. If it is MMRotate's, `raydet import` it with --config."
        )
    return network


def state_of(module: Inert, prefix: str = "") -> State:
    """What `state_dict` would give, from the attributes of a pickled module."""
    fields = module.attributes
    tensors = {**fields["_parameters"], **fields["_buffers"]}
    state = {prefix + name: tensor.detach() for name, tensor in tensors.items() if tensor is not None}
    for name, child in fields["_modules"].items():
        if child is not None:
            state |= state_of(child, f"{prefix}{name}.")
    return state
