"""YOLO's data.yaml, or Darknet's .data file.

Their paths are often those of another machine, and a `download` script is never run.
"""

from dataclasses import dataclass, replace
from os.path import commonpath, exists, normpath
from pathlib import Path, PureWindowsPath
from typing import Any

from raydet.data.dataset import SPLIT_NAMES
from raydet.data.faults import listing
from raydet.data.io.class_names import names_in, read_names
from raydet.data.io.formats.darknet import data_files, read_data_file
from raydet.data.io.sidecars import split_lists
from raydet.data.io.tree import IMAGE_FOLDER, Tree, split_of, walk
from raydet.data.names import IMAGE_SUFFIXES, list_files
from raydet.errors import UserError
from raydet.safe_yaml import read_yaml

SUFFIXES = {".yaml", ".yml"}
USUAL = ("data", "dataset")


@dataclass(frozen=True)
class Settings:
    file: Path
    names: dict[int, str] | None
    key_points: bool  # they follow the box on each line
    splits: list[tuple[str, Path]]  # each a folder of images, or a list of them
    tree: Tree
    notes: list[str]


def find_settings(tree: Tree) -> Settings | None:
    """The file that was given, or the one at the data set's root."""
    if tree.given.suffix.lower() in (*SUFFIXES, ".data") and not tree.given.is_dir():
        return _read(tree.given, Tree.at(tree.given.parent, tree.image_folder))
    if not (file := next(filter(None, map(_file_for, tree.roots)), None)):
        return None
    settings = _read(file, tree)
    whole = tree.is_whole and file.parent in tree.roots
    return settings if whole else replace(settings, splits=[], tree=tree, notes=[])


def _file_for(root: Path) -> Path | None:
    files = list(list_files(root, SUFFIXES, "*").values())
    if not files and split_of([root.name]):  # one split of a Roboflow export
        files = list(list_files(root.parent, SUFFIXES, "data.*").values())
    usual = [file for file in files if file.stem.lower() in USUAL]
    files = usual or [file for file in files if _describes(file)] or data_files(root)
    if len(files) > 1:
        raise UserError(f"{root}: both {listing(file.name for file in files)} name classes. Give one.")
    return files[0] if files else None


def _describes(file: Path) -> bool:
    """Whether a file of any other name, such as a recipe, is the settings of images that are here."""
    content = read_yaml(file, as_text=True)
    if not isinstance(content, dict) or "names" not in content:
        return False
    return any(_locate(file, content, entry) for _, entry in _entries(file, content))


def _read(file: Path, tree: Tree) -> Settings:
    if file.suffix.lower() in SUFFIXES:
        content = read_yaml(file, as_text=True)
        names: dict[int, str] | None = names_in(content, file)
    else:
        content, names = _read_darknet(file)
    notes = []
    splits: dict[Path, str] = {}
    for split, entry in _entries(file, content):
        if not (place := _locate(file, content, entry)):
            notes.append(f"{file.name} has {entry!r} as {split}, but there is no such folder or list.")
        elif splits.setdefault(place, split) != split:
            notes.append(
                f"{file.name} has {entry!r} as {split} too, which would leak: it is {splits[place]}."
            )
    if not all(map(tree.name_of, splits)):
        folders = [place.parent if place.is_file() else place for place in splits]
        folders += [_labels_of(folder) for folder in folders]
        root = Path(commonpath(folders))
        files = {name: one for folder in folders for name, one in walk(folder, root).items()}
        if tree.beside:  # the labels are still those of the zip
            images = {name: one for name, one in files.items() if one.suffix.lower() in IMAGE_SUFFIXES}
            tree = replace(tree, files=dict(sorted((images | tree.labels({".txt"})).items())), beside=root)
        else:
            tree = Tree(root, root, dict(sorted(files.items())), tree.image_folder)
    places = [(split, place) for place, split in splits.items()]
    return Settings(file, names, "kpt_shape" in content, places, tree, notes)


def _read_darknet(file: Path) -> tuple[dict[str, Any], dict[int, str] | None]:
    """The settings as data.yaml would have them, and the names if their file is here."""
    content = read_data_file(file)
    names = _locate(file, content, content.get("names", ""))
    stated = {
        place: split for split, entry in _entries(file, content) if (place := _locate(file, content, entry))
    }
    for path in split_lists(file.parent) if stated else ():  # Darknet has no key for test.txt
        split = SPLIT_NAMES.get(path.stem.lower())
        if split and split not in stated.values() and Path(normpath(path)) not in stated:
            content[split] = path.relative_to(file.parent).as_posix()
    return content, read_names(names) if names and names.is_file() else None


def _entries(file: Path, content: dict[str, Any]) -> list[tuple[str, str]]:
    """Each split's paths, train's first."""
    found = []
    for key, split in SPLIT_NAMES.items():
        value = content.get(key, [])
        for entry in value if isinstance(value, list) else [value]:
            if not isinstance(entry, str) or not entry.isprintable() or len(entry) > 250:
                raise UserError(f"{file}: {key} is not a path or a list of paths. Correct it.")
            if entry not in ("", "null", "~"):
                found.append((split, entry))
    return found


def _locate(file: Path, content: dict[str, Any], entry: str) -> Path | None:
    parts, here = PureWindowsPath(entry).parts, file.parent
    stated = entry.replace("\\", "/")
    # Roboflow writes ../train/images for a folder that is beside the file.
    places = [here / stated.removeprefix("../"), here / str(content.get("path", "")) / stated, here / stated]
    places += [
        here.joinpath(*parts[start:])
        for start in range(1, len(parts))
        if not IMAGE_FOLDER.fullmatch("/".join(parts[start:]))  # alone, that could be any split's
    ]
    return next((Path(normpath(one)) for one in places if any(map(exists, (one, _labels_of(one))))), None)


def _labels_of(images: Path) -> Path:
    """Ultralytics' rule: the last `images` in the path becomes `labels`."""
    before, found, after = f"{images.as_posix()}/".rpartition("/images/")
    return Path(f"{before}/labels/{after}") if found else images
