"""Ultralytics' .pt files, which hold a whole pickled network."""

from pathlib import Path
from typing import Any

from raydet.detectors.architecture import Node
from raydet.detectors.checkpoint import Inert, State
from raydet.detectors.download import download
from raydet.detectors.ultralytics.library import FOLDER
from raydet.errors import UserError

RELEASE = "https://github.com/ultralytics/assets/releases/download/v8.4.0"


def published_name(network: Node) -> str:
    """The name of the file that a network on offer starts from. LDENet has none, and takes YOLOv8's."""
    if "published_as" in network:
        return network["published_as"]
    return f"yolov8{network['scale']}{'-obb' if network['head'][-1][2].startswith('OBB') else ''}"


def fetch(name: str, patience: float = 20) -> Path:
    return download(f"{RELEASE}/{name}.pt", FOLDER / f"{name}.pt", patience)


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
