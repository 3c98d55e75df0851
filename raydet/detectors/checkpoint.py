"""Other programs' checkpoints, read as data. No class or function that a file names is ever called."""

import pickletools
from _compat_pickle import IMPORT_MAPPING, NAME_MAPPING
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, serialization

from raydet.errors import UserError

State = dict[str, Tensor]


class Inert:
    """Stands in for any object in a pickle, and keeps only its attributes."""

    def __init__(self, *_: object) -> None:
        self.attributes: Any = {}

    def __setstate__(self, attributes: Any) -> None:
        self.attributes = attributes


def read_checkpoint(file: Path) -> dict[str, Any]:
    """A safetensors or `torch.save` file, as tensors, plain containers and `Inert` objects."""
    if not file.is_file():
        raise UserError(f"{file}: no such file. Check the path.")
    try:
        content = load_file(file) if file.suffix == ".safetensors" else _unpickle(file)
    except Exception as error:  # a damaged pickle can raise anything
        raise UserError(
            f"{file}: damaged, not a checkpoint, or not readable without running code from it. "
            "Give the file that training saved."
        ) from error
    if not isinstance(content, dict):
        raise UserError(f"{file}: holds no named weights. Give the file that training saved.")
    return content


def _unpickle(file: Path) -> Any:
    trusted = serialization.get_safe_globals()
    serialization.clear_safe_globals()  # Ultralytics adds its classes for the whole process
    try:
        stand_ins: Any = [(dict if name.endswith(".ConfigDict") else Inert, name) for name in _named_in(file)]
        with serialization.safe_globals(stand_ins):
            return torch.load(file, map_location="cpu", weights_only=True)
    finally:
        serialization.add_safe_globals(trusted)


def _named_in(file: Path) -> list[str]:
    """The classes and functions that a checkpoint names. For those that it knows, torch takes no stand-in."""
    with file.open("rb") as stream:
        if stream.read(2) == b"PK":
            return serialization.get_unsafe_globals_in_checkpoint(file)
        # The format before zip, which MMRotate publishes in: three pickles of header, then the content's.
        stream.seek(0)
        steps = (step for _ in range(4) for step in pickletools.genops(stream))
        named = {str(argument) for code, argument, _ in steps if code.name == "GLOBAL"}
    return [
        ".".join(
            NAME_MAPPING.get((module, name), (IMPORT_MAPPING.get(module, module), name))
        )  # from Python 2's
        for module, name in map(str.split, named)
    ]


def tensors_in(checkpoint: dict[str, Any], prefixes: tuple[str, ...] = ("module.",)) -> State:
    """The weights of a checkpoint or a bare state dict, without the `prefixes` that wrappers add."""
    nested = (checkpoint[key] for key in ("state_dict", "model") if isinstance(checkpoint.get(key), dict))
    state = {key: value for key, value in next(nested, checkpoint).items() if isinstance(value, Tensor)}
    for prefix in prefixes:
        state = {str(key).removeprefix(prefix): value for key, value in state.items()}
    return state


def load_all(module: torch.nn.Module, state: State, file: Path, fix: str, extras: bool = False) -> None:
    """Fill every weight of `module` from `state`, which may hold more only if `extras` allows."""
    wanted = {key: value for key, value in module.state_dict().items() if "num_batches_tracked" not in key}
    faults = [f"lacks {key}" for key in wanted if key not in state]
    faults += [
        f"has {key} as {list(state[key].shape)}, not {list(value.shape)}"
        for key, value in wanted.items()
        if state.get(key, value).shape != value.shape
    ]
    if not extras:
        faults += [f"has an extra {key}" for key in sorted(state.keys() - module.state_dict().keys())]
    if faults:
        raise UserError(f"{file}: does not fit the network: it {faults[0]} ({len(faults)} in all). {fix}")
    module.load_state_dict(state, strict=False)
