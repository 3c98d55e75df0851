"""Labels and saved predictions, read together and cut to one split."""

import logging
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from raydet.boxes import Detections, all_upright
from raydet.data.classes import check_changes
from raydet.data.dataset import SPLIT_NAMES, Dataset, Predictions
from raydet.data.faults import listing
from raydet.data.io.labels import change_classes, read_dataset
from raydet.data.io.legend import Legend
from raydet.data.io.predictions import align, load_predictions, rename_classes
from raydet.errors import UserError

log = logging.getLogger(__name__)

MOST = 0.9  # of the images: many formats leave out those in which nothing was found


@dataclass(frozen=True)
class Paired:
    source: Path  # of the labels
    dataset: Dataset
    members: dict[str, dict[str, Detections]]  # the images that each member names, by `Sample.name`
    naming_empty: Collection[str] = ()  # the members whose format also names the images without boxes

    @classmethod
    def read(
        cls,
        labels: Path,
        members: Mapping[str, Path],
        rename: Mapping[str, str],
        ignore: Collection[str],
        legend: Legend | None = None,
        known: Collection[str] = (),
    ) -> Self:
        """`rename` and `ignore` apply to labels and predictions alike, and may name `known` classes."""
        dataset = read_dataset(labels, hints=legend)
        legend = replace(legend or Legend(), samples=dataset.samples)
        saved = {name: load_predictions(path, legend) for name, path in members.items()}
        check_changes(
            labels,
            set(dataset.classes).union(known, *(one.classes for one in saved.values())),
            rename,
            ignore,
        )
        dataset = change_classes(dataset, rename, ignore)
        saved = {name: rename_classes(one, dataset.classes, rename, ignore) for name, one in saved.items()}
        unlabelled = {name for one in saved.values() for name in _unlabelled(one, dataset.classes)}
        dataset = replace(dataset, classes=(*dataset.classes, *sorted(unlabelled)))
        images = [sample.name for sample in dataset.samples]
        aligned = {name: align(one, images, dataset.classes) for name, one in saved.items()}
        return cls(labels, dataset, aligned, [name for name, one in saved.items() if one.names_empty])

    def with_twins(self) -> Self:
        """With near-duplicates across splits marked, for a report. It decodes every image."""
        from raydet.data.pixels.similar import with_twins  # OpenCV is slow to load

        return replace(self, dataset=with_twins(self.dataset))

    def predicted_splits(self) -> list[str | None]:
        """The splits in which some member names an image. None stands for the images in no split."""
        named = set().union(*self.members.values())
        return list(dict.fromkeys(sample.split for sample in self.dataset.samples if sample.name in named))

    def covers(self, split: str) -> bool:
        """Whether the split has objects, and every member names some of its images."""
        samples = self.dataset.split(split).samples
        return not all(sample.objects.difficult.all() for sample in samples) and all(
            any(sample.name in images for sample in samples) for images in self.members.values()
        )

    def select(self, splits: Sequence[str | None]) -> tuple[Dataset, dict[str, list[Detections]]]:
        """The images of `splits`, or all if it is empty, and each member's boxes for them."""
        dataset = self.images(splits)
        return dataset, self.boxes(dataset)

    def images(self, splits: Sequence[str | None]) -> Dataset:
        """Those of `splits`, or all if it is empty."""
        splits = [split and SPLIT_NAMES.get(split.lower(), split) for split in splits]
        if absent := [split for split in splits if split and split not in self.dataset.splits]:
            fix = (
                f"Give --split {' or '.join(self.dataset.splits)}"
                if self.dataset.splits
                else "Leave --split out"
            )
            raise UserError(f"{self.source}: has no {absent[0]!r} split. {fix}.")
        samples = tuple(sample for sample in self.dataset.samples if not splits or sample.split in splits)
        if all(sample.objects.difficult.all() for sample in samples):
            raise UserError(
                f"{self.source}: the {self._named(splits)} images have no objects to find. Give some that do."
            )
        return replace(self.dataset, samples=samples)

    def boxes(self, dataset: Dataset) -> dict[str, list[Detections]]:
        """Each member's, for some of the `images`."""
        samples, found, empty = dataset.samples, {}, Detections.of()
        where = self._named(dict.fromkeys(sample.split for sample in samples))
        for name, images in self.members.items():
            others = len(images.keys() - {sample.name for sample in samples})
            if others and others == len(images):
                raise UserError(
                    f"{name}: predicts none of the {where} images of {self.source}. Check --split."
                )
            if others:
                log.info("%s: %d images of other splits are left out.", name, others)
            if (named := len(images) - others) < MOST * len(samples):
                message = "%s: names only %d of the %d %s images. All objects in the others count as missed."
                log.warning(message, name, named, len(samples), where)
            boxes = [images.get(sample.name, empty) for sample in samples]
            found[name] = boxes if self.dataset.oriented else all_upright(boxes)
        return found

    def _named(self, splits: Iterable[str | None]) -> str:
        return " and ".join(split or "unsplit" for split in splits if self.dataset.splits) or "labelled"


def _unlabelled(predictions: Predictions, classes: Sequence[str]) -> list[str]:
    """Predicted classes that the labels merely lack.

    If a labelled class is never predicted, the two may be one class under two names: `align` refuses that.
    """
    extra = [name for name in predictions.classes if name not in classes]
    if not extra or not set(classes) <= set(predictions.classes):
        return []
    log.warning("%s: the labels have no %s, so AP leaves it out.", predictions.source, listing(extra))
    return extra
