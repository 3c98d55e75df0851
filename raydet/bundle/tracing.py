"""A network as an ONNX graph, from an image's bytes to its best boxes."""

import io
import warnings
from copy import deepcopy
from functools import partial

import torch
from timm.layers import LayerNorm2d
from torch import Tensor, nn

from raydet.detectors.protocol import Candidates, Detector
from raydet.inference.graph import INPUT, OUTPUTS

TRACED_AT = (1, 384, 448, 3)  # mmcv pads maps under 3 pixels, and tracing would keep that for every size


class _Whole(nn.Module):
    def __init__(self, detector: Detector) -> None:
        super().__init__()
        self.detector = detector

    def forward(self, image: Tensor) -> Candidates:
        boxes, labels, scores = self.detector.traced(image.permute(0, 3, 1, 2).float() / 255)
        return boxes.reshape(-1, 5), labels, scores


@torch.no_grad()
def trace(detector: Detector) -> bytes:
    file, whole = io.BytesIO(), _Whole(deepcopy(detector)).eval()
    for norm in whole.modules():
        if isinstance(norm, LayerNorm2d):
            norm.forward = partial(_across_channels, norm)
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            whole,
            (torch.zeros(TRACED_AT, dtype=torch.uint8),),
            file,  # type: ignore[arg-type]
            dynamo=False,  # tracing accepts the libraries' code as it is
            input_names=[INPUT],
            output_names=list(OUTPUTS),
            dynamic_axes={INPUT: {1: "height", 2: "width"}} | {name: {0: "candidates"} for name in OUTPUTS},
            opset_version=20,
        )
    return file.getvalue()


def _across_channels(norm: LayerNorm2d, maps: Tensor) -> Tensor:
    """Without timm's two transposes, which would cost a ConvNeXt a fifth of its time."""
    centred = maps - maps.mean(dim=1, keepdim=True)
    scaled = centred * torch.rsqrt((centred * centred).mean(dim=1, keepdim=True) + norm.eps)
    return scaled * norm.weight.view(1, -1, 1, 1) + norm.bias.view(1, -1, 1, 1)
