"""A copy of a bundle whose members are also ONNX graphs."""

import hashlib
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Self

import numpy as np

from raydet.bundle import probe
from raydet.bundle.manifest import Manifest, ProbeBox, StoredGraphs, graph_files, weights_file
from raydet.bundle.tracing import trace
from raydet.data.seen import Seen, write_seen
from raydet.detectors.committee import Committee
from raydet.detectors.protocol import Detector
from raydet.errors import UserError
from raydet.inference.graph import Graphs, exported_member, has_bf16
from raydet.inference.member import Member
from raydet.inference.spec import MemberSpec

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

    def probed(self) -> Self:
        """With its own answer on the probe image."""
        return replace(self, probe=probe.record(self.load()))


def exported(member: Member[Detector], fp32: bool = False) -> Exported:
    """Graphs that give the member's boxes: in bf16 if this CPU has it and they still do, unless `fp32`.

    They are checked at other sizes than the traced one, as tracing can turn a size into a constant.
    """
    networks = member.detector.copies if isinstance(member.detector, Committee) else [member.detector]
    contents, half = list(map(trace, networks)), not fp32 and has_bf16()
    for network, content in zip(networks, contents, strict=True):  # each alone, as a vote may leave no box
        alone = Member(member.spec, network)
        if not _agrees(alone, content, half=False):
            raise UserError("its ONNX graph gives other boxes than the network")
        half = half and _agrees(alone, content, half=True)
    return Exported(member.spec, contents, [], half).probed()


def _agrees(member: Member[Detector], content: bytes, half: bool) -> bool:
    graph, small = exported_member(member.spec, [content], half), probe.probe_image()
    return all(
        probe.agrees(graph, probe.record(member, image, COMPARED), probe.HALF if half else probe.EXACT, image)
        for image in (small, np.tile(small, (3, 1, 1)), np.tile(small[:, ::-1], (2, 3, 1)))
    )


def write_exported(
    source: Path, manifest: Manifest, graphs: Mapping[str, Exported], seen: Seen, folder: Path
) -> None:
    """Fill `folder` with the bundle at `source`, under `manifest`, with graphs for some of its members."""
    members = {}
    for name, stored in manifest.members.items():
        shutil.copyfile(weights_file(source, name), weights_file(folder, name))
        own = _write_graphs(graphs[name], folder, name) if name in graphs else None
        members[name] = stored.model_copy(update={"onnx": None, "graphs": own})
    libraries = manifest.libraries | {"openvino": version("openvino")}
    manifest.model_copy(update={"members": members, "libraries": libraries}).write(folder)
    write_seen(folder, seen)


def _write_graphs(one: Exported, folder: Path, name: str) -> StoredGraphs:
    for file, content in zip(graph_files(folder, name, len(one.contents)), one.contents, strict=True):
        file.write_bytes(content)
    checksums = [hashlib.sha256(content).hexdigest() for content in one.contents]
    return StoredGraphs(sha256=checksums, half=one.half, int8=one.int8, probe=one.probe)
