"""A model from another program's checkpoint, with what that program knew about running it."""

from dataclasses import dataclass
from pathlib import Path

import torch

from raydet.data.pixels.resize import Resize
from raydet.detectors.architecture import Architecture
from raydet.detectors.checkpoint import State
from raydet.detectors.protocol import Detector
from raydet.errors import UserError

ENLARGE = 64  # a zoom at which `max_side` alone decides: both libraries also enlarge small images
GREY = (0.299, 0.587, 0.114)  # of red, green and blue, as OpenCV makes grey for both libraries


@dataclass(frozen=True)
class Imported:
    architecture: Architecture
    detector: Detector
    class_count: int
    classes: list[str]  # empty if the files do not name them
    resize: Resize
    nms_iou: float


def for_rgb(state: State, channels: int, file: Path) -> State:
    """The weights for an RGB input. A one-channel network's first layer then makes the grey itself."""
    if channels == 3:
        return state
    if channels != 1:
        raise UserError(
            f"{file}: its network takes {channels} channels, and raydet reads grey or RGB images. "
            "Train it on one channel or three."
        )
    first = next(key for key, value in state.items() if value.ndim == 4)
    return state | {first: state[first].float() * torch.tensor(GREY).view(3, 1, 1)}
