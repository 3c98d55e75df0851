"""The data of a run: read, split, checked and fingerprinted once, however many plans use it."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from raydet.config import Config
from raydet.data.check import size_mismatch
from raydet.data.dataset import SPLITS, Dataset, Sample
from raydet.data.faults import Faults
from raydet.data.io.archives import unpacked
from raydet.data.io.labels import read_with_original
from raydet.data.mirrors import Mirror
from raydet.data.pixels.levels import Span
from raydet.data.pixels.similar import with_twins
from raydet.data.pixels.survey import ImageFacts, Survey
from raydet.data.seen import USES, Seen, merged, past_uses, read_seen, without_leaks
from raydet.data.splits import carve, deal_folds
from raydet.errors import UserError
from raydet.hints import Hints
from raydet.planning.splits import kept_splits
from raydet.storage import Location, Store, fetch, is_remote, list_remote

SURVEY_FILE = "images.npz"  # in the folder of a run or a sweep


class Inputs:
    """Whatever opens the images waits until it is asked for, so that a wrong setting is reported first."""

    def __init__(
        self,
        recipe: Config,
        data: Location,
        more_weights: Iterable[str] = (),
        *,
        out: Store | None = None,
        spread: bool = False,
        carve_as_read: bool = True,
    ) -> None:
        """Read the labels, and carve out any splits that they lack.

        `more_weights` are those that a sweep's trials start from. `out` is the run's folder: no image that
        `save_survey` recorded there is decoded again. With `spread`, the cluster's workers open the images,
        and Ray must stay connected until `dataset` has been asked for. Without `carve_as_read`, the splits
        follow the changed classes, as in a sweep of format 1.
        """
        config = recipe.data
        self.inherited = read_seen([*(member.weights for member in recipe.members.values()), *more_weights])
        self.mirrors: list[Mirror] = []
        self.path = self._local(data, config.encoding)
        hints = Hints(
            coco_angle=config.coco_angle,
            format=config.format,
            encoding=config.encoding,
            images=self._local(config.images, config.encoding) if config.images else None,
            group_pattern=config.group_pattern,
        )
        whole, as_read = read_with_original(self.path, config.rename, config.ignore, hints)
        shares = {"val": config.val_share, "test": config.test_share}
        self._survey = self._start_survey(out, spread)
        past = past_uses(whole, self.inherited, self._survey)
        self._learnt = {name for name, use in past.items() if use == "train"}
        self._seed, self._folds = config.split_seed, dict[int, list[set[str]]]()
        whole = without_leaks(whole, self.path, past)
        self.labels = (out and kept_splits(whole, config, past, out)) or carve(
            whole,
            self.path,
            shares,
            config.split_seed,
            past,
            self._survey,
            as_read if carve_as_read else None,
        )

    def save_survey(self, out: Store) -> None:
        """Record what the images told, for the next run. The caller must hold the folder, and push it."""
        self._survey.save(out.path / SURVEY_FILE)

    def _start_survey(self, out: Store | None, spread: bool) -> Survey:
        survey = Survey()
        if spread:
            from raydet.planning.inspection import inspect_on_cluster  # planning must work without Ray

            survey = Survey(partial(inspect_on_cluster, mirrors=self.mirrors))
        if out:
            out.pull(out.path / SURVEY_FILE)
            survey.load(out.path / SURVEY_FILE)
        return survey

    def _local(self, location: Location, encoding: str | None) -> Path:
        """A remote label file comes with the whole of its folder, where its images are."""
        if is_remote(location):
            source = str(location)
            folder, _, file = source.rpartition("/") if "" in list_remote(source) else (source, "", "")
            self.mirrors.append(Mirror(folder, fetch(folder)))
            path = self.mirrors[-1].copy / file
        else:
            path = Path(location).expanduser()
            source = str(path.absolute())
        with unpacked(path, encoding) as content:
            if content != path:
                self.mirrors.append(Mirror(source, content, is_archive=True, encoding=encoding))
        return path

    @cached_property
    def _images(self) -> dict[str, ImageFacts]:
        """Each image that is used, by name, once all of them are known to be sound."""
        used, images = [sample for name in SPLITS for sample in self.labels.split(name).samples], {}
        with Faults(self.path) as faults:
            for sample, image in zip(used, self._survey.of(used), strict=True):
                if image is None:
                    cause = "has labels but no image file. Add the image, or set data.images."
                    faults.found.append(f"{sample.name}: {cause}")
                elif isinstance(image, UserError):
                    faults.found.append(str(image))
                elif sample.size and sample.size != image.size:
                    cause = size_mismatch(sample, image.size)
                    faults.found.append(f"{sample.path}: {cause}. Label the image as it is now.")
                else:
                    images[sample.name] = image
        return images

    @cached_property
    def dataset(self) -> Dataset:
        """The labels, with the size of every image that is used."""
        samples = (
            replace(sample, size=self._images[sample.name].size) if sample.split else sample
            for sample in self.labels.samples
        )
        return replace(self.labels, samples=tuple(samples))

    @cached_property
    def twinned(self) -> Dataset:
        """`dataset`, with each val and test image's near-duplicate in an earlier split marked."""
        return with_twins(self.dataset, self._survey)

    def folds(self, count: int) -> list[set[str]]:
        """The names in each fold of train and val. Images that starting weights have learnt are in none."""
        if count not in self._folds:
            pool = (one for one in self.dataset.samples if one.split in USES and one.name not in self._learnt)
            dataset = replace(self.dataset, samples=tuple(pool))
            self._folds[count] = deal_folds(dataset, self.path, count, self._seed, self._survey)
        return self._folds[count]

    @cached_property
    def spans(self) -> dict[Path, Span | None]:
        used = (sample for name in SPLITS for sample in self.labels.split(name).samples)
        return {sample.path: self._images[sample.name].span for sample in used if sample.path}

    @cached_property
    def contents(self) -> dict[str, str]:
        """A digest of each split's names, pixels and labels, once they are known to be fit for training."""
        splits = {name: self.labels.split(name).samples for name in SPLITS}
        for name in ("train", "val"):
            if not any((~sample.objects.difficult).any() for sample in splits[name]):
                raise UserError(
                    f"{self.path}: training needs a {name} split with at least one object. Add such images "
                    "to it, or give the data without splits, and raydet carves them out."
                )
        return {
            name: digest([self.labels.classes, list(map(self._content, samples))])
            for name, samples in splits.items()
            if samples
        }

    @cached_property
    def seen(self) -> Seen:
        """All that members trained on this data will have learned from."""
        own = ((self._images[one.name].sha256, use) for use in USES for one in self.labels.split(use).samples)
        return merged([*self.inherited.items(), *own])

    def checksums(self, split: str) -> dict[str, str]:
        """The SHA-256 of each of its images, by name."""
        return {one.name: self._images[one.name].sha256 for one in self.labels.split(split).samples}

    def _content(self, sample: Sample) -> list[Any]:
        objects = sample.objects
        labels = [objects.boxes.round(6).tolist(), objects.labels.tolist(), objects.difficult.tolist()]
        if objects.crowd.any():
            labels.append(objects.crowd.tolist())
        return [sample.name, self._images[sample.name].sha256, labels]


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]
