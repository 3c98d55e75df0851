"""Renaming, merging and ignoring classes."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from raydet.boxes import Detections, Ints
from raydet.data.faults import listing
from raydet.errors import UserError


def check_changes(
    source: Path, known: Collection[str], rename: Mapping[str, str], ignore: Collection[str]
) -> None:
    """Refuse a change that would do nothing, which is most likely a typing mistake."""
    if unknown := [name for name in [*rename, *ignore] if name not in known]:
        raise UserError(
            f"{source}: no class {listing(unknown)} to rename or ignore. It has {listing(sorted(known))}."
        )
    if both := [name for name in ignore if name in rename]:
        raise UserError(f"{source}: {listing(both)} is both renamed and ignored. Choose one.")
    if blank := [old for old, new in rename.items() if not new.strip()]:
        raise UserError(
            f"{source}: {listing(blank)} is renamed to nothing. Give a name, or ignore the class."
        )


def lookalikes(classes: Iterable[str]) -> list[list[str]]:
    """Sets of names that differ only in case or punctuation."""
    groups = defaultdict(list)
    for name in classes:
        groups[re.sub(r"[\s._-]", "", unicodedata.normalize("NFKC", name).casefold())].append(name)
    return [names for names in groups.values() if len(names) > 1]


def changed(names: Sequence[str], rename: Mapping[str, str], ignore: Collection[str]) -> list[str | None]:
    """Each class's new name, or None if it is ignored."""
    return [None if name in ignore else rename.get(name, name) for name in names]


def changed_towards(
    classes: Collection[str], names: Sequence[str], rename: Mapping[str, str], ignore: Collection[str]
) -> list[str | None]:
    """`changed`, but for the names that are among `classes`: a run's own boxes are renamed already."""
    return [
        name if name in classes else new
        for name, new in zip(names, changed(names, rename, ignore), strict=True)
    ]


def label_map(names: Sequence[str | None], classes: Sequence[str]) -> Ints:
    """Each name's index in `classes`, or -1 for None."""
    return np.array([-1 if name is None else classes.index(name) for name in names], dtype=np.int64)


def relabel(found: Detections, new_labels: Ints) -> Detections:
    """Boxes under the labels of a `label_map`, without the ignored ones."""
    found = Detections(found.boxes, new_labels[found.labels], found.scores, found.difficult, found.crowd)
    return found[found.labels >= 0] if -1 in new_labels else found
