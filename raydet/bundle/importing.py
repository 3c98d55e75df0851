"""`raydet import`: a user's own checkpoint as a bundle of one member."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

from raydet.bundle.folder import save_bundle
from raydet.detectors.checkpoint import read_checkpoint
from raydet.detectors.imported import Imported
from raydet.ensemble import Fusion
from raydet.errors import UserError
from raydet.inference.spec import MemberSpec
from raydet.inference.weights import save_weights

NAME = "imported"
THRESHOLD = 0.25
MAX_BOXES = 2000


def import_model(
    checkpoint: Path | str, out: Path | str, config: Path | str | None = None, classes: Sequence[str] = ()
) -> tuple[str, ...]:
    """Write the bundle `out` from an Ultralytics .pt file, or an MMRotate checkpoint and its `config`.

    Nothing in the checkpoint is run, but a .py config is. `classes` replaces the names that the files give.
    Returns the bundle's classes.
    """
    checkpoint, out = Path(checkpoint), Path(out)
    model = _read(checkpoint, config)
    given = [classes] if classes and isinstance(classes, str) else classes
    names = tuple(str(name) for name in given or model.classes)
    if not len(names) == len(set(names)) == model.class_count:
        cause = f"the names are {list(names)}" if names else "its files do not name them"
        raise UserError(
            f"{checkpoint}: its network has {model.class_count} classes, but {cause}. "
            "Name each, in order, with --class."
        )
    oriented = model.detector.oriented
    spec = MemberSpec(
        architecture=model.architecture,
        resize=model.resize,
        oriented=oriented,
        nms_iou=model.nms_iou,
        max_boxes=MAX_BOXES,
    )
    # One member, with nothing to calibrate on: its boxes pass through as they are.
    fusion = Fusion.model_validate(
        {
            "classes": names,
            "oriented": oriented,
            "members": {NAME: {"kind": "none"}},
            "method": {"kind": "soft-nms", "decay": "hard", "iou": 1},
            "thresholds": dict.fromkeys(names, THRESHOLD),
        }
    )
    with tempfile.TemporaryDirectory() as scratch:
        weights = Path(scratch) / "weights.safetensors"
        save_weights(model.detector.state_dict(), weights)
        save_bundle(out, {NAME: (spec, weights)}, fusion)
    return names


def _read(checkpoint: Path, config: Path | str | None) -> Imported:
    content = read_checkpoint(checkpoint)
    if config:
        from raydet.detectors.mmrotate.importer import import_mmrotate

        return import_mmrotate(content, checkpoint, Path(config))
    from raydet.detectors.ultralytics.importer import import_ultralytics

    return import_ultralytics(content, checkpoint)
