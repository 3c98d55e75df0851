"""Fitting and applying a fusion on saved predictions: `raydet fuse`."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from raydet.boxes import Detections
from raydet.config import EnsembleConfig
from raydet.data.dataset import Dataset
from raydet.data.io.legend import Legend
from raydet.data.io.paired import Paired
from raydet.data.io.predictions import align, all_images, load_predictions, rename_classes, write_predictions
from raydet.ensemble.fit import Found, fit_with_held_out
from raydet.ensemble.fusion import Fusion
from raydet.errors import UserError, describe
from raydet.files import protect, read_text, write_text
from raydet.metrics import Scores, evaluate
from raydet.metrics.stack import Stack

ENSEMBLE = "ensemble"


@dataclass(frozen=True)
class Fitted:
    fusion: Fusion
    val: tuple[Dataset, Found]  # what it was fitted on
    test: tuple[Dataset, Found] | None  # the labels' test split, if all members predict it
    held_out: Stack  # the fusion's `held_out_boxes`

    def scores(self) -> dict[str, Scores]:
        """Of each member, then of "ensemble" by cross-validation, on the images that it was fitted on."""
        dataset, found = self.val
        scores = {name: evaluate(dataset.truth, boxes, dataset.classes) for name, boxes in found.items()}
        fused = self.fusion.recalibrate(self.held_out).split()
        return scores | {ENSEMBLE: evaluate(dataset.truth, fused, dataset.classes, self.fusion.thresholds)}


def fit_files(
    labels: Path | str,
    members: Mapping[str, Path | str],
    out: Path | str,
    config: EnsembleConfig,
    *,
    split: str | None = None,
    rename: Mapping[str, str] = {},
    ignore: Collection[str] = (),
    legend: Legend | None = None,
    latency_ms: Mapping[str, float] = {},
    twins: bool = False,
) -> Fitted:
    """Fit a fusion on `split` and write it to `out`. Labels that have splits default to val.

    `twins` also marks the near-duplicates of an earlier split's images, for a report.
    """
    labels, paths, out = Path(labels), _paths(members), Path(out)
    if ENSEMBLE in members:
        raise UserError(f"{members[ENSEMBLE]}: the name {ENSEMBLE!r} is kept for the result. Choose another.")
    protect([labels, *paths.values(), *_files(legend)], out)
    paired = Paired.read(labels, paths, rename, ignore, legend)
    paired = paired.with_twins() if twins else paired
    dataset, found = paired.select([split or "val"] if split or paired.dataset.splits else [])
    fusion, held_out = fit_with_held_out(dataset, found, config, latency_ms)
    write_text(out, fusion.model_dump_json(indent=2) + "\n")
    unseen = "test" not in dataset.splits and paired.covers("test")
    return Fitted(fusion, (dataset, found), paired.select(["test"]) if unseen else None, held_out)


def apply_files(
    fusion_file: Path | str,
    members: Mapping[str, Path | str],
    out: Path | str,
    *,
    rename: Mapping[str, str] = {},
    ignore: Collection[str] = (),
    legend: Legend | None = None,
) -> int:
    """Fuse the members' saved predictions into the CSV file `out`. Returns the number of images."""
    paths, out = _paths(members), Path(out)
    protect([Path(fusion_file), *paths.values(), *_files(legend)], out)
    fusion = read_fusion(fusion_file)
    fusion.check_members(members)
    saved = {
        name: rename_classes(load_predictions(path, legend), fusion.classes, rename, ignore)
        for name, path in sorted(paths.items())
    }
    images, empty = all_images(saved.values()), Detections.of()
    found = {name: align(one, images, fusion.classes) for name, one in saved.items()}
    fused = fusion.apply_all(
        {name: [boxes.get(image, empty) for image in images] for name, boxes in found.items()}
    )
    write_predictions(out, fusion.classes, zip(images, fused, strict=True))
    return len(images)


def read_fusion(path: Path | str) -> Fusion:
    try:
        return Fusion.model_validate_json(read_text(Path(path)))
    except ValidationError as error:
        raise UserError(
            f"{path}: not a fusion file that this raydet reads. Make one with `raydet fuse fit`.\n"
            + describe(error)
        ) from error


def _paths(members: Mapping[str, Path | str]) -> dict[str, Path]:
    return {name: Path(path) for name, path in members.items()}


def _files(legend: Legend | None) -> list[Path]:
    return [legend.names] if legend and legend.names else []
