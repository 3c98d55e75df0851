"""A bundle or a run folder as a source of boxes for labelled images."""

import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
from rich.console import Console
from rich.progress import track

from raydet.boxes import Detections, Ints, nms
from raydet.bundle.folder import load_bundle
from raydet.bundle.manifest import read_manifest
from raydet.data.classes import changed_towards, label_map, relabel
from raydet.data.dataset import Sample
from raydet.data.faults import listing
from raydet.data.seen import DIGITS, Seen, Use, read_seen
from raydet.ensemble import Fusion
from raydet.errors import UserError
from raydet.files import sha256
from raydet.judging.opinion import SAME, Opinion
from raydet.judging.origin import saved_test_boxes

log = logging.getLogger(__name__)

AT_ONCE = 4  # images


@dataclass(frozen=True)
class Source:
    name: str  # as the user gave it
    bundle: Path
    run: Path | None
    device: str = "auto"
    _checksums: dict[Path, str] = field(default_factory=dict, init=False, repr=False)

    @cached_property
    def fusion(self) -> Fusion:
        return read_manifest(self.bundle).fusion

    def uses(self, samples: Sequence[Sample]) -> list[Use | None]:
        """What each image was to the bundle: one that it trained on, one that chose it, or new."""
        if lost := [one.name for one in samples if not (one.path and one.path.is_file())]:
            raise UserError(
                f"{self.name}: a bundle needs the images, and there is none for {listing(lost, 5)}. "
                "Give their folder as --images."
            )
        if not self._seen:
            log.warning("%s: has no list of the images that it learnt from, so none is left out.", self.name)
            return [None] * len(samples)
        return [self._seen.get(self._checksum(one)[:DIGITS]) for one in samples]

    def _checksum(self, sample: Sample) -> str:
        assert sample.path, "`uses` refuses a sample without its image"
        if sample.path not in self._checksums:
            self._checksums[sample.path] = sha256(sample.path)
        return self._checksums[sample.path]

    @cached_property
    def _seen(self) -> Seen:
        return read_seen([str(self.bundle.absolute())])

    def fused(self, samples: Sequence[Sample]) -> list[Detections]:
        """Each image's fused boxes. Those that the run has saved are not predicted again."""
        found = saved_test_boxes(self.run, self.fusion.classes) if self.run else {}
        if new := [one for one in samples if self._checksum(one) not in found]:
            found.update(zip(map(self._checksum, new), self.fusion.apply_all(self.predict(new)), strict=True))
        return [found[self._checksum(one)] for one in samples]

    def predict(self, samples: Sequence[Sample]) -> dict[str, list[Detections]]:
        """The raw boxes of each member and view that the fusion has."""
        found: dict[str, list[Detections]] = {key: [] for key in self.fusion.members}
        if not samples:
            return found
        bundle, console = load_bundle(self.bundle, self.device), Console(stderr=True)
        starts = range(0, len(samples), AT_ONCE)
        for start in track(starts, "Predicting", console=console, disable=not console.is_terminal):
            images = [bundle.read(one.path) for one in samples[start : start + AT_ONCE] if one.path]
            for key, boxes in bundle.raw(images).items():
                found[key] += boxes
        return found

    def translation(
        self, classes: Sequence[str], rename: Mapping[str, str], ignore: Collection[str]
    ) -> "Translation":
        return Translation(self, classes, changed_towards(classes, self.fusion.classes, rename, ignore))


class Translation:
    """From a bundle's classes to the labels', by name. Those that the labels lack come after theirs."""

    def __init__(self, source: Source, classes: Sequence[str], names: Sequence[str | None]) -> None:
        """`names` are the bundle's classes once renamed, with None for those that are ignored."""
        own, thresholds = source.fusion.classes, source.fusion.thresholds
        if not {*names} & {*classes}:
            raise UserError(
                f"{source.name}: its classes, {listing(own)}, include none of the labels', "
                f"{listing(classes)}. Match them with --rename OLD=NEW."
            )
        if unknown := [name for name in classes if name not in names]:
            fix = "--rename and --ignore change the classes."
            log.warning("%s: has no class %s, so it finds none. %s", source.name, listing(unknown), fix)
        self.classes = (*classes, *sorted({name for name in names if name and name not in classes}))
        self._labels = label_map(names, self.classes)
        self._merges = any(name and names.count(name) > 1 for name in names)
        floors = np.array([thresholds[name] for name in own])
        self.thresholds = {
            name: float(floors[self._labels == label].min(initial=1))
            for label, name in enumerate(self.classes)
        }

    def __call__(self, found: Detections, oriented: bool) -> Detections:
        return self._relabelled(found[self._kept(found)], oriented)

    def opinion(self, opinion: Opinion, oriented: bool) -> Opinion:
        rows = self._kept(opinion.found)
        return Opinion(self._relabelled(opinion.found[rows], oriented), opinion.votes[rows])

    def _relabelled(self, found: Detections, oriented: bool) -> Detections:
        return relabel(found if oriented else found.upright(), self._labels)

    def _kept(self, found: Detections) -> Ints:
        """The rows that are not ignored. Where classes are merged, one for each object."""
        labels = self._labels[found.labels]
        rows = np.flatnonzero(labels >= 0)
        return rows[nms(found.boxes[rows], found.scores[rows], SAME, labels[rows])] if self._merges else rows
