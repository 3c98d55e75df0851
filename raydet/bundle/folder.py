"""Loading and saving a bundle."""

import shutil
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path

import torch

from raydet.bundle import probe
from raydet.bundle.manifest import Manifest, StoredMember, format_version, read_manifest, weights_file
from raydet.config import ServeConfig
from raydet.data.seen import SEEN, SEEN_FILE, Seen
from raydet.ensemble import Fusion
from raydet.errors import UserError
from raydet.files import new_folder, sha256, write_text
from raydet.inference.bundle import Bundle
from raydet.inference.member import Member
from raydet.inference.spec import MemberSpec
from raydet.inference.weights import default_device, load_detector
from raydet.storage import Location, fetch

CPU = torch.device("cpu")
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


def load_bundle(location: Location) -> Bundle:
    """Load an ensemble from a folder or an s3:// URL, on the GPU if there is one."""
    folder = fetch(location)
    manifest = read_manifest(folder)
    return Bundle({name: load_member(folder, manifest, name) for name in manifest.members}, manifest.fusion)


def load_member(folder: Path, manifest: Manifest, name: str, device: torch.device | None = None) -> Member:
    """Load one member and check its answers. By default it goes on the GPU, if there is one."""
    device = device or default_device()
    stored = manifest.members[name]
    try:
        member = Member(stored.spec, load_detector(stored.spec, weights_file(folder, name), CPU))
    except Exception as error:  # the libraries raise every kind for settings that they do not know
        raise UserError(f"{folder}: cannot build {name}: {error}. {_advice(manifest)}") from error
    if not probe.agrees(member, stored.probe):
        raise UserError(
            f"{folder}: {name} no longer gives the answers that it was saved with. {_advice(manifest)}"
        )
    member.detector.to(device)
    if stored.onnx and device == CPU:  # a GPU is faster still
        from raydet.inference import runtime

        _, *graphs = manifest.files(folder, name)
        try:
            contents = [file.read_bytes() for file in graphs]
            runtime.attach(
                member, runtime.checked_graphs(member, contents, stored.onnx.half, [probe.probe_image()])
            )
        except Exception as error:
            raise UserError(f"{folder}: cannot run {name}: {error}. Export the bundle again here.") from error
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
    with new_folder(folder) as draft:
        stored = {}
        for name, (spec, weights) in members.items():
            shutil.copyfile(weights, weights_file(draft, name))
            answer = probe.record(Member(spec, load_detector(spec, weights, CPU)))
            stored[name] = StoredMember(spec=spec, sha256=sha256(weights), probe=answer)
        manifest = Manifest(
            format_version=format_version(stored, fusion),
            members=stored,
            fusion=fusion,
            fallbacks=list(fallbacks),
            serve=serve,
            libraries={name: version(name) for name in LIBRARIES},
        )
        write_text(draft / "manifest.json", manifest.model_dump_json(indent=1))
        if seen:
            (draft / SEEN_FILE).write_bytes(SEEN.dump_json(seen))
