"""Loading and saving a bundle. One that is exported loads without PyTorch."""

import logging
import shutil
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

from raydet.bundle import probe
from raydet.bundle.manifest import Manifest, StoredMember, graph_files, read_manifest, weights_file
from raydet.config import ServeConfig
from raydet.data.seen import Seen, write_seen
from raydet.devices import cpu_threads, may_be_gpu, pick_device
from raydet.ensemble import Fusion
from raydet.errors import UserError, needing_packages
from raydet.files import new_folder, sha256
from raydet.inference.bundle import Bundle
from raydet.inference.member import Member
from raydet.inference.spec import MemberSpec
from raydet.storage import Location, fetch

if TYPE_CHECKING:
    from raydet.detectors.protocol import Detector
    from raydet.inference.graph import Graphs

log = logging.getLogger(__name__)

LIBRARIES = (
    "raydet",
    "numpy",
    "onedl-mmcv",
    "onedl-mmdetection",
    "onedl-mmrotate",
    "opencv-python-headless",
    "timm",
    "torch",
    "torchvision",
    "ultralytics",
)


def load_bundle(
    location: Location, device: str = "auto", half: bool = False, heatmaps: bool = False, streams: int = 1
) -> Bundle:
    """Load an ensemble from a folder or an s3:// URL.

    `device` is "auto", for a GPU if one works, or "cpu", "cuda" or "cuda:N". With `half`, PyTorch computes
    the layers in 16 bits where the device can. `heatmaps` also loads exported members' PyTorch networks.
    An exported bundle can predict in `streams` threads at once, each on a share of the cores.
    """
    folder = fetch(location)
    manifest = read_manifest(folder)
    if any(stored.onnx for stored in manifest.members.values()):
        log.warning(
            "%s: an earlier raydet exported it, so it runs on PyTorch. Export it again for speed.", location
        )
    compiled = all(stored.graphs for stored in manifest.members.values()) and not may_be_gpu(device)
    streams = streams if compiled and not heatmaps else 1  # a PyTorch network serves one thread at a time
    load = partial(load_member, folder, manifest, device=device, half=half, streams=streams)
    with ThreadPoolExecutor(cpu_threads()) as pool:  # graphs compile side by side; PyTorch's libraries cannot
        loaded = (pool.map if compiled else map)(load, manifest.members)
        members = dict(zip(manifest.members, loaded, strict=True))
    for name, member in members.items():
        if heatmaps and manifest.members[name].graphs:
            member.source = load_in_pytorch(folder, manifest, name, device).detector
    return Bundle(members, manifest.fusion, streams)


def load_member(
    folder: Path,
    manifest: Manifest,
    name: str,
    device: str = "auto",
    half: bool = False,
    threads: int | None = None,
    streams: int = 1,
) -> Member[Any]:
    """Load one member and check its answers. A GPU is faster than its graphs, so there PyTorch runs it."""
    stored, on_gpu = manifest.members[name], may_be_gpu(device) and pick_device(device).type == "cuda"
    if stored.int8 or (stored.graphs and not on_gpu):
        return _load_exported(folder, manifest, name, threads, streams)
    member = load_in_pytorch(folder, manifest, name, device)
    from raydet.inference.weights import speed_up  # PyTorch is there

    speed_up(member.detector, half, threads)
    return member


def load_in_pytorch(folder: Path, manifest: Manifest, name: str, device: str) -> "Member[Detector]":
    stored = manifest.members[name]
    needer = "a heat map, or a GPU," if stored.graphs else f"{name} is not exported, so it"
    with needing_packages(f"{folder}: {needer}"):
        from raydet.inference.weights import load_detector

    place = pick_device(device)
    try:
        member = Member(stored.spec, load_detector(stored.spec, weights_file(folder, name)))
    except Exception as error:  # the libraries raise every kind for settings that they do not know
        raise UserError(f"{folder}: cannot build {name}: {error}. {_advice(manifest)}") from error
    if not probe.agrees(member, stored.probe):
        raise UserError(
            f"{folder}: {name} no longer gives the answers that it was saved with. {_advice(manifest)}"
        )
    member.detector.to(place)
    return member


def _load_exported(
    folder: Path, manifest: Manifest, name: str, threads: int | None, streams: int
) -> "Member[Graphs]":
    from raydet.inference.graph import exported_member

    stored = manifest.members[name]
    assert stored.graphs
    contents = [file.read_bytes() for file in graph_files(folder, name, len(stored.graphs.sha256))]
    advice = f"Install openvino=={manifest.libraries.get('openvino')}, or export the bundle again here."
    try:
        member = exported_member(stored.spec, contents, stored.graphs.half, threads, streams)
        tolerance = probe.ROUGH if stored.int8 or stored.graphs.half else probe.EXACT
        same = probe.agrees(member, stored.graphs.probe, tolerance)
    except (RuntimeError, UserError) as error:
        raise UserError(f"{folder}: cannot run {name}: {str(error).strip()}. {advice}") from error
    if not same:
        raise UserError(f"{folder}: cannot run {name}: its graph gives other answers than it did. {advice}")
    return member


def _advice(manifest: Manifest) -> str:
    saved = manifest.libraries
    changed = [
        f"{name}=={saved[name]}" for name in LIBRARIES if name in saved and saved[name] != version(name)
    ]
    return (
        f"Install the versions that saved it: {' '.join(changed)}." if changed else "Copy the bundle again."
    )


def save_bundle(
    folder: Path,
    members: Mapping[str, tuple[MemberSpec, Path]],
    fusion: Fusion,
    fallbacks: Sequence[Fusion] = (),
    serve: ServeConfig = ServeConfig(),  # noqa: B008 (it is frozen)
    seen: Seen | None = None,
) -> None:
    """Write a new bundle from each member's spec and weights file. The fusion may name views of them."""
    from raydet.inference.weights import load_detector

    with new_folder(folder) as draft:
        stored = {}
        for name, (spec, weights) in members.items():
            shutil.copyfile(weights, weights_file(draft, name))
            answer = probe.record(Member(spec, load_detector(spec, weights)))
            stored[name] = StoredMember(spec=spec, sha256=sha256(weights), probe=answer)
        libraries = {name: version(name) for name in LIBRARIES}
        Manifest(
            members=stored, fusion=fusion, fallbacks=list(fallbacks), serve=serve, libraries=libraries
        ).write(draft)
        write_seen(draft, seen)
