"""A bundle's manifest.json: everything about an ensemble but its weights. Reading it needs no torch."""

import json
from collections.abc import Collection
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, ValidationError, model_validator

from raydet.config import MemberName, Section, ServeConfig
from raydet.data.pixels.images import Pixels, read_image
from raydet.ensemble import Fusion
from raydet.errors import UserError, describe
from raydet.files import sha256, write_text
from raydet.inference.spec import MemberSpec
from raydet.views import View, split_key, views_by_member

FORMAT_VERSION = 3  # the newest


class ProbeBox(Section):
    box: list[float]
    label: int
    score: float


class StoredGraphs(Section):
    sha256: list[str]  # of each of its `graph_files`
    half: bool  # whether its layers may compute in bf16
    int8: bool
    probe: list[ProbeBox]


class StoredMember(Section):
    spec: MemberSpec
    sha256: str  # of NAME.safetensors
    probe: list[ProbeBox]
    onnx: dict[str, Any] | None = None  # an earlier export, of parts of the network. It is not run
    graphs: StoredGraphs | None = Field(default=None, exclude_if=lambda graphs: graphs is None)

    @property
    def int8(self) -> bool:
        """If so, it runs on the CPU even beside a GPU, as the fusion was fitted on its answers."""
        return bool(self.graphs and self.graphs.int8)


class Manifest(Section):
    format_version: Literal[1, 2, 3] = 1
    members: dict[MemberName, StoredMember]
    fusion: Fusion  # holds the classes and the operating thresholds, and names the views
    # For when members are down: fusions of subsets, best first.
    fallbacks: list[Fusion] = Field(default_factory=list)
    serve: ServeConfig = ServeConfig()
    libraries: dict[str, str]

    @model_validator(mode="after")
    def _fusion_fits_members(self) -> Self:
        if views_by_member(self.fusion.members).keys() != self.members.keys():
            raise ValueError("the fusion was fitted for other members")
        for _, view in map(split_key, self.fusion.members):
            View.parse(view)
        if len({member.spec.levels for member in self.members.values()}) != 1:
            raise ValueError("the members scale deep images differently")
        return self

    def files(self, bundle: Path, member: str) -> dict[Path, str]:
        """A member's weights, then its graphs, each with its checksum."""
        stored = self.members[member]
        checksums = stored.graphs.sha256 if stored.graphs else []
        graphs = zip(graph_files(bundle, member, len(checksums)), checksums, strict=True)
        return {weights_file(bundle, member): stored.sha256, **dict(graphs)}

    def write(self, bundle: Path) -> None:
        """In the oldest format that holds it, so that an older raydet refuses only what it cannot run."""
        members = self.members.values()
        has_views = self.fusion.members.keys() != self.members.keys()
        has_folds = any(member.spec.architecture.copies > 1 for member in members)
        number = 2 if has_views or has_folds or self.fusion.floors else 1
        number = 3 if any(member.graphs for member in members) else number
        write_text(
            bundle / "manifest.json",
            self.model_copy(update={"format_version": number}).model_dump_json(indent=1),
        )

    def read(self, source: Path | bytes) -> Pixels:
        """Decode an image as the training images were."""
        return read_image(source, next(iter(self.members.values())).spec.levels)

    def fusion_for(self, answered: Collection[str]) -> Fusion | None:
        """The best fusion that needs no member but these. A member answers for all its views."""
        fusions = [self.fusion, *self.fallbacks]
        return next((one for one in fusions if views_by_member(one.members).keys() <= set(answered)), None)


def weights_file(bundle: Path, member: str) -> Path:
    return bundle / f"{member}.safetensors"


def graph_files(bundle: Path, member: str, networks: int) -> list[Path]:
    folds = [""] if networks == 1 else [f".fold{fold + 1}" for fold in range(networks)]
    return [bundle / f"{member}{fold}.onnx" for fold in folds]


def read_manifest(bundle: Path) -> Manifest:
    """The manifest of a bundle whose weights match their checksums."""
    file = bundle / "manifest.json"
    if not file.is_file():
        hint = (
            f"Use {bundle / 'bundle'}"
            if (bundle / "bundle").is_dir()
            else "`raydet run` writes one in OUT/bundle"
        )
        raise UserError(f"{bundle}: not a bundle, as it holds no manifest.json. {hint}.")
    try:
        tree = json.loads(file.read_bytes())
        if tree["format_version"] > FORMAT_VERSION:
            raise UserError(
                f"{file}: format {tree['format_version']} is from a newer raydet. Upgrade raydet."
            )
        manifest = Manifest.model_validate(tree)
    except ValidationError as error:
        raise UserError(f"{file}: damaged. Copy the bundle again.\n{describe(error)}") from None
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{file}: damaged ({error}). Copy the bundle again.") from None
    for name in manifest.members:
        for file, checksum in manifest.files(bundle, name).items():
            if not file.is_file() or sha256(file) != checksum:
                raise UserError(f"{file}: missing, or does not match its checksum. Copy the bundle again.")
    return manifest
