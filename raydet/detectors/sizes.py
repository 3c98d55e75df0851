"""How large each detector is. Measuring takes seconds, so a table holds the sizes at default settings."""

from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from pydantic import BaseModel, TypeAdapter

from raydet.config import ModelConfig
from raydet.detectors.mmrotate.comparisons import NEEDS_E2CNN, ReDet
from raydet.detectors.models import find_model
from raydet.errors import UserError

SIDE = 640
TABLE_FILE = Path(__file__).with_suffix(".json")  # `make sizes` writes it


@dataclass(frozen=True)
class Size:
    parameters: int  # before any folding of norms into convolutions
    trainable: int
    flops: int  # of one image's convolutions and matrix products; a multiply-add counts two
    oriented: bool


class Line(BaseModel):
    """A detector's sizes over the numbers of classes for which each class adds the same."""

    name: str
    oriented: bool  # the labels
    one: Size  # with one class
    two: Size
    most_classes: int
    digest: str  # of the architecture that was measured

    def at(self, classes: int) -> Size:
        parameters, trainable, flops = (
            getattr(self.one, key) + (classes - 1) * (getattr(self.two, key) - getattr(self.one, key))
            for key in ("parameters", "trainable", "flops")
        )
        return Size(parameters, trainable, flops, self.one.oriented)


@cache
def read_table() -> dict[tuple[str, bool], Line]:
    lines = TypeAdapter(list[Line]).validate_json(TABLE_FILE.read_bytes())
    return {(line.name, line.oriented): line for line in lines}


def size_of(model: ModelConfig, classes: int = 2, oriented: bool = False) -> Size:
    """What `measure` gives, from the table if it is there."""
    found, line = find_model(model), read_table().get((str(model.name), oriented))
    if isinstance(found, ReDet) and not find_spec("e2cnn"):
        raise UserError(NEEDS_E2CNN)
    if line and classes <= line.most_classes and found.model_dump() == type(found)().model_dump():
        return line.at(classes)
    return measure(model, classes, oriented)


def measure(model: ModelConfig, classes: int = 2, oriented: bool = False, side: int = SIDE) -> Size:
    """The size of a detector for `oriented` or upright labels, by running it on a square image."""
    import torch
    from torch.utils.flop_counter import FlopCounterMode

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
