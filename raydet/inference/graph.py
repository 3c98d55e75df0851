"""An exported network: an ONNX graph from pixels to boxes, run by OpenVINO."""

import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from queue import SimpleQueue
from typing import Any

from llvmlite.binding import get_host_cpu_features

from raydet.boxes import Detections
from raydet.data.pixels.images import Pixels
from raydet.detectors.vote import vote
from raydet.devices import cpu_threads
from raydet.errors import UserError
from raydet.inference.member import Member
from raydet.inference.spec import MemberSpec

# Its converter, which raydet has no use for, sends usage statistics when it is imported.
sys.modules.setdefault("openvino.tools.ovc", None)  # type: ignore[arg-type]
# On Intel's AMX it crashes on small maps in int8: https://github.com/openvinotoolkit/openvino/issues/37577.
# It reads this only once, so it is set before any graph is known.
if get_host_cpu_features().get("amx-int8"):
    os.environ.setdefault("ONEDNN_MAX_CPU_ISA", "AVX512_CORE_FP16")

import openvino  # noqa: E402

INPUT, OUTPUTS = "image", ("boxes", "labels", "scores")


def has_bf16() -> bool:
    return "BF16" in openvino.Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")


class Graph:
    """With `half`, its layers compute in bf16 on a CPU that has it. Its box arithmetic never does.

    It runs up to `streams` calls at once, each on a share of the threads.
    """

    def __init__(self, content: bytes, half: bool, threads: int | None = None, streams: int = 1) -> None:
        if b"location" in content:  # the key under which a tensor names its file
            raise UserError("its ONNX graph would read other files")
        core = openvino.Core()
        model = core.read_model(content)
        # In bf16, coordinates near 600 are 4 pixels apart. OpenVINO keeps to fp32 from the last layer to each
        # output, so the places at which features are sampled become outputs too.
        samplers = (op for op in model.get_ops() if op.get_type_name() in ("GridSample", "ROIAlign"))
        model.add_outputs([op.input_value(1) for op in samplers])
        settings = {
            "INFERENCE_PRECISION_HINT": "bf16" if half and has_bf16() else "f32",
            "INFERENCE_NUM_THREADS": threads or cpu_threads(),
            "NUM_STREAMS": streams,
            "ENABLE_CPU_PINNING": False,  # or every replica would take the first cores
        }
        self.compiled = core.compile_model(model, "CPU", settings)
        self.idle = SimpleQueue[Any]()
        for _ in range(streams):
            self.idle.put(self.compiled.create_infer_request())

    def find(self, batch: Pixels) -> list[Detections]:
        request = self.idle.get()
        try:
            outputs = (
                request.infer({INPUT: one[None]}, share_inputs=True, share_outputs=True) for one in batch
            )
            return [Detections.of(*(own[name] for name in OUTPUTS)) for own in outputs]
        finally:
            self.idle.put(request)


@dataclass(frozen=True)
class Graphs:
    """An exported member: one network, or a `Committee`'s."""

    networks: Sequence[Graph]
    iou: float

    def find(self, batch: Pixels) -> list[Detections]:
        found = [network.find(batch) for network in self.networks]
        return found[0] if len(found) == 1 else vote(found, self.iou)


def exported_member(
    spec: MemberSpec, contents: Sequence[bytes], half: bool, threads: int | None = None, streams: int = 1
) -> Member[Graphs]:
    return Member(
        spec, Graphs([Graph(content, half, threads, streams) for content in contents], spec.nms_iou)
    )
