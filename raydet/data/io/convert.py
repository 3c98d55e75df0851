"""`raydet data convert`: writing labels for other tools."""

import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from raydet.boxes import Detections
from raydet.data.dataset import Dataset, Sample
from raydet.data.faults import listing
from raydet.data.io.formats import coco, csv, dota, label_studio, yolo
from raydet.data.io.labels import read_with_original
from raydet.data.io.legend import Legend
from raydet.data.io.paired import MOST, Paired
from raydet.data.pixels.images import image_size
from raydet.errors import UserError
from raydet.files import encoded_as, new_folder, protect
from raydet.hints import LOCAL_FILES, Target

log = logging.getLogger(__name__)


def convert_files(
    path: Path,
    to: Target,
    out: Path,
    *,
    rename: Mapping[str, str] = {},
    ignore: Collection[str] = (),
    legend: Legend | None = None,
    carve: bool = False,
    predictions: Path | None = None,
    min_score: float = 0,
    url_prefix: str = LOCAL_FILES,
) -> Dataset:
    """Write the labels at `path` in another format, and return them.

    Label Studio tasks also take `predictions`, or predictions alone if `path` is a CSV file with scores.
    """
    legend = legend or Legend()
    if predictions and to != "label-studio":
        raise UserError(f"{predictions}: only Label Studio tasks hold predictions. Give --to label-studio.")
    protect(filter(None, [path, predictions, legend.names, legend.images]), out)
    with encoded_as(legend.encoding):
        scored = path.suffix.lower() == ".csv" and csv.has_scores(path)
    if to == "label-studio" and (predictions or scored):
        paired = Paired.read(path, {"predictions": predictions or path}, rename, ignore, legend)
        named, splits = paired.members["predictions"], paired.predicted_splits()
        samples = tuple(sample for sample in paired.dataset.samples if sample.split in splits)
        dataset = replace(paired.dataset, samples=samples)
        kept = {name: boxes[boxes.scores >= min_score] for name, boxes in named.items()}
        found = _predicted(samples, kept, predictions or path, "predictions" in paired.naming_empty)
        _protect_images(dataset, out)
        warn_of_lost_marks(dataset, to)
        label_studio.write_tasks(out, sized(dataset, True, kept), found, bool(predictions), url_prefix)
        return dataset
    if scored:
        log.warning("%s: its boxes become labels, whatever their scores.", path)
    dataset, as_read = read_with_original(path, rename, ignore, legend)
    if carve:
        from raydet.data import splits as carving  # SciPy is slow to load

        dataset = carving.carve(dataset, path, as_read=as_read)
    _protect_images(dataset, out)
    write_dataset(dataset, to, out, url_prefix)
    return dataset


def _predicted(
    samples: Sequence[Sample], named: Mapping[str, Detections], source: Path, names_empty: bool
) -> list[Detections | None]:
    """Each image's boxes, or None if it was not predicted.

    Only a CSV file names the images in which nothing was found. Other formats that name most of the images
    are taken to have left just those out.
    """
    absent = [sample.name for sample in samples if sample.name not in named]
    if not names_empty and len(named) >= MOST * len(samples):
        return [named.get(sample.name, Detections.of()) for sample in samples]
    if absent:
        log.warning(
            "%s: does not name %s. Their tasks come last, with no count of mistakes.",
            source,
            listing(absent, 5),
        )
    return [named.get(sample.name) for sample in samples]


def _protect_images(dataset: Dataset, out: Path) -> None:
    protect((sample.path for sample in dataset.samples if sample.path), out)


def write_dataset(dataset: Dataset, to: Target, out: Path, url_prefix: str = LOCAL_FILES) -> None:
    """Write one file, or a new folder that also holds copies of the images. It appears when it is whole."""
    if to == "csv":
        return csv.write_labels(out, sized(dataset, needed=False))
    warn_of_lost_marks(dataset, to)
    if to == "yolo" and dataset.oriented:
        log.warning("yolo has no angles, so each box becomes its upright hull. yolo-obb keeps them.")
    if to != "dota":
        dataset = sized(dataset, needed=to != "coco")
    if to == "label-studio":
        return label_studio.write_tasks(out, dataset, url_prefix=url_prefix)
    if to == "coco" and out.suffix.lower() == ".json":
        return coco.write_file(out, dataset)
    with new_folder(out) as folder:
        if to == "coco":
            return coco.write_folder(folder, dataset)
        if to == "dota":
            return dota.write_labels(folder, dataset)
        return yolo.write_labels(folder, dataset, rotated=to == "yolo-obb")


def warn_of_lost_marks(dataset: Dataset, to: Target) -> None:
    objects = Detections.concatenate(dataset.truth)
    crowds, difficult = objects.crowd.sum(), (objects.difficult & ~objects.crowd).sum()
    if crowds and to != "coco":
        fate = "become difficult objects" if to == "dota" else "are left out"
        log.warning("%s has no mark for crowds, so %d %s.", to, crowds, fate)
    if difficult and to not in ("coco", "dota"):
        log.warning("%s has no mark for difficult objects, so %d become ordinary ones.", to, difficult)


def sized(dataset: Dataset, needed: bool, found: Mapping[str, Detections] = {}) -> Dataset:
    """With each size that the labels lack from the image, if that is there."""

    def with_size(sample: Sample) -> Sample:
        return sample if sample.size or not sample.path else replace(sample, size=image_size(sample.path))

    samples = tuple(map(with_size, dataset.samples))
    unknown = [
        sample.name for sample in samples if not sample.size and (sample.objects or found.get(sample.name))
    ]
    if needed and unknown:
        raise UserError(
            f"This format is in fractions of each image, but the size of {listing(unknown, 5)} is unknown. "
            "Give the images' folder as --images, or give --image-size."
        )
    return replace(dataset, samples=samples)
