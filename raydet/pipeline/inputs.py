"""The data of a run: read, split, checked and fingerprinted once, however many plans use it."""

import hashlib
import json
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from raydet.config import Config
from raydet.data.check import size_mismatch
from raydet.data.dataset import SPLITS, Dataset, Sample
from raydet.data.faults import Faults
from raydet.data.io.labels import read_dataset
from raydet.data.pixels.images import image_span, read_image
from raydet.data.pixels.levels import Span
from raydet.data.seen import USES, Seen, merged, past_uses, read_seen, without_leaks
from raydet.data.splits import carve
from raydet.errors import UserError
from raydet.files import sha256
from raydet.hints import Hints
from raydet.storage import Location, fetch, is_remote, list_remote


@dataclass(frozen=True)
class _Image:
    path: Path
    size: tuple[int, int]
    span: Span | None
    sha256: str


class Inputs:
    """Whatever opens the images waits until it is asked for, so that a wrong setting is reported first."""

    def __init__(self, recipe: Config, data: Location, more_weights: Iterable[str] = ()) -> None:
        """`more_weights` are those that a sweep's trials start from."""
        config = recipe.data
        self.inherited = read_seen([*(member.weights for member in recipe.members.values()), *more_weights])
        self.mirrors: dict[str, Path] = {}
        self.path = self._local(data)
        hints = Hints(
            coco_angle=config.coco_angle,
            format=config.format,
            encoding=config.encoding,
            images=self._local(config.images).expanduser() if config.images else None,
            group_pattern=config.group_pattern,
        )
        whole = read_dataset(self.path, rename=config.rename, ignore=config.ignore, hints=hints)
        shares = {"val": config.val_share, "test": config.test_share}
        past = past_uses(whole, self.inherited)
        self.labels = carve(without_leaks(whole, self.path, past), self.path, shares, config.split_seed, past)

    def _local(self, location: Location) -> Path:
        """A label file on S3 comes with the whole of its folder, where its images are."""
        if not is_remote(location):
            return Path(location)
        url = str(location)
        folder, _, file = url.rpartition("/") if "" in list_remote(url) else (url, "", "")
        self.mirrors[folder] = fetch(folder)
        return self.mirrors[folder] / file

    @cached_property
    def _images(self) -> dict[str, _Image]:
        """Each image that is used, by name. One pass, since a large set does not stay in the disk cache."""
        used = [sample for name in SPLITS for sample in self.labels.split(name).samples]
        with ThreadPoolExecutor() as pool:
            found = dict(zip((sample.name for sample in used), pool.map(_inspect, used), strict=True))
        with Faults(self.path) as faults:
            faults.found += (fault for fault in found.values() if isinstance(fault, str))
        return {name: image for name, image in found.items() if isinstance(image, _Image)}

    @cached_property
    def dataset(self) -> Dataset:
        """The labels, with the size of every image that is used."""
        samples = (
            replace(sample, size=self._images[sample.name].size) if sample.split else sample
            for sample in self.labels.samples
        )
        return replace(self.labels, samples=tuple(samples))

    @cached_property
    def spans(self) -> dict[Path, Span | None]:
        return {image.path: image.span for image in self._images.values()}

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

    def _content(self, sample: Sample) -> list[Any]:
        objects = sample.objects
        labels = [objects.boxes.round(6).tolist(), objects.labels.tolist(), objects.difficult.tolist()]
        if objects.crowd.any():
            labels.append(objects.crowd.tolist())
        return [sample.name, self._images[sample.name].sha256, labels]


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]


def _inspect(sample: Sample) -> _Image | str:
    """What a run needs to know of an image, or else its fault."""
    if sample.path is None:
        return f"{sample.name}: has labels but no image file. Add the image, or set data.images."
    try:
        height, width, _ = read_image(sample.path).shape  # the header would not show that it is cut off
    except UserError as error:
        return str(error)
    if sample.size and sample.size != (width, height):
        return f"{sample.path}: {size_mismatch(sample, (width, height))}. Label the image as it is now."
    return _Image(sample.path, (width, height), image_span(sample.path), sha256(sample.path))
