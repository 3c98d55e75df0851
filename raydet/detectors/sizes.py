"""How large each detector is, by building it and running it once."""

from dataclasses import dataclass

import torch
from torch.utils.flop_counter import FlopCounterMode

from raydet.config import ModelConfig
from raydet.detectors.models import find_model

SIDE = 640


@dataclass(frozen=True)
class Size:
    parameters: int  # before any folding of norms into convolutions
    trainable: int
    flops: int  # of one image's convolutions and matrix products; a multiply-add counts two
    oriented: bool


def measure(model: ModelConfig, classes: int = 2, oriented: bool = False, side: int = SIDE) -> Size:
    """The size of a detector for `oriented` or upright labels, on a square image."""
    with torch.random.fork_rng([]):
        torch.manual_seed(0)  # the weights decide which proposals survive
        detector = find_model(model).architecture(classes, oriented).build().eval()
        detector.initialise(False)
        image = torch.rand(1, side, side, 3).permute(0, 3, 1, 2)
    parameters = list(detector.parameters())
    trainable = sum(parameter.numel() for parameter in parameters if parameter.requires_grad)
    detector.requires_grad_(False)
    with FlopCounterMode(display=False) as counter:
        detector.predict(image)
    return Size(sum(map(torch.numel, parameters)), trainable, counter.get_total_flops(), detector.oriented)
