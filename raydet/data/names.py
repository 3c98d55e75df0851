"""Image names: finding the files, and telling which image a name in a label or prediction file means."""

import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable
from pathlib import Path

from raydet.data.faults import listing


def _suffixes(names: str) -> frozenset[str]:
    return frozenset(f".{name}" for name in names.split())


IMAGE_FORMATS = "JPEG, PNG, BMP, WebP, TIFF, HEIC or AVIF"
IMAGE_SUFFIXES = _suffixes("avif bmp dib heic heif hif jfif jpe jpeg jpg mpo png tif tiff webp")
# Those of phones and browsers, which few labelling tools open: such a file often lies beside a JPEG of it.
ORIGINAL_SUFFIXES = IMAGE_SUFFIXES - _suffixes("bmp jpeg jpg png tif tiff webp")
VIDEO_SUFFIXES = _suffixes(
    "264 265 3g2 3gp asf avi dav flv h264 h265 hevc m2ts m4v mjpeg mjpg mkv mov mp4 mpeg mpg mts mxf ogv ts "
    "vob webm wmv"
)
# Pictures that raydet cannot decode: rarer formats, cameras' raw files, and thermal cameras' own.
UNDECODED_SUFFIXES = _suffixes(
    "dcm exr fits gif hdr j2k jp2 jxl pbm pcx pgm pnm ppm psd tga "
    "arw cr2 cr3 dng nef orf pef raf raw rw2 srw "
    "bmt csq fff irb is2 is3 ravi seq"
)
MEDIA_SUFFIXES = IMAGE_SUFFIXES | VIDEO_SUFFIXES | UNDECODED_SUFFIXES
IMAGE_FOLDERS = ("JPEGImages", "images", "AllImages")
DRAWN = ".boxes.jpg"  # added to the image's whole name, so that a picture never replaces an image
HEAT = ".heat.jpg"


def subfolders(folder: Path, *names: str) -> list[Path]:
    """Those of the named folders that exist, in whichever case they are spelled."""
    present = sorted(path for path in folder.iterdir() if path.is_dir())
    return [path for name in names for path in present if path.name.lower() == name.lower()]


def find_file(folder: Path, *names: str) -> Path | None:
    """The first of the named files that exists, in whichever case it is spelled."""
    present = {path.name.lower(): path for path in sorted(folder.iterdir())}
    return next((present[name] for name in names if name in present and present[name].is_file()), None)


def list_files(folder: Path, suffixes: Collection[str], pattern: str = "**/*") -> dict[str, Path]:
    """Absolute paths by their names below `folder`, sorted, without hidden files such as `._a.jpg`."""
    paths = (path for path in folder.glob(pattern) if path.suffix.lower() in suffixes and path.is_file())
    found = {path.relative_to(folder).as_posix(): path.absolute() for path in paths}
    return {name: found[name] for name in sorted(found) if "/." not in f"/{name}"}


def stem(name: str) -> str:
    """A name without its image suffix. Other dots stay, as in `frame.001`."""
    base, dot, suffix = name.rpartition(".")
    return base if dot + suffix.lower() in IMAGE_SUFFIXES else name


def _suffix(name: str) -> str:
    return name.removeprefix(stem(name)).lower()


def is_original(name: str) -> bool:
    return _suffix(name) in ORIGINAL_SUFFIXES


def likeliest(files: list[str], name: str) -> list[str]:
    """Of an original and its JPEG, `name` means the JPEG, unless it has an original's suffix."""
    return [file for file in files if is_original(file) == is_original(name)] or files


def frame_name(index: int) -> str:
    """As CVAT names a video's frames."""
    return f"frame_{index:06d}"


def _parts(name: str) -> list[str]:
    """The stem, then its folders from the inside out."""
    path = unicodedata.normalize("NFKC", stem(name)).replace("\\", "/")
    return [part for part in reversed(path.split("/")) if part != "."] or [name]


class ImageIndex:
    """Finds an image by its name, or by a unique name that adds or omits the suffix or the outer folders."""

    def __init__(self, names: Iterable[str] = ()) -> None:
        self._by_stem: defaultdict[str, dict[str, list[str]]] = defaultdict(dict)
        self._by_parts: defaultdict[tuple[str, ...], dict[str, None]] = defaultdict(dict)
        for name in names:
            self.add(name)

    def add(self, name: str) -> None:
        parts = _parts(name)
        self._by_stem[parts[0]][name] = parts
        self._by_parts[tuple(parts)][name] = None

    def namesakes(self, name: str) -> list[str]:
        """The indexed names with the same stem, in any folder."""
        return list(self._by_stem.get(_parts(name)[0], ()))

    def matches(self, name: str) -> list[str]:
        """The indexed names that `name` could mean, and that fit it best."""
        wanted = _parts(name)
        namesakes = self._by_stem.get(wanted[0], {})
        if name in namesakes:
            return [name]
        matches = list(self._by_parts.get(tuple(wanted), ())) or [
            other for other, parts in namesakes.items() if parts[: len(wanted)] == wanted[: len(parts)]
        ]
        if len(matches) > 1 and len(set(map(stem, matches))) == 1:  # a.jpg and a.png
            return [other for other in matches if _suffix(other) == _suffix(name)] or matches
        return matches

    def find(self, name: str) -> str | None:
        """The indexed name that `name` means, if any. Raises `ValueError` if it could mean several."""
        matches = self.matches(name)
        if len(matches) > 1:
            raise ValueError(
                f"{name!r} could be any of {listing(matches, 5)}. Write the folder and the suffix."
            )
        return matches[0] if matches else None


class FileIndex(ImageIndex):
    """Of the files in a folder, among which one photo may be both an original and a JPEG."""

    def matches(self, name: str) -> list[str]:
        return likeliest(super().matches(name), name)
