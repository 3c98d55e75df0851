"""Reading a labelled data set, in whichever format it is."""

import logging
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from importlib import import_module
from pathlib import Path

from raydet.boxes import Detections, all_upright, is_upright
from raydet.data.classes import changed, check_changes, label_map, lookalikes, relabel
from raydet.data.dataset import Dataset
from raydet.data.faults import Faults, listing
from raydet.data.io.archives import unpacked
from raydet.data.io.documents import read_documents
from raydet.data.io.groups import leaking_groups, with_groups
from raydet.data.io.reading import Reading
from raydet.data.io.recognise import SAME_AS, recognise
from raydet.data.io.tree import Tree
from raydet.data.names import IMAGE_SUFFIXES, find_file
from raydet.errors import UserError
from raydet.files import encoded_as
from raydet.hints import Hints

log = logging.getLogger(__name__)

FILE_PER_IMAGE = ("voc", "dota", "yolo", "labelme")


def read_dataset(
    path: Path | str,
    *,
    rename: Mapping[str, str] = {},
    ignore: Collection[str] = (),
    hints: Hints | None = None,
    warn: bool = True,
) -> Dataset:
    """Read a folder, a zip or a label file, in any format of docs/data.md. Classes are sorted by name.

    `rename` and `ignore` take the names that the files use. Two classes given one name are merged.
    """
    return read_with_original(Path(path), rename, ignore, hints or Hints(), warn)[0]


def read_with_original(
    path: Path, rename: Mapping[str, str], ignore: Collection[str], hints: Hints, warn: bool = True
) -> tuple[Dataset, Dataset | None]:
    """As `read_dataset`, and if that changes classes, the data set with the classes of its files too."""
    if not path.exists():
        raise UserError(f"{path}: no such file or folder. Check the path.")
    with encoded_as(hints.encoding), _tree(path, hints) as tree:
        original = _read(path, tree, hints)
        check_changes(path, original.classes, rename, ignore)
        root = next((root for root in tree.roots if find_file(root, "groups.csv")), tree.root)
        dataset = with_groups(change_classes(original, rename, ignore), root, hints.group_pattern)
    for warning in _warnings(dataset) if warn else ():
        log.warning("%s: %s", path, warning)
    return dataset, change_classes(original, {}, ()) if rename or ignore else None


@contextmanager
def _tree(path: Path, hints: Hints) -> Iterator[Tree]:
    with ExitStack() as stack:
        folder = stack.enter_context(unpacked(path, hints.encoding))
        images = stack.enter_context(unpacked(hints.images, hints.encoding)) if hints.images else None
        if images and not images.is_dir():
            raise UserError(f"{images}: no such folder of images. Check the path.")
        tree = replace(Tree.at(folder, images), zipped=folder != path)
        if tree.zipped and not any(file.suffix.lower() in IMAGE_SUFFIXES for file in tree.files.values()):
            tree = tree.as_if_in(path.absolute().parent)
        yield tree


def _read(path: Path, tree: Tree, hints: Hints) -> Dataset:
    kind = SAME_AS.get(hints.format, hints.format) if hints.format else recognise(tree)
    # Loaded on demand: some need OpenCV, Pillow or YAML, which take longer to load than a CSV file to score.
    reader = import_module(f"raydet.data.io.formats.{kind.replace('-', '_')}")
    with Faults(path) as faults:
        reading = Reading(tree, hints, faults)
        if kind in FILE_PER_IMAGE:
            reader.read_labels(reading)
        else:
            read_documents(reading, kind, reader.read_labels)
    for image in reading.images.values():
        image.size = image.size or (None if image.path else hints.image_size)
    dataset = reading.dataset()
    if not dataset.samples:
        notes = "".join(f"\n  {note}" for note in dataset.notes)
        raise UserError(
            f"{path}: read as {kind}, names no image. Give labels that do, or check --format.{notes}"
        )
    return dataset


def _warnings(dataset: Dataset) -> list[str]:
    found = list(dataset.notes)
    if dataset.splits and (left := [sample.name for sample in dataset.samples if sample.split is None]):
        found.append(f"these images are in no split: {listing(left, 5)}.")
    if flat := [sample.name for sample in dataset.samples if not sample.objects.boxes[:, 3].all()]:
        found.append(f"boxes without area, which no detector can find, are in {listing(flat, 5)}.")
    if leaking := leaking_groups(dataset):
        found.append(
            f"the groups {listing(leaking, 5)} are in more than one split, which flatters the scores."
        )
    return found + [
        f"the classes {listing(names)} look alike. If they are one, merge them by renaming."
        for names in lookalikes(dataset.classes)
    ]


def change_classes(dataset: Dataset, rename: Mapping[str, str], ignore: Collection[str]) -> Dataset:
    """The data set with its classes changed and sorted, and upright if all the boxes that remain are."""
    names = changed(dataset.classes, rename, ignore)
    classes = tuple(sorted({name for name in names if name is not None}))
    labels = label_map(names, classes)
    objects = [relabel(sample.objects, labels) for sample in dataset.samples]
    oriented = not is_upright(Detections.concatenate(objects).boxes).all()
    samples = tuple(
        replace(sample, objects=boxes)
        for sample, boxes in zip(dataset.samples, objects if oriented else all_upright(objects), strict=True)
    )
    return Dataset(classes, samples, oriented, dataset.notes)
