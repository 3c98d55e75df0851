"""A member's graphs in int8, by ONNX Runtime's static quantisation."""

import os
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import onnx

from raydet.bundle.export import Exported
from raydet.data.pixels.images import Pixels
from raydet.data.pixels.resize import stack
from raydet.inference.graph import INPUT

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read as it loads

from onnxruntime import quantization

LAYERS = ["Conv", "Gemm", "MatMul"]
LEAST_OUTPUTS = 16  # a narrower layer gains nothing, and is likely to give the boxes or their scores


def quantized(member: Exported, images: Sequence[Pixels]) -> Exported:
    """With each layer's range measured on `images`, which are as the network sees them."""
    return replace(member, contents=[_quantized(one, images) for one in member.contents], int8=True).probed()


class _Images(quantization.CalibrationDataReader):
    def __init__(self, images: Sequence[Pixels]) -> None:
        self.inputs = ({INPUT: stack([image])} for image in images)

    def get_next(self) -> dict[str, Pixels] | None:
        return next(self.inputs, None)


def _quantized(content: bytes, images: Sequence[Pixels]) -> bytes:
    """Only the layers' weights and inputs are rounded. Norms, sums and box arithmetic would lose too much."""
    with tempfile.TemporaryDirectory() as scratch:
        folded, result = Path(scratch, "folded.onnx"), Path(scratch, "int8.onnx")
        # This works out the weights that are made from others, as S2A-Net's are.
        quantization.quant_pre_process(onnx.load_from_string(content), folded, skip_symbolic_shape=True)
        quantization.quantize_static(
            folded,
            result,
            _Images(images),
            op_types_to_quantize=LAYERS,
            nodes_to_quantize=_wide_layers(onnx.load(folded).graph),
            per_channel=True,
            reduce_range=True,  # 7-bit weights, or sums would overflow on a CPU without VNNI
            activation_type=quantization.QuantType.QUInt8,
            extra_options={
                "OpTypesToExcludeOutputQuantization": LAYERS,
                "QuantizeBias": False,
                "CalibMovingAverage": True,
            },
        )
        return result.read_bytes()


def _wide_layers(graph: onnx.GraphProto) -> list[str]:
    """Not a depthwise convolution, nor one whose weights depend on the image."""
    shapes = {weight.name: weight.dims for weight in graph.initializer}
    layers = ((node.name, shapes.get(node.input[1], ())) for node in graph.node if node.op_type in LAYERS)
    return [name for name, shape in layers if len(shape) > 1 and shape[0] >= LEAST_OUTPUTS and shape[1] > 1]
