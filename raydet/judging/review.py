"""`raydet data review`: what to relabel, and what to label next."""

import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from raydet.boxes import Detections
from raydet.data.classes import changed, check_changes
from raydet.data.dataset import Dataset, Sample
from raydet.data.io.convert import warn_of_lost_marks
from raydet.data.io.labels import read_dataset
from raydet.data.io.legend import Legend, sized_samples
from raydet.data.io.paired import Paired
from raydet.data.io.predictions import align, load_predictions
from raydet.data.pixels.similar import signatures
from raydet.data.pixels.survey import ImageFacts, Survey
from raydet.errors import UserError
from raydet.files import new_folder
from raydet.hints import LOCAL_FILES
from raydet.judging.opinion import Opinion, opinions
from raydet.judging.origin import BOXES
from raydet.judging.recognise import find_source
from raydet.judging.sources import Source, Translation
from raydet.judging.suspects import Suspect, suspects, worth_labelling
from raydet.judging.worksheet import write_worksheet
from raydet.storage import Location

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Review:
    dataset: Dataset  # the images that were reviewed
    suspects: list[Suspect]  # the first to look at first


def review(
    labels: Path | str,
    source: Location,
    out: Path | str,
    *,
    split: str | None = None,
    top: int = 100,
    rename: Mapping[str, str] = {},
    ignore: Collection[str] = (),
    legend: Legend | None = None,
    url_prefix: str = LOCAL_FILES,
    device: str = "auto",
) -> Review:
    """Rank the labels that a bundle or a run doubts, and write the list to the new folder `out`.

    Without a `split`, all images but the test ones are reviewed. The page shows the first `top` suspects.
    """
    bundle = _source(source, device)
    with new_folder(Path(out)) as folder:
        paired = Paired.read(Path(labels), {}, rename, ignore, legend, bundle.fusion.classes)
        to = bundle.translation(paired.dataset.classes, rename, ignore)
        dataset, said = _held_out_opinions(bundle, _wanted(paired, bundle, split), to)
        found = suspects(dataset.truth, said)
        # The tasks may replace the labels, so they have the files' own classes.
        whole = read_dataset(labels, hints=legend, warn=False) if rename or ignore else paired.dataset
        warn_of_lost_marks(whole, "label-studio")
        write_worksheet(folder, dataset, found, _kept(said, to), top, url_prefix, whole)
    return Review(dataset, found)


def review_unlabelled(
    images: Path | str,
    source: Location,
    out: Path | str,
    *,
    top: int = 100,
    rename: Mapping[str, str] = {},
    ignore: Collection[str] = (),
    url_prefix: str = LOCAL_FILES,
    device: str = "auto",
) -> Review:
    """Choose the `top` images of a folder to label next, and write the list to the new folder `out`.

    `rename` and `ignore` change the bundle's classes.
    """
    bundle, survey = _source(source, device), Survey()
    check_changes(bundle.bundle, bundle.fusion.classes, rename, ignore)
    names = changed(bundle.fusion.classes, rename, ignore)
    if not any(names):
        raise UserError(f"{source}: every class is ignored. Keep at least one.")
    to = Translation(bundle, list(dict.fromkeys(filter(None, names))), names)
    with new_folder(Path(out)) as folder:
        given, samples = sized_samples(Path(images)), []
        for sample, use, facts in zip(given, bundle.uses(given), survey.of(given), strict=True):
            if not isinstance(facts, ImageFacts):
                log.warning("Left out: %s", facts)
            elif not use:
                samples.append(Sample(sample.name, Detections.of(), sample.path, facts.size))
        if not samples:
            raise UserError(f"{images}: holds no readable image that is new to {source}. Give others.")
        dataset = Dataset(to.classes, tuple(samples), bundle.fusion.oriented)
        said = [to.opinion(one, dataset.oriented) for one in opinions(bundle.fusion, bundle.predict(samples))]
        found = worth_labelling(said, signatures(samples, survey), top)
        write_worksheet(folder, dataset, found, _kept(said, to), top, url_prefix, None)
    return Review(dataset, found)


def _wanted(paired: Paired, source: Source, split: str | None) -> Dataset:
    """The images of `split`, or all but test's. The run may have carved its test split out of the others."""
    dataset, file = paired.dataset, source.run and source.run / BOXES
    if "test" not in dataset.splits:
        tests = set(load_predictions(file).images) if file and file.exists() else set()
        if tests and tests <= {one.name for one in dataset.samples}:
            samples = (replace(one, split="test") if one.name in tests else one for one in dataset.samples)
            dataset = replace(dataset, samples=tuple(samples))
        elif tests or not source.run:
            log.warning("Any of these images that were %s's test split are reviewed too.", source.name)
    if not split and all(one.split == "test" for one in dataset.samples):
        raise UserError(f"{paired.source}: has only test images. To review those, give --split test.")
    rest = [None, *(one for one in dataset.splits if one != "test")]
    return replace(paired, dataset=dataset).images([split] if split else rest)


def _held_out_opinions(source: Source, dataset: Dataset, to: Translation) -> tuple[Dataset, list[Opinion]]:
    """The images that some network has not trained on, and what those networks make of them."""
    wanted, saved = list(zip(dataset.samples, source.uses(dataset.samples), strict=True)), _saved(source)
    first = next(iter(saved.values()), {})
    known = [one for one, use in wanted if use and one.name in first]
    new = [one for one, use in wanted if not use or (use == "val" and one.name not in first)]
    if trained := len(wanted) - len(known) - len(new):
        fix = "A run with data.folds=3 has boxes for them all, under the names that they had in it."
        log.warning("%s has trained on %d of the images, so they are left out. %s", source.name, trained, fix)
    if not known and not new:
        raise UserError(f"{source.name}: no image is left to review. Give some that it has not trained on.")
    log.info("Reviewing %d images.", len(known) + len(new))
    found = {
        key: [saved[key][one.name] for one in known] + boxes for key, boxes in source.predict(new).items()
    }
    said = [to.opinion(one, dataset.oriented) for one in opinions(source.fusion, found)]
    return replace(dataset, classes=to.classes, samples=(*known, *new)), said


def _saved(source: Source) -> dict[str, dict[str, Detections]]:
    """A run's boxes on val, which with folds is all but test, by member and image."""
    if source.run is None:
        return {}
    saved = {}
    for key in source.fusion.members:
        predictions = load_predictions(source.run / "predictions" / "val" / f"{key}.csv")
        saved[key] = align(predictions, predictions.images, source.fusion.classes)
    return saved


def _kept(said: Sequence[Opinion], to: Translation) -> list[Detections]:
    floors = list(to.thresholds.values())
    return [one.found[one.found.scores >= [floors[label] for label in one.found.labels]] for one in said]


def _source(path: Location, device: str) -> Source:
    if not (source := find_source(path)):
        raise UserError(f"{path}: not a bundle or a run folder. Give one, such as runs/a.")
    return replace(source, device=device)
