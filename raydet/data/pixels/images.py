"""Decoding images. Every image becomes 8-bit RGB, turned the way that a viewer shows it.

What is transparent, or has no data, is black.
"""

import io
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import IO, Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageFile, ImageOps, PngImagePlugin, TiffImagePlugin

from raydet.data.names import IMAGE_FORMATS
from raydet.data.pixels.levels import Levels, Span, misfit, span_of, to_bytes
from raydet.data.pixels.tiff import NODATA_TAG, Tiff, no_data
from raydet.errors import UserError

Pixels = NDArray[np.uint8]  # (height, width, 3)

MAX_PIXELS = 150_000_000
DECODERS = ["JPEG", "PNG", "BMP", "WEBP", "TIFF", "AVIF"]
DAMAGE = (EOFError, OSError, RuntimeError, SyntaxError, TypeError, ValueError, struct.error, cv2.error)
PNG_NOTES = (b"IHDR", b"eXIf", b"iTXt", b"tEXt", b"zTXt")  # the header, and the chunks that may hold EXIF
JPEG_SCAN = b"\xff\xda"
JPEG_END = b"\xff\xd9"
# More than a block's worth of data, before each of the restart markers that a decoder may be waiting for.
JPEG_FILLER = (
    b"".join(bytes(range(254, 0, -7)) * 50 + bytes([0xFF, restart]) for restart in range(0xD0, 0xD8)) * 2
)


class ImageTooLargeError(UserError):
    pass


def read_image(source: Path | bytes, levels: Levels = "image") -> Pixels:
    """Decode a file, or a file's bytes. `levels` scales a 16-bit or float image."""
    return read_with_span(source, levels)[0]


def as_file(image: Image.Image) -> bytes:
    """A lossless file of a PIL image, which `read_image` then turns and scales as it does any other."""
    shown = ImageOps.exif_transpose(image)
    if shown.mode in ("P", "L", "RGB") and shown.has_transparency_data:
        shown = shown.convert("RGBA")
    shown.save(file := io.BytesIO(), "TIFF", compression="raw")
    return file.getvalue()


def read_with_span(source: Path | bytes, levels: Levels = "image") -> tuple[Pixels, Span | None]:
    """As `read_image`, and with the range of a 16-bit or float image's values. An 8-bit image has None."""
    with _opened(source) as image:
        values = _deep_values(image, source)
        span = None if values is None else span_of(values)
        if cause := misfit(span, levels):
            raise UserError(f"{_name(source)}: {cause}.")
        if values is not None and span:
            scaled = to_bytes(values, levels if isinstance(levels, tuple) else span)
            return scaled.repeat(3 // scaled.shape[2], axis=2), span
        decoded = _decoded(image, source)
        if isinstance(image, Tiff | TiffImagePlugin.TiffImageFile):
            return _tiff_on_black(decoded, _stored_no_data(image), source), None
        return _on_black(decoded, source), None


def read_values(content: bytes) -> tuple[NDArray[np.float32] | None, int]:
    """A 16-bit or float image's own values as displayed, or None for any other; and EXIF's orientation."""
    with _opened(content) as image:
        return _deep_values(image, content), _orientation(image)


def stored_size(content: bytes) -> tuple[int, int]:
    """Width and height from the header alone, which a rotation may yet swap."""
    with _opened(content) as image:
        return image.width, image.height


def image_size(path: Path) -> tuple[int, int]:
    """Width and height as displayed, without decoding."""
    with _opened(path) as image:
        if isinstance(image, TiffImagePlugin.TiffImageFile):  # Pillow itself reports its size as displayed
            return image.size
        is_png = not isinstance(image, Tiff) and image.format == "PNG"
        sideways = (_png_orientation(path) if is_png else _orientation(image)) in (5, 6, 7, 8)
        return (image.height, image.width) if sideways else (image.width, image.height)


def open_header(file: IO[bytes]) -> ImageFile.ImageFile:
    """Pillow's `open`, for the formats that raydet reads. HEIF's decoder is loaded only for such a file."""
    try:
        return Image.open(file, formats=DECODERS)
    except Image.UnidentifiedImageError:
        file.seek(4)
        if file.read(4) != b"ftyp":
            raise
    from pi_heif import register_heif_opener

    register_heif_opener()
    return Image.open(file, formats=["HEIF"])


@contextmanager
def _opened(source: Path | bytes) -> Iterator[ImageFile.ImageFile | Tiff]:
    name = _name(source)
    too_large = ImageTooLargeError(f"{name}: more than {MAX_PIXELS:,} pixels. Shrink it, or cut it up.")
    try:
        # Not by name: Pillow would map the file, and then scramble a TIFF that has a rotation.
        with source.open("rb") if isinstance(source, Path) else io.BytesIO(source) as file:
            image = _open(file, name)
            if (image.pixels if isinstance(image, Tiff) else image.width * image.height) > MAX_PIXELS:
                raise too_large
            yield image
    except Image.DecompressionBombError:
        raise too_large from None
    except Image.UnidentifiedImageError:
        raise UserError(f"{name}: not a {IMAGE_FORMATS} image. Save it as one of these.") from None
    except DAMAGE as error:
        cause = getattr(error, "strerror", None) or error
        lacks_codec = "'imagecodecs' package" in str(cause) and not find_spec("imagecodecs")
        fix = "In raydet's source, run: pip install './edge[tiff]'" if lacks_codec else "Replace it."
        raise UserError(f"{name}: cannot be read ({cause}). {fix}") from None


def _open(file: io.BufferedReader | io.BytesIO, name: str) -> ImageFile.ImageFile | Tiff:
    is_tiff = file.read(4) in TiffImagePlugin.PREFIXES
    file.seek(0)
    if is_tiff and not (tiff := Tiff(file)).is_plain:
        if not tiff.is_picture:
            raise UserError(
                f"{name}: has {tiff.bands} bands, and a detector sees one or three. Save those that you "
                "want, as with `gdal_translate -b 1 -b 2 -b 3`."
            )
        return tiff
    with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
        try:
            return open_header(file)
        except Image.UnidentifiedImageError:
            if not is_tiff:
                raise
            raise UserError(
                f"{name}: a TIFF with {tiff.storage}, which raydet cannot decode. Save it as grey or RGB, "
                "with LZW compression or none."
            ) from None


def _name(source: Path | bytes) -> str:
    return str(source) if isinstance(source, Path) else "the image"


def _content(source: Path | bytes) -> bytes:
    return source.read_bytes() if isinstance(source, Path) else source


def _deep_values(image: ImageFile.ImageFile | Tiff, source: Path | bytes) -> NDArray[np.float32] | None:
    """(height, width, 1 or 3) as displayed, with NaN where nothing shows. None for an 8-bit image."""
    if isinstance(image, Tiff):
        if not image.deep:
            return None
        values = image.read()
    elif image.mode.startswith(("I", "F")):
        values = np.asarray(image).astype(np.float32)[..., None]
        if "transparency" in image.info:
            values[values == image.info["transparency"]] = np.nan
    elif image.format == "PNG" and any(";16" in str(part.args) for part in image.tile):
        # Pillow would keep only the high byte of 16-bit colour.
        stored = cv2.imdecode(np.frombuffer(_content(source), np.uint8), cv2.IMREAD_UNCHANGED)
        if stored is None:
            raise ValueError("its pixels are damaged")
        values = stored[..., [2, 1, 0, 3][: stored.shape[2]]].astype(np.float32)
    else:
        return None
    if values.shape[2] in (2, 4):  # a measurement that shows at all is kept as it is
        _check_shows(values[..., -1] > 0, source)
        values = np.where(values[..., -1:] > 0, values[..., :-1], np.float32("nan"))
    return as_displayed(values, _orientation(image))


def _decoded(image: ImageFile.ImageFile | Tiff, source: Path | bytes) -> Image.Image:
    """An 8-bit image as displayed."""
    if isinstance(image, Tiff):
        return Image.fromarray(as_displayed(image.read(), image.orientation))
    try:
        image.load()
    except OSError:
        if image.format != "JPEG" or not _has_one_scan(image, _content(source)):
            raise
        # Some cameras leave out only the end marker. Then no pixel depends on what comes after the file.
        image, filled = (
            Image.open(io.BytesIO(_content(source).rstrip(b"\xff") + filler + JPEG_END), formats=["JPEG"])
            for filler in (b"", JPEG_FILLER)
        )
        if image.tobytes() != filled.tobytes():
            raise
    ImageOps.exif_transpose(image, in_place=True)
    return image


def _has_one_scan(image: ImageFile.ImageFile, content: bytes) -> bool:
    """A JPEG of several scans that is cut between two of them would pass for whole."""
    bands_in_scan = content.rpartition(JPEG_SCAN)[2][2:3]
    return not image.info.get("progressive") and bands_in_scan == bytes([len(image.getbands())])


def _check_shows(alpha: NDArray[Any], source: Path | bytes) -> None:
    if not alpha.any():
        raise UserError(f"{_name(source)}: every pixel is transparent. Save it without its alpha channel.")


def _stored_no_data(image: TiffImagePlugin.TiffImageFile | Tiff) -> float:
    """As it is after decoding: Pillow inverts a file in which 0 is white."""
    if isinstance(image, Tiff):
        return image.nodata
    value = no_data(image.tag_v2.get(NODATA_TAG))
    return 255 - value if image.tag_v2.get(TiffImagePlugin.PHOTOMETRIC_INTERPRETATION) == 0 else value


def _tiff_on_black(image: Image.Image, nodata: float, source: Path | bytes) -> Pixels:
    """Only alpha 0 hides a pixel, as a fourth band such as near infrared is often tagged as alpha."""
    pixels = np.array(image.convert("RGB"))
    if 0 <= nodata <= 255:
        pixels[
            (np.atleast_3d(np.asarray(image))[..., : 3 if image.mode != "LA" else 1] == nodata).all(axis=2)
        ] = 0
    if image.has_transparency_data:
        alpha = np.asarray(image.convert("RGBA").getchannel("A"))
        _check_shows(alpha, source)
        pixels[alpha == 0] = 0
    return pixels


def _on_black(image: Image.Image, source: Path | bytes) -> Pixels:
    if not image.has_transparency_data:
        return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))
    layer, black = image.convert("RGBA"), Image.new("RGB", image.size)
    _check_shows(np.asarray(layer.getchannel("A")), source)
    black.paste(layer, mask=layer)
    return np.asarray(black)


def _orientation(image: ImageFile.ImageFile | Tiff) -> int:
    return image.orientation if isinstance(image, Tiff) else image.getexif().get(ExifTags.Base.Orientation, 1)


def _png_orientation(path: Path) -> int:
    """Pillow would decode the pixels to reach the notes that follow them, so it is given the notes alone."""
    with path.open("rb") as file:
        kept = [file.read(8)]
        while len(head := file.read(8)) == 8 and head[4:] != b"IEND":
            length = int.from_bytes(head[:4]) + 4  # with its checksum
            if head[4:] in PNG_NOTES:
                kept += [head, file.read(length)]
            else:
                file.seek(length, io.SEEK_CUR)
    notes = PngImagePlugin.PngImageFile(io.BytesIO(b"".join([*kept, bytes(4), b"IDAT"])))
    return Image.Image.getexif(notes).get(ExifTags.Base.Orientation, 1)


def as_displayed(values: NDArray[Any], orientation: int) -> NDArray[Any]:
    """Rows and columns after one of EXIF's eight orientations."""
    if orientation in (5, 6, 7, 8):
        values = values.swapaxes(0, 1)
    down, across = (-1 if orientation in flipped else 1 for flipped in [(3, 4, 7, 8), (2, 3, 6, 7)])
    return np.ascontiguousarray(values[::down, ::across])
