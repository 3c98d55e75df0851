"""Pascal VOC and roLabelImg: an XML file per image, and lists of each split's images in `ImageSets`."""

from collections.abc import Sequence
from pathlib import Path, PureWindowsPath
from xml.etree.ElementTree import Element

from raydet.boxes import from_polygon
from raydet.data.collector import Collector, Image, box_between
from raydet.data.dataset import SPLIT_NAMES, Dataset
from raydet.data.faults import Faults, flag, number
from raydet.data.names import IMAGE_FOLDERS, IMAGE_SUFFIXES, ImageIndex, list_files, stem, subfolders
from raydet.data.xml import line_of, read_xml, text_of
from raydet.errors import UserError
from raydet.files import read_text

CORNERS = [f"{axis}{corner}" for corner in "1234" for axis in "xy"]


def read_labels(path: Path) -> Dataset:
    """From a data set's folder, its `Annotations` folder, or a single XML file."""
    path = path.absolute()
    folder = path if path.is_dir() else path.parent
    root = folder.parent if folder.name.lower() == "annotations" else folder
    folder = (subfolders(root, "Annotations") or [folder])[0]
    pattern = "**/*" if path.is_dir() else "*"
    documents = _documents(folder) if path.is_dir() else {path.name: path}
    found = [list_files(images, IMAGE_SUFFIXES) for images in subfolders(root, *IMAGE_FOLDERS)]
    files = next(filter(None, found), None) or list_files(folder, IMAGE_SUFFIXES, pattern)

    collector, index = Collector(), ImageIndex(files)
    with Faults(path) as faults:
        names = {}  # by the XML file's stem, which is how the split lists refer to an image
        for document, file in documents.items():
            names[document[:-4]] = _read_document(file, document[:-4], index, collector, faults)
        if path.is_dir():
            for name in files:  # an image without an XML file is a background
                collector.image(name)
            _read_splits(root, names, bool(files), collector, faults)
    for name, image in collector.images.items():
        image.path = files.get(name)
    collector.images = dict(sorted(collector.images.items()))
    return collector.dataset()


def _documents(folder: Path) -> dict[str, Path]:
    documents = list_files(folder, {".xml"})
    if not documents:
        raise UserError(f"{folder}: no XML labels here. Give a VOC or roLabelImg folder, or a CSV file.")
    for file in documents.values():
        if file.parent != folder and file.parent.name.lower() == "annotations":
            raise UserError(f"{folder}: the data set is further down. Give {file.parent.parent}.")
    return documents


def _read_document(path: Path, name: str, index: ImageIndex, collector: Collector, faults: Faults) -> str:
    """Collect one file's objects, and return its image's name."""
    root = read_xml(path, faults)
    try:
        if root is None:
            collector.image(name)  # so that a split list that names it is no second fault
            return name
        if root.tag != "annotation":
            raise ValueError(f"the root element is <{root.tag}>, not VOC's <annotation>. Move the file away.")
        # <filename> is often stale, so the XML file's own name comes first.
        stated = PureWindowsPath(text_of(root, "filename")).name
        with_suffix = name + stated.removeprefix(stem(stated))
        name = index.find(with_suffix) or (stated and index.find(stated)) or with_suffix
        if name in collector.images:
            raise ValueError(f"another XML file also labels {name!r}. Name each file after its own image.")
        image = collector.image(name)
        width, height = (
            round(number(text_of(root, f"size/{side}") or "0", side)) for side in ("width", "height")
        )
        image.size = (width, height) if min(width, height) > 0 else None
    except ValueError as error:
        faults.add(path, None, error)
        return name
    for element in root.iter("object"):
        _read_object(path, element, image, collector, faults)
    return name


def _read_object(path: Path, element: Element, image: Image, collector: Collector, faults: Faults) -> None:
    try:
        difficult = flag(text_of(element, "difficult"), "difficult")
        collector.add(image, text_of(element, "name"), _box(element), difficult=difficult)
    except ValueError as error:
        faults.add(path, line_of(element), error)


def _box(element: Element) -> Sequence[float]:
    """An object's own box, never that of a nested <part>. A rotated one wins over its upright hull."""

    def numbers(first: str, *others: str) -> list[float]:
        boxes = (box for box in element if box.tag != "part" and box.find(first) is not None)
        return next(
            ([number(text_of(box, tag), f"<{tag}>") for tag in (first, *others)] for box in boxes), []
        )

    if rotated := numbers("cx", "cy", "w", "h", "angle"):
        return rotated
    if points := numbers(*CORNERS):
        return from_polygon(points).tolist()
    if sides := numbers("xmin", "ymin", "xmax", "ymax"):
        return box_between(*sides)
    raise ValueError("the object has no box. Give it a <bndbox> from <xmin>, or a <robndbox> from <cx>.")


def _read_splits(
    root: Path, names: dict[str, str], has_images: bool, collector: Collector, faults: Faults
) -> None:
    lists = _split_lists(root)
    if not lists:  # train/, val/ and test/ folders say the same
        for name, image in collector.images.items():
            image.split = SPLIT_NAMES.get(name.partition("/")[0].lower()) if "/" in name else None
    documents, images = ImageIndex(names), ImageIndex(collector.images)
    for path in lists:
        split = SPLIT_NAMES.get(path.stem.lower())
        for line, entry in enumerate(map(str.strip, read_text(path).splitlines()), 1):
            if not entry or entry.startswith("#"):
                continue
            try:
                document = documents.find(entry)
                match = names[document] if document else images.find(entry)
                if match is None and has_images:
                    raise ValueError("there is no such image or XML file. Add the image, or remove the line.")
                image = collector.image(match or entry)
                if split or image.split != "val":  # trainval is train, less val
                    image.assign(split or "train")
            except ValueError as error:
                faults.add(path, line, f"{entry!r}: {error}")


def _split_lists(root: Path) -> list[Path]:
    """The list files, with `trainval` last."""
    for sets in subfolders(root, "ImageSets"):
        for folder in [*subfolders(sets, "Main"), sets]:
            files = list_files(folder, {".txt"}, "*").values()
            lists = [file for file in files if file.stem.lower() in SPLIT_NAMES]
            if lists := lists + [file for file in files if file.stem.lower() == "trainval"]:
                return lists
    return []
