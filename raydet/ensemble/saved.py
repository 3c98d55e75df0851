"""Fitting and applying a fusion on saved predictions: `raydet fuse`."""

from collections.abc import Collection, Mapping
from pathlib import Path

from pydantic import ValidationError

from raydet.boxes import Detections
from raydet.config import EnsembleConfig
from raydet.data.paired import Paired
from raydet.data.predictions import align, all_images, load_predictions, rename_classes, write_predictions
from raydet.ensemble.fusion import Fusion, fit_fusion
from raydet.errors import UserError, describe
from raydet.files import protect, read_text, write_text
from raydet.metrics import Scores, evaluate

ENSEMBLE = "ensemble"


def fit_files(
    labels: Path,
    members: Mapping[str, Path],
    out: Path,
    config: EnsembleConfig,
    *,
    split: str | None = None,
    rename: Mapping[str, str] = {},
    ignore: Collection[str] = (),
) -> dict[str, Scores]:
    """Fit a fusion on `split` and write it to `out`. Labels that have splits default to val.

    Returns the scores of each member, then of "ensemble", on the images that it was fitted on.
    """
    if ENSEMBLE in members:
        raise UserError(f"{members[ENSEMBLE]}: the name {ENSEMBLE!r} is kept for the result. Choose another.")
    protect([labels, *members.values()], out)
    paired = Paired.read(labels, members, rename, ignore)
    dataset, found = paired.select([split or "val"] if split or paired.dataset.splits else [])
    fusion = fit_fusion(dataset, found, config)
    write_text(out, fusion.model_dump_json(indent=2) + "\n")
    truth = [sample.objects for sample in dataset.samples]
    found[ENSEMBLE] = fusion.apply_all(found)
    return {name: evaluate(truth, boxes, dataset.classes) for name, boxes in found.items()}


def apply_files(
    fusion_file: Path,
    members: Mapping[str, Path],
    out: Path,
    *,
    rename: Mapping[str, str] = {},
    ignore: Collection[str] = (),
) -> int:
    """Fuse the members' saved predictions into the CSV file `out`. Returns the number of images."""
    protect([fusion_file, *members.values()], out)
    fusion = read_fusion(fusion_file)
    fusion.check_members(members)
    saved = {
        name: rename_classes(load_predictions(path), fusion.classes, rename, ignore)
        for name, path in sorted(members.items())
    }
    images, empty = all_images(saved.values()), Detections.of()
    found = {name: align(one, images, fusion.classes) for name, one in saved.items()}
    fused = (
        fusion.apply({name: boxes.get(image, empty) for name, boxes in found.items()}) for image in images
    )
    write_predictions(out, fusion.classes, zip(images, fused, strict=True))
    return len(images)


def read_fusion(path: Path) -> Fusion:
    try:
        return Fusion.model_validate_json(read_text(path))
    except ValidationError as error:
        raise UserError(
            f"{path}: not a fusion file that this raydet reads. Make one with `raydet fuse fit`.\n"
            + describe(error)
        ) from error
