"""Formats with a label file for each image: pairing the two, and finding each image's split."""

import re
from collections.abc import Iterator
from functools import cached_property
from itertools import combinations, pairwise
from pathlib import Path, PurePosixPath, PureWindowsPath

from raydet.boxes import iou
from raydet.data.dataset import SPLIT_NAMES
from raydet.data.faults import listing
from raydet.data.io.collector import Image
from raydet.data.io.formats.lines import lines
from raydet.data.io.reading import Reading
from raydet.data.io.recognise import SUFFIXES, formats_of
from raydet.data.io.tree import Tree, split_of, without_roles
from raydet.data.names import FileIndex, ImageIndex, is_original, likeliest, list_files, stem, subfolders
from raydet.errors import UserError

NAME_FILES = ("classes.txt", "obj.names", "classes.names", "_darknet.labels", "labels.txt")
SAME_BOX = 0.95  # IoU
ONE_FILE = "Keep one of them, or give the folder of one set of labels, with --images."


class Sidecars:
    def __init__(self, reading: Reading, kind: str) -> None:
        self.reading, self.tree, self.kind = reading, reading.tree, kind
        _refuse_outer_folder(self.tree)
        self._names = {without_roles(name): name for name in self.tree.images}
        self._index = FileIndex(self._names)
        self._labelled: dict[str, str] = {}  # images, by the label file's name, which split lists may use
        self._parts: dict[str, dict[str, int]] = {}  # each image's label files, and their first rows

    def files(self) -> Iterator[tuple[str, Path]]:
        """Yield each label file to read, under its name without the suffix."""
        yield from self._label_files()
        self._check_parts()

    def _label_files(self) -> list[tuple[str, Path]]:
        """Notes and lists often lie among them."""
        files, found = self.tree.labels(SUFFIXES[self.kind]), []
        kinds = formats_of(files)
        others = set(kinds.values()) - {self.kind} if self.kind in kinds.values() else set()
        for name, file in files.items():
            with self.reading.at(file):
                key = _key(name)
                is_label = file == self.tree.given or (
                    kinds.get(name) not in others and self._images_for(key)
                )
                if not is_label and _is_known_aside(name):
                    continue
                if is_label or (
                    kinds.get(name) not in others and (name in kinds or without_roles(name) != name)
                ):
                    found.append((key, file))
                else:
                    self.reading.unread.append(name)
        return found

    def image(self, key: str, stated: str = "") -> Image:
        """The image of a label file. The name that is `stated` inside is often stale, so it comes second."""
        stated = PureWindowsPath(stated).name
        named = key if stem(key) != key else key + stated.removeprefix(stem(stated))
        name = self._find(named) or (stated and self._find(f"{key.rpartition('/')[0]}/{stated}".lstrip("/")))
        self._labelled[key] = name = name or named
        parts = self._parts.setdefault(name, {})
        if not all(_are_parts(key, other) for other in parts):
            raise ValueError(f"another file also labels {name!r}. {ONE_FILE}")
        image = self.reading.image(name)
        image.path, parts[key] = self.tree.images.get(name), image.boxes
        return image

    def _find(self, name: str) -> str | None:
        found = self._images_for(name)
        if len(found) > 1:
            raise ValueError(f"it could label any of {listing(found, 5)}. Rename or remove the other images.")
        return found[0] if found else None

    def _images_for(self, name: str) -> list[str]:
        matches = self._index.matches(name)
        if not matches:  # folders of any two names, such as img/ and ann/
            namesakes = self._index.namesakes(name)
            alike = [
                other for other in namesakes if _split(other) in (None, _split(name)) or not _split(name)
            ]
            above = PurePosixPath(name).parent.parent  # of a folder per class
            alike = [other for other in alike if PurePosixPath(other).parent == above] or alike
            alike = likeliest(alike, name)
            matches = alike if len(alike) == 1 and not self._has_own_label(alike[0]) else []
        return [self._names[match] for match in matches]

    def _has_own_label(self, image: str) -> bool:
        return stem(image) in self._keys

    @cached_property
    def _keys(self) -> set[str]:
        return set(map(_key, self.tree.labels(SUFFIXES[self.kind])))

    def add_backgrounds(self) -> None:
        """An image without a label file has no objects."""
        if self.tree.given.is_dir():
            labelled = set(self._labelled.values())
            copies = {name for name in self.tree.images if self._is_copy(name, labelled)}
            for name, path in self.tree.images.items():
                if name not in copies:
                    self.reading.image(name).path = path
            if copies:
                self.reading.notes.append(
                    "not used, as they have no labels and share their name with an image in another format: "
                    f"{listing(sorted(copies), 5)}."
                )
        self.reading.images = dict(sorted(self.reading.images.items()))

    def _is_copy(self, name: str, labelled: set[str]) -> bool:
        """Whether it is a JPEG's original, or a labelled original's JPEG, and so no background."""
        if name in labelled or not self._has_originals:
            return False
        twins = [
            self._names[other]
            for other in self._index.namesakes(name)
            if is_original(other) != is_original(name)
        ]
        return any(is_original(name) or twin in labelled for twin in twins)

    @cached_property
    def _has_originals(self) -> bool:
        """Asked first, as each of a thousand folders may hold a `0001.jpg`."""
        return any(map(is_original, self._names))

    def _check_parts(self) -> None:
        """Files that share an image must differ in classes and boxes, or they may be two versions."""
        for name, parts in self._parts.items():
            if len(parts) == 1:
                continue
            objects = self.reading.image(name).detections()
            pairs = list(combinations((objects[a:b] for a, b in pairwise([*parts.values(), None])), 2))
            if any(set(one.labels) & set(other.labels) for one, other in pairs):
                shared = "class"
            elif any((iou(one.boxes, other.boxes) > SAME_BOX).any() for one, other in pairs):
                shared = "box"
            else:
                continue
            cause = f"the label files {listing(parts)} hold the same {shared} for {name!r}"
            self.reading.faults.add(self.tree.given, None, f"{cause}. {ONE_FILE}")

    def finish(self) -> None:
        """Add the backgrounds, and take the splits from lists or else from folders."""
        self.add_backgrounds()
        lists = next(filter(None, map(split_lists, self.tree.roots)), []) if self.tree.is_whole else []
        lists = [path for path in lists if path.parent != self.tree.root or path.stem not in self._labelled]
        for path in lists:
            split = SPLIT_NAMES.get(path.stem.lower())
            for line, entry, image in self.listed(path):
                with self.reading.at(path, line, repr(entry)):
                    if split or image.split != "val":  # trainval is train, less val
                        image.assign(split or "train")
        if not lists and self.tree.given.is_dir():
            for key, name in self._labelled.items():
                self.reading.image(name).split = _split(key)
            for name, image in self.reading.images.items():
                image.split = _split(name) or image.split

    def below(self, folder: Path) -> list[tuple[str, Image]]:
        """The images in a folder, and those whose label files are in the folder that mirrors it."""
        prefix = without_roles(f"{self.tree.name_of(folder)}/").removeprefix("./")
        keys = {name: key for key, name in self._labelled.items()}
        return [
            (name, image)
            for name, image in self.reading.images.items()
            if without_roles(name).startswith(prefix) or keys.get(name, "").startswith(prefix)
        ]

    def listed(self, path: Path) -> list[tuple[int, str, Image]]:
        """The images that a list names, one a line."""
        keys, images, found = ImageIndex(self._labelled), ImageIndex(self.reading.images), []
        for line, text in lines(path, named=True):
            entry = re.sub(r"\s+\S+\.xml$", "", text)  # PaddleDetection adds the label file
            with self.reading.at(path, line, repr(entry)):
                name = images.find(entry) if stem(entry) != entry else None
                if name is None and (key := keys.find(without_roles(entry.replace("\\", "/")))):
                    name = self._labelled[key]
                name = name or images.find(entry)
                if name is None and self.tree.images:
                    raise ValueError("there is no such image or label file. Add it, or remove the line.")
                found.append((line, entry, self.reading.image(name or entry)))
        return found


def _refuse_outer_folder(tree: Tree) -> None:
    """From above a data set, its splits and class names would be missed."""
    marks = (re.fullmatch(r"(.*/)?(imagesets/.*|data\.ya?ml)", name, re.IGNORECASE) for name in tree.files)
    roots = {mark[1] or "" for mark in marks if mark}
    if tree.is_whole and roots and "" not in roots:
        fix = f"Unpack it, and give its {min(roots)}" if tree.zipped else f"Give {tree.root / min(roots)}"
        raise UserError(f"{tree.root}: the data set is further down. {fix}.")


def _key(name: str) -> str:
    return without_roles(name).removesuffix(Path(name).suffix)


def _are_parts(key: str, other: str) -> bool:
    """Whether two label files may each hold a part of one image's objects, as in a folder per class."""
    return (
        key != other and PurePosixPath(key).name == PurePosixPath(other).name and _split(key) == _split(other)
    )


def _split(name: str) -> str | None:
    return split_of(name.split("/")[:-1])


def _is_known_aside(name: str) -> bool:
    path = Path(name.lower())
    is_list = "imagesets" in path.parts or (len(path.parts) == 1 and split_of([path.stem]) is not None)
    return (path.suffix == ".txt" and is_list) or path.name in NAME_FILES or path.name.startswith("readme.")


def split_lists(root: Path) -> list[Path]:
    """The list files, with `trainval` last."""
    sets = subfolders(root, "ImageSets")
    for folder in [*(main for one in sets for main in subfolders(one, "Main")), *sets, root]:
        files = list_files(folder, {".txt"}, "*").values()
        lists = [file for file in files if file.stem.lower() in SPLIT_NAMES]
        if lists := lists + [file for file in files if file.stem.lower() == "trainval"]:
            return lists
    return []
