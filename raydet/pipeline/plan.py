"""Everything that is checked and decided before a run writes a file."""

import hashlib
import json
import logging
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from raydet.config import Config, DataConfig
from raydet.data.check import size_mismatch
from raydet.data.dataset import SPLITS, Dataset, Sample
from raydet.data.faults import Faults
from raydet.data.images import image_size, image_span
from raydet.data.labels import read_dataset
from raydet.data.levels import Levels, choose_levels, misfit
from raydet.data.splits import carve
from raydet.data.tiles import Tiling
from raydet.errors import UserError
from raydet.files import sha256
from raydet.hints import Hints
from raydet.inference.manifest import MemberSpec
from raydet.pipeline.start import find_start, identity, resolve
from raydet.training.job import Inheritance, Job, Start

log = logging.getLogger(__name__)

TINY = 8  # pixels: detectors rarely find an object that is shorter


@dataclass(frozen=True)
class Plan:
    config: Config  # with every model's defaults filled in
    dataset: Dataset
    scored: tuple[str, ...]  # val, and test if there is one
    jobs: dict[str, Job]
    fingerprint: str  # of all that decides the run's results


def make_plan(config: Config, data: Path, out: Path) -> Plan:
    dataset = _read(config.data, data)
    starts = {name: find_start(config, name, dataset, out) for name in config.members}
    resolved = {name: resolve(config, name, start, dataset) for name, start in starts.items()}
    contents = _split_fingerprints(dataset, data)
    dataset = _with_sizes(dataset)
    levels = _levels(config.data, dataset, data, starts)
    tiling = Tiling(size=config.data.tile, overlap=config.data.tile_overlap) if config.data.tile else None
    scored: tuple[str, ...] = tuple(split for split in ("val", "test") if split in contents)

    members, jobs = {}, {}
    for name, member in config.members.items():
        start, (model, spec) = starts[name], resolved[name]
        spec = spec.model_copy(update={"levels": levels, "tiling": tiling})
        _warn_of_shrinking(name, spec, dataset.split("train").samples)
        members[name] = member.model_copy(update={"model": model})
        # The folder's name covers all that decides the weights, so a stale result can never be found in it.
        decisive = (
            spec.model_dump(exclude_none=True),
            identity(start),
            member.train.model_dump(),
            contents["train"],
            contents["val"],
        )
        folder = out.resolve() / "members" / name / _digest(decisive)
        predictions = {split: folder / f"{split}-{contents[split]}.csv" for split in scored}
        jobs[name] = Job(name, folder, spec, start, member.train, member.resources, dataset, predictions)

    folders = {name: job.folder.name for name, job in jobs.items()}
    groups = [sample.group for sample in dataset.samples]  # they decide the fusion's folds
    fingerprint = _digest([folders, contents, groups, config.model_dump(include={"ensemble", "serve"})])
    return Plan(config.model_copy(update={"members": members}), dataset, scored, jobs, fingerprint)


def _read(config: DataConfig, data: Path) -> Dataset:
    hints = Hints(
        coco_angle=config.coco_angle,
        format=config.format,
        encoding=config.encoding,
        images=Path(config.images).expanduser() if config.images else None,
        group_pattern=config.group_pattern,
    )
    dataset = read_dataset(data, rename=config.rename, ignore=config.ignore, hints=hints)
    return carve(dataset, data, {"val": config.val_share, "test": config.test_share}, config.split_seed)


def _with_sizes(dataset: Dataset) -> Dataset:
    samples = (
        replace(sample, size=image_size(sample.path))
        if sample.split and sample.path and not sample.size
        else sample
        for sample in dataset.samples
    )
    return replace(dataset, samples=tuple(samples))


def _levels(config: DataConfig, dataset: Dataset, data: Path, starts: Mapping[str, Start]) -> Levels:
    """The scaling of deep images: the recipe's, a frozen member's, or the one that fits the train split."""
    spans = {
        sample.path: image_span(sample.path) for sample in dataset.samples if sample.split and sample.path
    }
    frozen = {
        start.spec.levels for start in starts.values() if isinstance(start, Inheritance) and start.frozen
    }
    levels: Levels
    if config.levels != "auto":
        levels = config.levels
    elif len(frozen) > 1:
        raise UserError("The frozen members scale 16-bit and float images differently. Set data.levels.")
    elif frozen:
        [levels] = frozen
    else:
        levels = choose_levels(
            [spans[sample.path] for sample in dataset.split("train").samples if sample.path]
        )
    with Faults(data) as faults:
        for path, span in spans.items():
            if cause := misfit(span, levels):
                faults.add(path, None, f"{cause}, or set data.levels=image.")
    if levels:
        scaling = "each over its own range" if levels == "image" else "from {:g} to {:g}".format(*levels)
        log.info("16-bit and float images are scaled %s.", scaling)
    return levels


def _warn_of_shrinking(name: str, spec: MemberSpec, samples: Iterable[Sample]) -> None:
    lost = []
    for sample in samples:
        side = min(max(sample.size or (1,)), spec.tiling.size if spec.tiling else np.inf)
        lengths = sample.objects.boxes[:, 2] * spec.resize.zoom
        lost += (
            (lengths >= TINY) & (sample.objects.boxes[:, 2] * spec.resize.max_side / side < TINY)
        ).tolist()
    if np.mean(lost) > 0.05:
        log.warning(
            "%s: shrinking images to %d px leaves %.0f%% of the objects under %d px. Set data.tile=%d.",
            *(name, spec.resize.max_side, 100 * np.mean(lost), TINY, spec.resize.max_side),
        )


def _split_fingerprints(dataset: Dataset, data: Path) -> dict[str, str]:
    """A digest of each split's names, pixels and labels, once they are known to be fit for training."""
    splits = {name: dataset.split(name).samples for name in SPLITS}
    for name in ("train", "val"):
        if not any((~sample.objects.difficult).any() for sample in splits[name]):
            raise UserError(
                f"{data}: training needs a {name} split with at least one object. Add such images to it, "
                "or give the data without splits, and raydet carves them out."
            )
    used = [sample for samples in splits.values() for sample in samples]
    with ThreadPoolExecutor() as pool:
        with Faults(data) as faults:
            faults.found += filter(None, pool.map(_fault, used))
        return {
            name: _digest([dataset.classes, list(pool.map(_contents, samples))])
            for name, samples in splits.items()
            if samples
        }


def _fault(sample: Sample) -> str | None:
    if sample.path is None:
        return f"{sample.name}: has labels but no image file. Add the image, or set data.images."
    try:
        size = image_size(sample.path)
    except UserError as error:
        return str(error)
    if sample.size and sample.size != size:
        return f"{sample.path}: {size_mismatch(sample, size)}. Label the image as it is now."
    return None


def _contents(sample: Sample) -> list[Any]:
    assert sample.path
    objects = sample.objects
    labels = objects.boxes.round(6).tolist(), objects.labels.tolist(), objects.difficult.tolist()
    return [sample.name, sha256(sample.path), labels]


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]
