"""The layout that the writers share: `images/SPLIT/NAME`, and label files that mirror it."""

import shutil
from pathlib import Path

from raydet.data.dataset import UNSPLIT, Dataset, Sample
from raydet.data.io.tree import split_of, without_roles
from raydet.data.names import stem
from raydet.errors import UserError


def laid_out(folder: Path, dataset: Dataset) -> list[tuple[str, Sample]]:
    """Copy the images, and return each sample under its path below `images`.

    They are copies, not links, because some trainers rewrite the images that they are given.
    """
    placed: dict[str, tuple[str, Sample]] = {}
    for sample in dataset.samples:
        *parents, file = without_roles(sample.name).split("/")
        if sample.path:
            file = stem(file) + sample.path.suffix
        # A name from a label file must not lead out of the folder, nor claim another split.
        parents = [part.replace(":", "") for part in parents if not split_of([part])]
        parts = [sample.split or UNSPLIT] if dataset.splits else []
        name = "/".join(filter(None, (part.lstrip(".") for part in [*parts, *parents, file])))
        other = placed.setdefault(stem(name).casefold(), (name, sample))[1]
        if other is not sample:
            raise UserError(f"{other.name!r} and {sample.name!r} would share one label file. Rename one.")
    for name, sample in placed.values():
        if sample.path:
            (folder / "images" / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(sample.path, folder / "images" / name)
    return list(placed.values())


def write_file(folder: Path, image: str, text: str) -> None:
    path = folder / f"{stem(image)}.txt"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
