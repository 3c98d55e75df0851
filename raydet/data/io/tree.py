"""The files of a data set: where its root, its labels and its images are."""

import logging
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from os.path import isdir, normpath
from pathlib import Path
from typing import Self

from raydet.data.dataset import SPLIT_NAMES
from raydet.data.names import (
    DRAWN,
    HEAT,
    IMAGE_FOLDERS,
    IMAGE_SUFFIXES,
    MEDIA_SUFFIXES,
    UNDECODED_SUFFIXES,
    subfolders,
)
from raydet.errors import UserError

log = logging.getLogger(__name__)

LABEL_FOLDER = re.compile(r"annotations|labels|labeltxt.*|annfiles", re.IGNORECASE)
IMAGE_FOLDER = re.compile("|".join(IMAGE_FOLDERS), re.IGNORECASE)
SPLIT_FOLDER = re.compile(
    rf"(?:obj_)?({'|'.join(SPLIT_NAMES)}|trainval)(?:\d*|_data|[_ -]?set)", re.IGNORECASE
)
HIDDEN = (".", "__MACOSX", "lost+found")
# DIOR and HRSC2016 hold some things twice. Beside the first folder, the others are not read.
SUPERSEDES = {"Oriented Bounding Boxes": ["Horizontal Bounding Boxes"], "FullDataSet": ["Train", "Test"]}


@dataclass(frozen=True)
class Tree:
    given: Path  # absolute: a folder, or one label file
    root: Path
    files: dict[str, Path]  # by their paths below `root`, sorted
    image_folder: Path | None = None  # where the user says that the images are
    zipped: bool = False
    beside: Path | None = None  # the folder of a zip that holds no images, where the rest of the data set is

    @classmethod
    def at(cls, path: Path, image_folder: Path | None = None) -> Self:
        """From a data set's folder, one of its label folders, or one label file."""
        given = unwrapped(path.absolute())
        folder = given if given.is_dir() else given.parent
        labels = folder.parent if split_of([folder.name]) else folder
        root, places = folder, [folder]
        if LABEL_FOLDER.fullmatch(labels.name):
            root = labels.parent
            places += [images / folder.relative_to(labels) for images in subfolders(root, *IMAGE_FOLDERS)]
        elif not given.is_dir():
            places += subfolders(root, *IMAGE_FOLDERS)
        # A single file may lie anywhere, such as in a home folder: do not search below it.
        files = {
            name: file
            for place in places
            for name, file in walk(place, root, deep=given.is_dir() or place != folder).items()
        }
        return cls(given, root, dict(sorted(files.items())), image_folder)

    def as_if_in(self, folder: Path) -> Self:
        """Zipped labels with the images that they would have around them, if unpacked in `folder`."""
        tops = {name.partition("/")[0] for name in self.files}  # such as train, of train/labels
        places = subfolders(folder, *IMAGE_FOLDERS, *tops)
        around = {name: file for place in places for name, file in walk(place, folder).items()}
        # Loose pictures, as among downloads, belong to the labels only if some are named like them.
        loose, stems = walk(folder, folder, deep=False), {file.stem for file in self.files.values()}
        if any(file.suffix.lower() in IMAGE_SUFFIXES and file.stem in stems for file in loose.values()):
            around |= loose
        media = {name: file for name, file in around.items() if file.suffix.lower() in MEDIA_SUFFIXES}
        return replace(self, files=dict(sorted((media | self.files).items())), beside=folder)

    @property
    def roots(self) -> list[Path]:
        """Where splits, class names and groups are looked for, in this order."""
        return [self.root, self.beside] if self.beside else [self.root]

    def name_of(self, path: Path) -> str | None:
        """Its path below the root, if it is there."""
        path, roots = Path(normpath(path)), map(normpath, self.roots)
        return next((path.relative_to(root).as_posix() for root in roots if path.is_relative_to(root)), None)

    @property
    def is_whole(self) -> bool:
        """Whether the user means the whole data set, and not one file or split of it."""
        return self.given.is_dir() and self.root in (self.given, self.given.parent)

    def labels(self, suffixes: Collection[str]) -> dict[str, Path]:
        if not self.given.is_dir():
            return {self.given.relative_to(self.root).as_posix(): self.given}
        return {name: file for name, file in self.files.items() if file.suffix.lower() in suffixes}

    @cached_property
    def media(self) -> dict[str, Path]:
        """All pictures and videos, whether or not raydet can decode them."""
        files = walk(self.image_folder, self.image_folder) if self.image_folder else self.files
        return {name: file for name, file in files.items() if file.suffix.lower() in MEDIA_SUFFIXES}

    @cached_property
    def undecoded(self) -> dict[str, Path]:
        """The pictures that raydet cannot decode, by their stems."""
        return {file.stem: file for file in self.media.values() if file.suffix.lower() in UNDECODED_SUFFIXES}

    @cached_property
    def images(self) -> dict[str, Path]:
        """By their paths below the image root. Image folders, if any, set them apart from masks."""
        images = {name: file for name, file in self.media.items() if file.suffix.lower() in IMAGE_SUFFIXES}
        for folder in () if self.image_folder else IMAGE_FOLDERS:
            if inside := [name for name in images if f"/{folder.lower()}/" in f"/{name.lower()}"]:
                return {below_image_root(name): images[name] for name in inside}
        return {below_image_root(name): file for name, file in images.items()}


def walk(folder: Path, root: Path, deep: bool = True, for_labels: bool = True) -> dict[str, Path]:
    """Absolute paths by their names below `root`, without hidden files and raydet's drawings.

    `for_labels` also leaves out the folders that are no part of a data set, such as runs and second copies.
    """
    # Not `Path.is_dir`, which raises for the impossible paths that a label file may state.
    files = _files(folder.absolute(), deep, for_labels, ()) if isdir(folder) else ()  # noqa: PTH112
    above = len(root.absolute().parts)  # `relative_to` would take as long as all the rest
    return dict(sorted(("/".join(file.parts[above:]), file) for file in files))


def _files(folder: Path, deep: bool, for_labels: bool, above: tuple[Path, ...]) -> Iterator[Path]:
    real = folder.resolve()
    if real in above or (for_labels and above and (folder / "run.json").exists()):
        return
    try:
        paths = list(folder.iterdir())
    except OSError as error:
        message = f"{folder}: {error.strerror}. Make it readable, or move it away."
        if for_labels or not above:
            raise UserError(message) from None
        log.warning("%s", message)
        return
    copies = {name for path in paths for name in SUPERSEDES.get(path.name, ()) if for_labels}
    for path in paths:
        if path.name.startswith(HIDDEN if for_labels else ".") or path.name.endswith((DRAWN, HEAT)):
            continue
        if not path.is_dir():
            yield path
        elif deep and path.name not in copies:
            yield from _files(path, deep, for_labels, (*above, real))


def unwrapped(path: Path) -> Path:
    """Unpacking an archive often leaves the data set as the only thing in a folder."""
    inside = [one for one in path.glob("*") if not one.name.startswith(HIDDEN)]
    if len(inside) == 1 and inside[0].is_dir() and not inside[0].is_symlink():
        name = inside[0].name
        if not (_has_role(name) or _has_role(path.name) or split_of([name])):
            return unwrapped(inside[0])
    return path


def _has_role(folder: str) -> bool:
    return bool(LABEL_FOLDER.fullmatch(folder) or IMAGE_FOLDER.fullmatch(folder))


def below_image_root(name: str) -> str:
    first, slash, rest = name.partition("/")
    return rest if slash and _has_role(first) else name


def without_roles(name: str) -> str:
    """`train/a.txt` for both `train/labels/a.txt` and `labels/train/a.txt`, and likewise for images."""
    *folders, file = name.split("/")
    return "/".join([*(folder for folder in folders if not _has_role(folder)), file])


def split_of(words: Iterable[str]) -> str | None:
    """The split that the first of these folders or words to name one names, as `valid` and `train2017` do."""
    match = next(filter(None, map(SPLIT_FOLDER.fullmatch, words)), None)
    return SPLIT_NAMES.get(match[1].lower(), "train") if match else None
