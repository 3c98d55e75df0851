"""The saved val predictions of the members that a tuned one is to join."""

from collections.abc import Mapping
from pathlib import Path

from raydet.boxes import Detections
from raydet.config import DataConfig
from raydet.data.dataset import Dataset
from raydet.data.faults import listing
from raydet.data.io.legend import Legend
from raydet.data.io.paired import Paired
from raydet.data.io.predictions import align, load_predictions, rename_classes
from raydet.errors import UserError


def read_partners(
    files: Mapping[str, Path], dataset: Dataset, source: Path, config: DataConfig
) -> dict[str, list[Detections]]:
    """Each one's boxes for each val image. One with another val may have trained on this one's images."""
    splits = {sample.name: sample.split for sample in dataset.samples}
    members = {}
    for name, path in files.items():
        saved = load_predictions(path, Legend(samples=dataset.samples))
        saved = rename_classes(saved, dataset.classes, config.rename, config.ignore)
        members[name] = align(saved, splits, dataset.classes)
        if strays := [image for image in members[name] if splits[image] != "val"]:
            raise UserError(
                f"tune.partners.{name}: {path} has images that are not in this sweep's val split: "
                f"{listing(strays, 3)}. Give the val predictions of a run with the same data and splits."
            )
    return Paired(source, dataset, members).select(["val"])[1]
