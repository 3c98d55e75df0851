"""Telling label formats apart, from the start of each file."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from pathlib import Path

from raydet.data.io.tree import Tree
from raydet.errors import UserError

SUFFIXES = {
    "voc": {".xml"},
    "cvat": {".xml"},
    "dota": {".txt"},
    "yolo": {".txt"},
    "coco": {".json"},
    "labelme": {".json"},
    "label-studio": {".json"},
    "csv": {".csv", ".tsv"},
}
SAME_AS = {"rolabelimg": "voc", "yolo-obb": "yolo", "x-anylabeling": "labelme", "coco-bbox": "coco"}
HEAD = 1 << 16  # bytes

_NUMBER = rb"[-+.\d][-+.,\deE]*[ \t]+"
_SIGNS = {  # the first that is found decides
    ".xml": {"cvat": rb"<annotations[\s>]", "voc": rb"(?i)<(\w+:)?(annotation|hrsc_image)[\s>/]"},
    ".json": {
        "labelme": rb'"(shapes|imagePath)"\s*:',
        "label-studio": rb'(?s)"(result|file_upload|original_width)"\s*:|\A\W*\[\s*\{.*"data"\s*:',
        "coco": rb'(?s)\A[^\[{]*\{.*"(images|annotations)"\s*:',
    },
    ".txt": {
        "dota": rb"(?m)^\W{0,3}(imagesource:|gsd:)|^[^\w\n]{0,9}(%s){8}([^-+.\d\s]|\d+[ \t]+\d\s*$)"
        % _NUMBER,
        "yolo": rb"(?m)^[^\w\n]{0,9}(%s){4}[-.\d]" % _NUMBER,
    },
    # Predictions, which have scores, often lie beside the labels.
    ".csv": {"csv": rb"(?im)^(?!.*\bscore\b)(?=.*\bclass\b).*\b(cx|xmin)\b"},
}
_SIGNS[".tsv"] = _SIGNS[".csv"]


def format_of(file: Path) -> str | None:
    if not (signs := _SIGNS.get(file.suffix.lower())):
        return None
    try:
        with file.open("rb") as opened:
            head = opened.read(HEAD).replace(b"\0", b"")  # the signs are ASCII, even in UTF-16
    except OSError:
        return None  # its reader will say why
    head = head.replace(b"\r", b"\n")
    return next((name for name, sign in signs.items() if re.search(sign, head)), None)


def formats_of(files: Mapping[str, Path]) -> dict[str, str]:
    """The format of each file that shows one. Text goes by its folder, as a damaged line may mislead."""
    found = {name: kind for name, file in files.items() if (kind := format_of(file))}
    texts = {name: files[name].parent for name, kind in found.items() if kind in ("dota", "yolo")}
    votes: defaultdict[Path, Counter[str]] = defaultdict(Counter)
    for name, folder in texts.items():
        votes[folder][found[name]] += 1
    return found | {name: votes[folder].most_common(1)[0][0] for name, folder in texts.items()}


def recognise(tree: Tree) -> str:
    if not tree.given.is_dir():
        return format_of(tree.given) or _by_suffix(tree.given)
    found = {kind: name for name, kind in reversed(formats_of(tree.files).items())}
    if len(found) > 1:
        kinds = " and ".join(f"{kind} ({name})" for kind, name in sorted(found.items()))
        raise UserError(
            f"{tree.given}: holds labels as {kinds}. Choose one with --format (data.format in a recipe)."
        )
    if not found:
        raise UserError(
            f"{tree.given}: no labels here in a format that raydet knows: {', '.join(SUFFIXES)}. Give "
            "the folder that holds both labels and images, or name the format with --format."
        )
    return next(iter(found))


def _by_suffix(file: Path) -> str:
    """For a file that shows no sign: the likeliest reader says best what is wrong with it."""
    suffix = file.suffix.lower()
    if suffix in (".rar", ".7z", ".gz", ".tar", ".xlsx", ".xls"):
        raise UserError(
            f"{file}: not a label file. Unpack an archive that is not a zip, and save a workbook as CSV."
        )
    if suffix == ".txt" and not file.stat().st_size:
        return "yolo"
    return {".xml": "voc", ".json": "coco", ".yaml": "yolo", ".yml": "yolo", ".data": "yolo"}.get(
        suffix, "csv"
    )
