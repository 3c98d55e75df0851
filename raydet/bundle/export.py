"""`raydet export`: a copy of a bundle whose networks are also ONNX graphs."""

import hashlib
import io
import logging
import shutil
import warnings
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from raydet.bundle.folder import CPU, load_member
from raydet.bundle.manifest import Onnx, graph_file, read_manifest, weights_file
from raydet.bundle.probe import agrees, probe_image, record
from raydet.data.pixels.images import Pixels
from raydet.data.seen import SEEN_FILE
from raydet.errors import UserError
from raydet.files import new_folder
from raydet.inference.member import Member
from raydet.inference.runtime import arguments, attach, channels_first, channels_last, checked_graphs, detach
from raydet.storage import Location, fetch

log = logging.getLogger(__name__)


def export(bundle: Location, out: Path | str, fp32: bool = False) -> dict[str, str]:
    """Write the new bundle `out`, and return what each member runs on in it on this machine.

    A member whose graph cannot be made, or gives other outputs than its network, stays on PyTorch.
    """
    folder = fetch(bundle)
    manifest = read_manifest(folder)
    plain = {name: one.model_copy(update={"onnx": None}) for name, one in manifest.members.items()}
    manifest, members, runs_on = manifest.model_copy(update={"members": plain}), dict(plain), {}
    with new_folder(Path(out)) as draft:
        for name, stored in plain.items():
            shutil.copyfile(weights_file(folder, name), weights_file(draft, name))
            member = load_member(folder, manifest, name)
            member.detector.to(CPU)
            try:
                contents, precision = _exported(member, name, fp32)
            except (RuntimeError, UserError) as error:
                runs_on[name] = f"PyTorch, as {str(error).strip().splitlines()[0]}"
                continue
            for index, content in enumerate(contents):
                graph_file(draft, name, index).write_bytes(content)
            onnx = Onnx(
                sha256=[hashlib.sha256(one).hexdigest() for one in contents], half=precision == "bf16"
            )
            members[name], runs_on[name] = stored.model_copy(update={"onnx": onnx}), f"OpenVINO, {precision}"
        if not any(one.onnx for one in members.values()):
            causes = (f"{name} stays on {cause}" for name, cause in runs_on.items())
            raise UserError(
                "\n  ".join([f"{bundle}: no member can be exported, so nothing is written.", *causes])
            )
        libraries = manifest.libraries | {"openvino": version("openvino")}
        manifest = manifest.model_copy(update={"members": members, "libraries": libraries})
        (draft / "manifest.json").write_text(manifest.model_dump_json(indent=1), encoding="utf-8")
        if (folder / SEEN_FILE).exists():
            shutil.copyfile(folder / SEEN_FILE, draft / SEEN_FILE)
    return runs_on


def _exported(member: Member, name: str, fp32: bool) -> tuple[list[bytes], str]:
    """Checked at other sizes than the traced one, as tracing can turn a size into a constant."""
    probe = probe_image()
    images: Sequence[Pixels] = probe, np.tile(probe, (2, 1, 1)), np.tile(probe[:, ::-1], (1, 3, 1))
    calls = zip(member.detector.graphs(), arguments(member, probe), strict=True)
    contents = [_traced(_Method(owner, method, example)) for (owner, method), example in calls]
    boxes = record(member)

    def verified(half: bool) -> str:
        graphs = checked_graphs(member, contents, half, images)
        precision = graphs[0].precision
        attach(member, graphs)
        same = agrees(member, boxes, half=precision == "bf16")
        detach(member)
        if not same:
            raise UserError(f"in {precision} its ONNX graph gives other boxes than the network")
        return precision

    exact = verified(half=False)
    try:
        return contents, exact if fp32 else verified(half=True)
    except UserError as error:
        log.info("%s keeps to f32: %s.", name, error)
        return contents, exact


class _Method(nn.Module):
    """A method as a module that takes and gives plain lists of tensors."""

    def __init__(self, owner: nn.Module, name: str, example: Any) -> None:
        super().__init__()
        self.owner, self.name = owner, name
        self.inputs, self.layout = tree_flatten(example)

    def forward(self, *inputs: Tensor) -> list[Tensor]:
        argument = tree_unflatten([channels_first(one) for one in inputs], self.layout)
        return [channels_last(one) for one in tree_leaves(getattr(self.owner, self.name)(argument))]


@torch.no_grad()
def _traced(method: _Method) -> bytes:
    file, names = io.BytesIO(), [f"input{index}" for index in range(len(method.inputs))]
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            method.eval(),
            tuple(map(channels_last, method.inputs)),
            file,  # type: ignore[arg-type]
            dynamo=False,  # tracing accepts the libraries' code as it is
            input_names=names,
            dynamic_axes={name: {1: f"{name}_height", 2: f"{name}_width"} for name in names},
            opset_version=20,
        )
    return file.getvalue()
