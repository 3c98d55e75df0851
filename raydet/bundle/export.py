"""A copy of a bundle whose members are also ONNX graphs."""

import hashlib
import logging
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import numpy as np

from raydet.bundle import probe
from raydet.bundle.manifest import Manifest, ProbeBox, StoredGraphs, graph_files, weights_file
from raydet.bundle.tracing import trace
from raydet.data.seen import SEEN_FILE
from raydet.detectors.committee import Committee
from raydet.detectors.protocol import Detector
from raydet.errors import UserError
from raydet.inference.graph import Graphs, exported_member, has_bf16
from raydet.inference.member import Member
from raydet.inference.spec import MemberSpec

log = logging.getLogger(__name__)

COMPARED = 32  # of each image's best boxes


@dataclass(frozen=True)
class Exported:
    """A member's graphs, one for each of its networks, at one precision."""

    spec: MemberSpec
    contents: Sequence[bytes]
    probe: list[ProbeBox]
    half: bool = False
    int8: bool = False

    @property
    def precision(self) -> str:
        return "int8" if self.int8 else "bf16" if self.half else "f32"

    def load(self) -> Member[Graphs]:
        return exported_member(self.spec, self.contents, self.half)


def exported(member: Member[Detector], fp32: bool = False) -> Exported:
    """Graphs that give the member's boxes: in bf16 if this CPU has it and they still do, unless `fp32`.

    They are checked at other sizes than the traced one, as tracing can turn a size into a constant.
    """
    networks = member.detector.copies if isinstance(member.detector, Committee) else [member.detector]
    contents, small = list(map(trace, networks)), probe.probe_image()
    images = small, np.tile(small, (3, 1, 1)), np.tile(small[:, ::-1], (2, 3, 1))
    answers = [(image, probe.record(member, image, COMPARED)) for image in images]

    def agrees(half: bool) -> bool:
        graphs, tolerance = exported_member(member.spec, contents, half), probe.HALF if half else probe.EXACT
        stored = answers[0][1][: probe.KEPT], tolerance
        return probe.agrees(graphs, *stored) and all(
            probe.agrees(graphs, rows, tolerance, image) for image, rows in answers
        )

    if not agrees(half=False):
        raise UserError("its ONNX graph gives other boxes than the network")
    half = not fp32 and has_bf16() and agrees(half=True)
    return Exported(member.spec, contents, answers[0][1][: probe.KEPT], half)


def write_exported(source: Path, manifest: Manifest, graphs: Mapping[str, Exported], folder: Path) -> None:
    """Fill `folder` with the bundle at `source`, under `manifest`, with graphs for some of its members."""
    members = {}
    for name, stored in manifest.members.items():
        shutil.copyfile(weights_file(source, name), weights_file(folder, name))
        own = _write_graphs(graphs[name], folder, name) if name in graphs else None
        members[name] = stored.model_copy(update={"onnx": None, "graphs": own})
    libraries = manifest.libraries | {"openvino": version("openvino")}
    manifest.model_copy(update={"members": members, "libraries": libraries}).write(folder)
    if (source / SEEN_FILE).exists():
        shutil.copyfile(source / SEEN_FILE, folder / SEEN_FILE)


def _write_graphs(one: Exported, folder: Path, name: str) -> StoredGraphs:
    for file, content in zip(graph_files(folder, name, len(one.contents)), one.contents, strict=True):
        file.write_bytes(content)
    checksums = [hashlib.sha256(content).hexdigest() for content in one.contents]
    return StoredGraphs(sha256=checksums, half=one.half, int8=one.int8, probe=one.probe)
