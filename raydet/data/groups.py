"""groups.csv: which images are alike, such as those of one flight or site."""

import logging
import unicodedata
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from raydet.data.dataset import Dataset
from raydet.data.faults import Faults, listing
from raydet.data.names import ImageIndex
from raydet.data.table import Table

log = logging.getLogger(__name__)


def with_groups(dataset: Dataset, labels: Path) -> Dataset:
    """The data set with the groups of the groups.csv in or beside `labels`, if there is one."""
    folder = labels.absolute() if labels.is_dir() else labels.absolute().parent
    path = (folder.parent if folder.name.lower() == "annotations" else folder) / "groups.csv"
    if not path.is_file() or path.samefile(labels):
        return dataset
    groups = _read(path, ImageIndex(sample.name for sample in dataset.samples))
    samples = tuple(replace(sample, group=groups.get(sample.name)) for sample in dataset.samples)
    if missing := [sample.name for sample in samples if sample.group is None]:
        log.warning("%s: gives no group for %s.", path, listing(missing, 5))
    splits = defaultdict(set)
    for sample in samples:
        if sample.group and sample.split:
            splits[sample.group].add(sample.split)
    if leaking := [group for group, found in splits.items() if len(found) > 1]:
        log.warning(
            "%s: %s are in more than one split, which flatters the scores.", path, listing(leaking, 5)
        )
    return replace(dataset, samples=samples)


def _read(path: Path, index: ImageIndex) -> dict[str, str]:
    """The file may also cover images that these labels do not, such as another split's."""
    table = Table(path, [("image", "group"), ("filename", "group")], ())
    groups: dict[str, str] = {}
    with Faults(path) as faults:
        for line, row in table.rows(faults):
            try:
                image = index.find(table.text(row, table.form[0]))
                group = unicodedata.normalize("NFKC", table.text(row, "group"))
                if image and group and groups.setdefault(image, group) != group:
                    raise ValueError(f"{image!r} is in both {groups[image]!r} and {group!r}. Keep it in one.")
            except ValueError as error:
                faults.add(path, line, error)
    return groups
