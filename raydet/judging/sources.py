"""A bundle or a run folder as a source of boxes for labelled images. Only predicting needs torch."""

import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from rich.console import Console
from rich.progress import track

from raydet.boxes import Detections, Ints, nms
from raydet.bundle.manifest import read_manifest
from raydet.data.classes import changed, label_map, relabel
from raydet.data.dataset import Sample
from raydet.data.faults import listing
from raydet.data.seen import DIGITS, Seen, Use, read_seen
from raydet.ensemble import Fusion
from raydet.errors import UserError
from raydet.files import sha256
from raydet.judging.opinion import SAME, Opinion

log = logging.getLogger(__name__)

AT_ONCE = 4  # images


@dataclass(frozen=True)
class Source:
    name: str  # as the user gave it
    bundle: Path
    run: Path | None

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
        return [self._seen.get(sha256(one.path)[:DIGITS]) for one in samples if one.path]

    @cached_property
    def _seen(self) -> Seen:
        return read_seen([str(self.bundle.absolute())])

    def predict(self, samples: Sequence[Sample]) -> dict[str, list[Detections]]:
        """The raw boxes of each member and view that the fusion has."""
        found: dict[str, list[Detections]] = {key: [] for key in self.fusion.members}
        if not samples:
            return found
        from raydet.bundle.folder import load_bundle

        bundle, console = load_bundle(self.bundle), Console(stderr=True)
        starts = range(0, len(samples), AT_ONCE)
        for start in track(starts, "Predicting", console=console, disable=not console.is_terminal):
            images = [bundle.read(one.path) for one in samples[start : start + AT_ONCE] if one.path]
            for key, member in bundle.views.items():
                found[key] += member.predict_batch(images)
        return found

    def translation(
        self, classes: Sequence[str], rename: Mapping[str, str], ignore: Collection[str]
    ) -> "Translation":
        return Translation(self, classes, rename, ignore)


class Translation:
    """From a bundle's classes to the labels', by name. Those that the labels lack come after theirs."""

    def __init__(
        self, source: Source, classes: Sequence[str], rename: Mapping[str, str], ignore: Collection[str]
    ) -> None:
        own, thresholds = source.fusion.classes, source.fusion.thresholds
        rename = {old: new for old, new in rename.items() if old not in classes}
        names = changed(own, rename, [name for name in ignore if name not in classes])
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
        floors = np.array([thresholds[name] for name in own])
        self.thresholds = {
            name: float(floors[self._labels == label].min(initial=1))
            for label, name in enumerate(self.classes)
        }

    def __call__(self, found: Detections, oriented: bool) -> Detections:
        return relabel(found if oriented else found.upright(), self._labels)[self._distinct(found)]

    def opinion(self, opinion: Opinion, oriented: bool) -> Opinion:
        votes = opinion.votes[self._labels[opinion.found.labels] >= 0][self._distinct(opinion.found)]
        return Opinion(self(opinion.found, oriented), votes)

    def _distinct(self, found: Detections) -> Ints | slice:
        """Of the boxes that are not ignored: where classes are merged, one for each object."""
        named = self._labels[self._labels >= 0]
        if len(set(named)) == len(named):
            return slice(None)
        found = relabel(found, self._labels)
        return nms(found.boxes, found.scores, SAME, found.labels)
