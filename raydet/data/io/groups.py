"""Which images are alike, such as those of one flight or site: from a groups.csv, or from their names."""

import re
import unicodedata
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from raydet.data.dataset import Dataset
from raydet.data.faults import Faults, listing
from raydet.data.io.table import Table, as_text, write_table
from raydet.data.names import ImageIndex, find_file
from raydet.errors import UserError


def with_groups(dataset: Dataset, root: Path, pattern: str | None = None) -> Dataset:
    """The data set with the groups of `root`'s groups.csv, and of `pattern` for the images that it lacks."""
    names, path = [sample.name for sample in dataset.samples], find_file(root, "groups.csv")
    if not pattern and not path:
        return dataset
    groups = _matches(pattern, names) if pattern else {}
    groups |= _read(path, ImageIndex(names)) if path else {}
    samples = tuple(replace(sample, group=groups.get(sample.name)) for sample in dataset.samples)
    missing = [name for name in names if name not in groups]
    source = "groups.csv" if path else f"the pattern {pattern}"
    notes = [f"{source} gives no group for {listing(missing, 5)}."] if missing else []
    return replace(dataset, samples=samples, notes=(*dataset.notes, *notes))


def leaking_groups(dataset: Dataset) -> list[str]:
    splits = defaultdict(set)
    for sample in dataset.samples:
        if sample.group and sample.split:
            splits[sample.group].add(sample.split)
    return [group for group, found in splits.items() if len(found) > 1]


def write_groups(path: Path, dataset: Dataset) -> None:
    """An image that is like no other is a group of its own."""
    rows = ([as_text(sample.name), as_text(sample.group or sample.name)] for sample in dataset.samples)
    write_table(path, ["image", "group"], rows)


def _matches(pattern: str, names: list[str]) -> dict[str, str]:
    """The text that the pattern finds in each name, or that its brackets do."""
    try:
        matches = {name: match for name in names if (match := re.search(pattern, name))}
    except re.error as error:
        raise UserError(
            f"The group pattern {pattern} is not a regular expression: {error}. Correct it."
        ) from None
    if not matches:
        raise UserError(f"The group pattern {pattern} fits none of {listing(names, 3)}. Correct it.")
    return {name: "/".join(match.groups("")) or match[0] for name, match in matches.items()}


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
