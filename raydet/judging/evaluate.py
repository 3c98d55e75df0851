"""`raydet eval`: scoring bundles, runs and saved predictions on the same images, and comparing them."""

import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import BaseModel

from raydet import metrics
from raydet.boxes import Detections, Floats
from raydet.data.dataset import Dataset, Sample
from raydet.data.io.legend import Legend
from raydet.data.io.paired import Paired
from raydet.errors import UserError
from raydet.judging.recognise import find_source
from raydet.metrics.blocks import Blocks
from raydet.metrics.bootstrap import gain_interval
from raydet.metrics.mistakes import Alarms, at_thresholds
from raydet.storage import Location, fetch

if TYPE_CHECKING:
    from raydet.judging.sources import Source

log = logging.getLogger(__name__)

CUT_AT, CUT_BOXES = 0.02, 20  # a file of this many boxes, none of them scored lower, was cut at a threshold


class Gain(BaseModel):
    map50: float
    interval: tuple[float, float] | None  # 95%, by a paired bootstrap; None for a single image


class Evaluation(BaseModel):
    """By source, each under its path as it was given."""

    images: int
    scores: dict[str, metrics.Scores]
    alarms: dict[str, Alarms]
    gains: dict[str, Gain]  # of each other source over the first
    blocks: str  # what the bootstrap drew, if there are several sources


@dataclass(frozen=True)
class Judged:
    dataset: Dataset  # the images that are scored, with a class list that suits this source
    found: list[Detections]
    thresholds: dict[str, float] | None  # a bundle's own


def evaluate(
    labels: Path | str,
    *sources: Location,
    split: str | None = None,
    rename: Mapping[str, str] = {},
    ignore: Collection[str] = (),
    legend: Legend | None = None,
    device: str = "auto",
) -> Evaluation:
    """Score each source: a bundle, a run folder, or saved predictions. Several are compared with the first.

    A bundle is scored at its own thresholds. An image that any bundle has learnt from is left out for all.
    """
    return compare(read_sources(Path(labels), sources, split, rename, ignore, legend, device=device))


def read_sources(
    labels: Path,
    paths: Sequence[Location],
    split: str | None,
    rename: Mapping[str, str],
    ignore: Collection[str],
    legend: Legend | None,
    twins: bool = False,
    device: str = "auto",
) -> dict[str, Judged]:
    """Each source's boxes for the same images. `twins` marks near-duplicates across splits, for a report."""
    if not paths or len(set(paths)) < len(paths):
        raise UserError("Give each bundle, run folder or file of predictions once, and at least one.")
    copies = {str(path): fetch(path) for path in paths}
    bundles = {
        name: replace(source, device=device)
        for name, path in copies.items()
        if (source := find_source(name, path))
    }
    files = {name: path for name, path in copies.items() if name not in bundles}
    known = [name for source in bundles.values() for name in source.fusion.classes]
    paired = Paired.read(labels, files, rename, ignore, legend, known)
    translations = {
        name: one.translation(paired.dataset.classes, rename, ignore) for name, one in bundles.items()
    }
    paired = paired.with_twins() if twins else paired
    dataset = paired.images([split] if split else paired.predicted_splits())
    if bundles:
        paired = _new_to_all(list(bundles.values()), paired, dataset.samples)
        dataset = paired.dataset
    found = paired.boxes(dataset)
    for name, boxes in found.items():
        _check_scores(name, Detections.concatenate(boxes).scores)
    if dataset.splits:
        splits = dict.fromkeys(sample.split or "no split" for sample in dataset.samples)
        log.info("Scoring %d images of %s.", len(dataset.samples), " and ".join(splits))
    judged = {name: Judged(dataset, boxes, None) for name, boxes in found.items()}
    for name, source in bundles.items():
        to, fused = translations[name], source.fused(dataset.samples)
        boxes = [to(one, dataset.oriented) for one in fused]
        judged[name] = Judged(replace(dataset, classes=to.classes), boxes, to.thresholds)
    return {str(path): judged[str(path)] for path in paths}


def compare(sources: Mapping[str, Judged]) -> Evaluation:
    first, *others = sources
    dataset, scores, alarms = sources[first].dataset, {}, {}
    truth = dataset.truth
    for name, one in sources.items():
        scores[name] = metrics.evaluate(truth, one.found, one.dataset.classes, one.thresholds)
        alarms[name] = Alarms.of(truth, at_thresholds(one.found, scores[name]))
    if not others:
        return Evaluation(images=len(truth), scores=scores, alarms=alarms, gains={}, blocks="")
    blocks = Blocks.of(dataset.samples)
    gains = {
        name: Gain(
            map50=scores[name].map50 - scores[first].map50,
            interval=gain_interval(truth, sources[name].found, sources[first].found, blocks),
        )
        for name in others
    }
    return Evaluation(images=len(truth), scores=scores, alarms=alarms, gains=gains, blocks=blocks.description)


def _check_scores(name: str, scores: Floats) -> None:
    if ((scores < 0) | (scores > 1)).any():
        log.warning("%s: some scores are outside 0 to 1. AP holds, but LaECE means nothing.", name)
    elif len(scores) >= CUT_BOXES and scores.min() > CUT_AT:
        log.warning(
            "%s: no score is under %.2f, so these boxes were cut at a threshold, and AP is understated. "
            "Keep them down to 0.001, as `raydet predict --min-score 0.001` does.",
            *(name, scores.min()),
        )


def _new_to_all(bundles: Sequence["Source"], paired: Paired, samples: Sequence[Sample]) -> Paired:
    """With only those of the `samples` that no bundle has learnt from."""
    known = set[str]()
    for source in bundles:
        if learnt := {one.name for one, use in zip(samples, source.uses(samples), strict=True) if use}:
            log.info("%s has learnt from %d of the images, so they are left out.", source.name, len(learnt))
            known |= learnt
    new = {one.name: one for one in samples if one.name not in known}
    if all(one.objects.difficult.all() for one in new.values()):
        raise UserError(
            f"{paired.source}: no image with an object is new to "
            f"{' and '.join(one.name for one in bundles)}. Give other images, such as the test split."
        )
    members = {
        name: {image: own[image] for image in own.keys() & new} for name, own in paired.members.items()
    }
    if silent := [name for name, own in members.items() if not own]:
        raise UserError(
            f"{silent[0]}: predicts none of the images that are new to the bundles. Check --split."
        )
    return replace(paired, dataset=replace(paired.dataset, samples=tuple(new.values())), members=members)
