"""Running parts of a detector as ONNX graphs, on OpenVINO."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import onnx
import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from raydet.data.pixels.images import Pixels
from raydet.errors import UserError
from raydet.inference.member import Member

# Its converter, which raydet has no use for, sends usage statistics when it is imported.
sys.modules.setdefault("openvino.tools.ovc", None)  # type: ignore[arg-type]

import openvino  # noqa: E402

# Of an output's error to its size, both as root mean squares. bf16 keeps 8 bits of each number.
TOLERANCE = {"f32": 0.001, "bf16": 0.05}


def channels_last(maps: Tensor) -> Tensor:
    """As a graph takes and gives maps. Both runtimes keep them so, and need not reorder them."""
    return maps.permute(0, 2, 3, 1) if maps.ndim == 4 else maps


def channels_first(maps: Tensor) -> Tensor:
    return maps.permute(0, 3, 1, 2) if maps.ndim == 4 else maps


class Graph:
    """Stands in for the method `eager`, except where gradients are wanted."""

    def __init__(self, content: bytes, eager: Callable[[Any], Any], example: Any, half: bool) -> None:
        tensors = onnx.external_data_helper._get_all_tensors(onnx.load_from_string(content))
        if any(map(onnx.external_data_helper.uses_external_data, tensors)):
            raise UserError("its ONNX graph would read other files")
        self.core, self.eager = openvino.Core(), eager
        self.model = self.core.read_model(content)
        native = "BF16" in self.core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
        self.precision = "bf16" if half and native else "f32"
        self.layout = tree_flatten(eager(example))[1]
        self.threads = 0
        self.compiled: Any = None

    def __call__(self, argument: Any) -> Any:
        if torch.is_grad_enabled():
            return self.eager(argument)
        rows = [
            self._run(row) for row in zip(*(batch.split(1) for batch in tree_leaves(argument)), strict=True)
        ]
        columns = [torch.cat(column) if len(column) > 1 else column[0] for column in zip(*rows, strict=True)]
        return tree_unflatten(columns, self.layout)

    def _run(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        if self.threads != torch.get_num_threads():
            self.threads = torch.get_num_threads()
            settings = {
                "INFERENCE_PRECISION_HINT": self.precision,
                "INFERENCE_NUM_THREADS": self.threads,
                "ENABLE_CPU_PINNING": False,  # or every replica would take the first cores
            }
            self.compiled = self.core.compile_model(self.model, "CPU", settings)
        request = self.compiled.create_infer_request()  # a new one, so that its outputs need no copy
        outputs = request.infer(
            [channels_last(one).contiguous().numpy() for one in inputs], share_inputs=True, share_outputs=True
        )
        return [channels_first(torch.from_numpy(output)) for output in outputs.to_tuple()]

    def check(self, example: Any) -> None:
        for ours, right in zip(tree_leaves(self(example)), tree_leaves(self.eager(example)), strict=True):
            error = (ours - right).norm() / right.norm().clamp(min=1e-6) if ours.shape == right.shape else 1
            if not error <= TOLERANCE[self.precision]:
                raise UserError(f"in {self.precision} its ONNX graph differs from the network by {error:.1%}")


@torch.no_grad()
def arguments(member: Member, image: Pixels) -> list[Any]:
    """What each of the detector's `graphs` is called with, for an image at its input size."""
    seen = []

    def spy(method: Callable[[Any], Any]) -> Callable[[Any], Any]:
        def call(argument: Any) -> Any:
            seen.append(argument)
            return method(argument)

        return call

    attach(member, [spy(getattr(owner, name)) for owner, name in member.detector.graphs()])
    member.candidates([image])
    detach(member)
    return seen


@torch.no_grad()
def checked_graphs(
    member: Member, contents: Sequence[bytes], half: bool, images: Sequence[Pixels]
) -> list[Graph]:
    """Graphs that give the eager member's outputs for the images."""
    examples = zip(*(arguments(member, image) for image in images), strict=True)
    graphs = []
    for (owner, name), content, calls in zip(member.detector.graphs(), contents, examples, strict=True):
        graphs.append(Graph(content, getattr(owner, name), calls[0], half))
        for argument in calls:
            graphs[-1].check(argument)
    return graphs


def attach(member: Member, graphs: Sequence[Callable[[Any], Any]]) -> None:
    for (owner, name), graph in zip(member.detector.graphs(), graphs, strict=True):
        setattr(owner, name, graph)


def detach(member: Member) -> None:
    for owner, name in member.detector.graphs():
        delattr(owner, name)
