"""The data of a run: read, split, checked and fingerprinted once, however many plans use it."""

import hashlib
import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from raydet.config import DataConfig
from raydet.data.check import size_mismatch
from raydet.data.dataset import SPLITS, Dataset, Sample
from raydet.data.faults import Faults
from raydet.data.images import image_size, image_span, read_image
from raydet.data.labels import read_dataset
from raydet.data.levels import Span
from raydet.data.splits import carve
from raydet.errors import UserError
from raydet.files import sha256
from raydet.hints import Hints
from raydet.storage import Location, fetch, is_remote, list_remote


class Inputs:
    """Whatever opens the images waits until it is asked for, so that a wrong setting is reported first."""

    def __init__(self, config: DataConfig, data: Location) -> None:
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
        self.labels = carve(whole, self.path, shares, config.split_seed)

    def _local(self, location: Location) -> Path:
        """A label file on S3 comes with the whole of its folder, where its images are."""
        if not is_remote(location):
            return Path(location)
        url = str(location)
        folder, _, file = url.rpartition("/") if "" in list_remote(url) else (url, "", "")
        self.mirrors[folder] = fetch(folder)
        return self.mirrors[folder] / file

    @cached_property
    def dataset(self) -> Dataset:
        """The labels, with the size of every image that is used."""
        samples = (
            replace(sample, size=image_size(sample.path))
            if sample.split and sample.path and not sample.size
            else sample
            for sample in self.labels.samples
        )
        return replace(self.labels, samples=tuple(samples))

    @cached_property
    def spans(self) -> dict[Path, Span | None]:
        return {one.path: image_span(one.path) for one in self.labels.samples if one.split and one.path}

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
        used = [sample for samples in splits.values() for sample in samples]
        with ThreadPoolExecutor() as pool:
            with Faults(self.path) as faults:
                faults.found += filter(None, pool.map(_fault, used))
            return {
                name: digest([self.labels.classes, list(pool.map(_contents, samples))])
                for name, samples in splits.items()
                if samples
            }


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]


def _fault(sample: Sample) -> str | None:
    if sample.path is None:
        return f"{sample.name}: has labels but no image file. Add the image, or set data.images."
    try:
        height, width, _ = read_image(sample.path).shape  # the header would not show that it is cut off
    except UserError as error:
        return str(error)
    if sample.size and sample.size != (width, height):
        return f"{sample.path}: {size_mismatch(sample, (width, height))}. Label the image as it is now."
    return None


def _contents(sample: Sample) -> list[Any]:
    assert sample.path
    objects = sample.objects
    labels = objects.boxes.round(6).tolist(), objects.labels.tolist(), objects.difficult.tolist()
    return [sample.name, sha256(sample.path), labels]
