"""A member of an existing bundle, as the start of another. Finding one needs no torch."""

from dataclasses import dataclass, field
from pathlib import Path

from raydet.bundle.manifest import read_manifest, weights_file
from raydet.errors import UserError
from raydet.inference.spec import MemberSpec


@dataclass(frozen=True)
class BundledMember:
    spec: MemberSpec
    weights: Path
    classes: list[str | None]  # the name of each of the network's classes; None where the bundle drops it
    imported: bool  # raydet did not train it
    labels: list[int | None] = field(default_factory=list)  # the new data's class for each of `classes`
    frozen: bool = False  # it only predicts


def find_trained(path: Path) -> BundledMember | None:
    """The member at `path`: a bundle of one, or BUNDLE/NAME.safetensors. None for any other file."""
    if path.is_file() and not (path.suffix == ".safetensors" and path.with_name("manifest.json").is_file()):
        return None
    bundle = path if path.is_dir() else path.parent
    manifest = read_manifest(bundle)
    files = {name: weights_file(bundle, name) for name in manifest.members}
    names = [name for name, file in files.items() if path in (bundle, file)]
    if len(names) != 1:
        raise UserError(f"{path}: not a single member. Give one of {', '.join(map(str, files.values()))}.")
    spec, classes = manifest.members[names[0]].spec, manifest.fusion.classes
    labels = spec.labels or range(len(classes))
    known = [None if label is None else classes[label] for label in labels]
    return BundledMember(spec, files[names[0]], known, imported=manifest.fusion.selection.recipe is None)
