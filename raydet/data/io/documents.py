"""Formats whose files each label many images: finding those images, and joining the files."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath

from raydet.data.io.collector import Image
from raydet.data.io.reading import Reading
from raydet.data.io.recognise import SUFFIXES, format_of
from raydet.data.io.tree import LABEL_FOLDER, below_image_root, split_of, walk
from raydet.data.names import IMAGE_FOLDERS, IMAGE_SUFFIXES, FileIndex, subfolders

# COCO's other files, for the same images as its instances.
NOT_INSTANCES = ("captions_", "image_info_", "panoptic_", "person_keypoints_", "stuff_")
NO_PREFIX = PurePosixPath()


class Finder:
    """Looks for one label file's images in the places that tools put them, the likeliest first."""

    def __init__(self, document: Path, given: Path | None, beside: Path | None) -> None:
        folder = document.absolute().parent
        bases = [given.absolute()] if given else [folder]
        if not given and LABEL_FOLDER.fullmatch(folder.name):
            bases.append(folder.parent)
        if not given and beside:
            bases.append(beside)
        own = [word for word in _words(document) if not LABEL_FOLDER.fullmatch(word)]  # such as train2017
        self._places: list[tuple[Path, bool]] = []
        for base in bases:
            images = subfolders(base, *IMAGE_FOLDERS)
            named = [sub for one in (*images, base) for sub in subfolders(one, *filter(_is_subset, own))]
            self._places += [(one, True) for one in named]
            self._places += [(base, bool(given)), *((one, True) for one in images)]
            self._places += [(one, False) for one in subfolders(base, "data")]  # FiftyOne's
        self._listed: dict[tuple[Path, PurePosixPath], tuple[FileIndex, dict[str, Path]]] = {}

    def __call__(self, name: str) -> Path | None:
        for index, files in self._listings(PurePosixPath(name).parent):
            if match := index.find(name):
                return files[match]
        return None

    def _listings(self, parent: PurePosixPath) -> Iterator[tuple[FileIndex, dict[str, Path]]]:
        """The folder that a name states comes before any namesake elsewhere."""
        stated = [(place / parent, False, parent) for place, _ in self._places if parent.parts]
        for folder, deep, prefix in [*stated, *((*place, NO_PREFIX) for place in self._places)]:
            key = folder, prefix
            if key not in self._listed:
                files = {
                    str(prefix / name) if prefix.parts else name: file
                    for name, file in walk(folder, folder, deep).items()
                    if file.suffix.lower() in IMAGE_SUFFIXES
                }
                self._listed[key] = FileIndex(files), files
            yield self._listed[key]


def read_documents(reading: Reading, kind: str, read: Callable[[Path, Reading, Finder], None]) -> None:
    """Read every file of this kind. In a folder, a file's name or folder gives its split."""
    tree, documents = reading.tree, _documents(reading, kind)
    images: dict[str, Image] = {}
    owners: dict[Path, tuple[str, Path]] = {}
    for document, file in documents.items():
        reading.images, find = {}, Finder(file, tree.image_folder, tree.beside)
        with reading.at(file):
            read(file, reading, find)
        split = split_of([*document.split("/")[:-1], *_words(file)]) if tree.given.is_dir() else None
        for name, image in reading.images.items():
            with reading.at(file):
                image.path, image.split = find(name), image.split or split
                if image.path and (owner := owners.setdefault(image.path, (name, file))) != (name, file):
                    other = repr(owner[0]) + (f" of {owner[1].name}" if owner[1] != file else "")
                    raise ValueError(
                        f"{other} and {name!r} are both {image.path}. Label it once, by one name."
                    )
                if len(documents) > 1 and image.path and (below := tree.name_of(image.path)):
                    name = below_image_root(below)
                images[f"{document.removesuffix(file.suffix)}/{name}" if name in images else name] = image
    reading.images = images


def _documents(reading: Reading, kind: str) -> dict[str, Path]:
    files = reading.tree.labels(SUFFIXES[kind])
    own = {name: file for name, file in files.items() if format_of(file) == kind}
    chosen = (
        {name: file for name, file in own.items() if not file.name.startswith(NOT_INSTANCES)} or own or files
    )
    reading.unread += [
        name for name in files if name not in chosen and Path(name).name.lower() != "groups.csv"
    ]
    return chosen


def _words(document: Path) -> list[str]:
    return re.split(r"[\s._-]+", document.stem)


def _is_subset(word: str) -> bool:
    return bool(split_of([word])) or word == "default"
