"""The bundle: a folder that holds a whole ensemble, and no code."""

import shutil
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import torch

from raydet.boxes import Detections
from raydet.config import ServeConfig
from raydet.data.images import Pixels, read_image
from raydet.data.levels import Levels
from raydet.ensemble import Fusion
from raydet.errors import UserError
from raydet.files import sha256, write_text
from raydet.inference import probe
from raydet.inference.manifest import Manifest, MemberSpec, StoredMember, read_manifest, weights_file
from raydet.inference.member import Member, default_device, load_detector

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


@dataclass(frozen=True)
class Bundle:
    members: dict[str, Member]
    fusion: Fusion

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(self.fusion.classes)

    @property
    def levels(self) -> Levels:
        return next(iter(self.members.values())).spec.levels

    def read(self, source: Path | bytes) -> Pixels:
        """Decode an image as the training images were."""
        return read_image(source, self.levels)

    def predict(self, image: Pixels | Path | str, min_score: float | None = None) -> Detections:
        """Fused boxes for an RGB array or a file, above the operating thresholds or `min_score`."""
        pixels = self.read(Path(image)) if isinstance(image, Path | str) else image
        found = {name: member.predict(pixels) for name, member in self.members.items()}
        return self.fusion.operating(self.fusion.apply(found), min_score)


def load_bundle(folder: Path | str) -> Bundle:
    """Load an ensemble, on the GPU if there is one."""
    folder = Path(folder)
    manifest = read_manifest(folder)
    return Bundle({name: load_member(folder, manifest, name) for name in manifest.members}, manifest.fusion)


def load_member(folder: Path, manifest: Manifest, name: str) -> Member:
    stored = manifest.members[name]
    try:
        member = Member(stored.spec, load_detector(stored.spec, weights_file(folder, name), CPU))
    except Exception as error:  # the libraries raise every kind for settings that they do not know
        raise UserError(f"{folder}: cannot build {name}: {error}. {_advice(manifest)}") from error
    if not probe.agrees(member, stored.probe):
        raise UserError(
            f"{folder}: {name} no longer gives the answers that it was saved with. {_advice(manifest)}"
        )
    member.detector.to(default_device())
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
) -> None:
    """Write a new bundle from each member's spec and weights file. It appears only when it is whole."""
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".") as scratch:
        draft, stored = Path(scratch) / "bundle", {}
        draft.mkdir()
        for name, (spec, weights) in members.items():
            shutil.copyfile(weights, weights_file(draft, name))
            answer = probe.record(Member(spec, load_detector(spec, weights, CPU)))
            stored[name] = StoredMember(spec=spec, sha256=sha256(weights), probe=answer)
        manifest = Manifest(
            members=stored,
            fusion=fusion,
            fallbacks=list(fallbacks),
            serve=serve,
            libraries={name: version(name) for name in LIBRARIES},
        )
        write_text(draft / "manifest.json", manifest.model_dump_json(indent=1))
        draft.rename(folder)
