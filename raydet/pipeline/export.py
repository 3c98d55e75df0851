"""`raydet export`: a copy of a bundle that predicts without PyTorch."""

from collections.abc import Collection, Mapping
from pathlib import Path

from raydet.bundle.export import Exported, exported, write_exported
from raydet.bundle.folder import load_in_pytorch
from raydet.bundle.manifest import read_manifest
from raydet.data.seen import read_seen
from raydet.errors import UserError
from raydet.files import new_folder
from raydet.hints import Hints
from raydet.storage import Location, fetch


def export(
    bundle: Location,
    out: Path | str,
    fp32: bool = False,
    int8: bool = False,
    data: Path | str | None = None,
    rename: Mapping[str, str] = {},
    ignore: Collection[str] = (),
    hints: Hints | None = None,
) -> dict[str, str]:
    """Write the new bundle `out`, and return what each member runs on in it on this machine.

    A member whose graph cannot be made, or gives other boxes than its network, stays on PyTorch. `int8`
    quantises on the labelled images at `data`, which are read as `read_dataset` reads them.
    """
    if int8 != bool(data) or (not int8 and (rename or ignore)):
        raise UserError("--int8 needs labelled images as --data, and nothing else reads them. Give both.")
    folder = fetch(bundle)
    manifest = read_manifest(folder)
    if any(member.int8 for member in manifest.members.values()):
        raise UserError(
            f"{bundle}: its fusion is fitted to int8 already. Export the bundle that it came from."
        )
    graphs, faults, seen = dict[str, Exported](), dict[str, str](), read_seen([str(folder.absolute())])
    with new_folder(Path(out)) as draft:
        if data:
            from raydet.pipeline import int8 as rounding  # only this loads ONNX Runtime

            images = rounding.read_images(folder, manifest, Path(data), rename, ignore, hints)
            seen = images.seen
        for name in manifest.members:
            member = load_in_pytorch(folder, manifest, name, "cpu")
            try:
                graphs[name] = exported(member, fp32)
            except (RuntimeError, UserError) as error:
                faults[name] = f"PyTorch, as {str(error).strip().splitlines()[0]}"
        if not graphs:
            causes = (f"{name} stays on {cause}" for name, cause in faults.items())
            raise UserError(
                "\n  ".join([f"{bundle}: no member can be exported, so nothing is written.", *causes])
            )
        if data:
            graphs, manifest = rounding.in_int8(folder, manifest, graphs, images)
        write_exported(folder, manifest, graphs, seen, draft)
    return {name: faults.get(name) or f"OpenVINO, {graphs[name].precision}" for name in manifest.members}
