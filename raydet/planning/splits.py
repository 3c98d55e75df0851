"""The splits that a run folder has already, which mended labels must not change."""

import logging
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from raydet.config import DataConfig
from raydet.data.dataset import SPLITS, Dataset, Sample
from raydet.data.faults import Faults
from raydet.data.io.table import Table
from raydet.data.splits import has_objects
from raydet.planning.record import read_record
from raydet.safe_yaml import read_yaml
from raydet.storage import Store

log = logging.getLogger(__name__)


def carving(config: DataConfig) -> dict[str, Any]:
    """The settings that decide carved splits."""
    return config.model_dump(include={"val_share", "test_share", "split_seed", "group_pattern"})


def kept_splits(dataset: Dataset, config: DataConfig, past: Mapping[str, str], out: Store) -> Dataset | None:
    """`dataset` with the splits that the folder's last run carved from the same images, if they fit."""
    if {"val", "test"} <= {*dataset.splits} or not (record := read_record(out, "run")):
        return None
    files = labels, groups, recipe = [out.path / name for name in ("labels.csv", "groups.csv", "config.yaml")]
    out.pull(*files)
    if not (labels.is_file() and recipe.is_file()):
        return None
    # Format 1 has the settings only in its recipe, which a user may have edited since.
    if carving(config) != (record.get("carving") or carving(DataConfig(**read_yaml(recipe).get("data", {})))):
        return None
    splits, tied = _column(labels, "split"), _column(groups, "group") if groups.is_file() else {}
    if {*splits.values()} <= {"", *dataset.splits}:  # nothing was carved that is still lacking
        return None
    if not (kept := _with(dataset, splits, tied, past)):
        log.warning(
            "%s: its splits no longer fit the data, so they are carved anew, with other test images.", out
        )
    return kept


def _with(
    dataset: Dataset, splits: Mapping[str, str], tied: Mapping[str, str], past: Mapping[str, str]
) -> Dataset | None:
    if splits.keys() != {sample.name for sample in dataset.samples}:
        return None
    origin = "train" if "train" in dataset.splits else None
    carved = {"train"} | {*SPLITS} - {*dataset.splits}

    def fits(sample: Sample, split: str) -> bool:
        if sample.split != origin:
            return split == (sample.split or "")
        return split in carved and SPLITS.index(split) <= SPLITS.index(past.get(sample.name, "test"))

    if not all(fits(sample, splits[sample.name]) for sample in dataset.samples):
        return None
    kept = replace(
        dataset, samples=tuple(replace(one, split=splits[one.name] or None) for one in dataset.samples)
    )
    stated = {
        (one.group, tied.get(one.name, one.name))
        for one in dataset.samples
        if one.group and one.split == origin
    }
    if len(stated) > len(dict(stated)):  # a group has images that were not tied then
        return None
    if "train" not in kept.splits or not has_objects(kept, carved):
        return None
    sizes = Counter(tied.values())  # carving gave near-duplicates groups, which the fusion's folds follow
    samples = (
        replace(new, group=tied[new.name])
        if old.split == origin and sizes[tied.get(new.name, "")] > 1
        else new
        for old, new in zip(dataset.samples, kept.samples, strict=True)
    )
    return replace(kept, samples=tuple(samples))


def _column(path: Path, name: str) -> dict[str, str]:
    """By image."""
    table = Table(path, [("image", name)], ())
    with Faults(path) as faults:
        return {table.text(row, "image"): table.text(row, name) for _, row in table.rows(faults)}
