"""Decoding images. Every image becomes 8-bit RGB, turned the way that a viewer shows it."""

import io
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageFile, ImageOps

from raydet.data.pixels.levels import Levels, Span, misfit, span_of, to_bytes
from raydet.errors import UserError

Pixels = NDArray[np.uint8]  # (height, width, 3)

MAX_PIXELS = 150_000_000


class ImageTooLargeError(UserError):
    pass


@contextmanager
def _opened(source: Path | bytes) -> Iterator[ImageFile.ImageFile]:
    name = _name(source)
    too_large = ImageTooLargeError(f"{name}: more than {MAX_PIXELS:,} pixels. Shrink it, or cut it up.")
    try:
        # Not by name: Pillow would map the file, and then scramble a TIFF that has a rotation.
        with source.open("rb") if isinstance(source, Path) else io.BytesIO(source) as file:
            with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
                image = Image.open(file, formats=["JPEG", "PNG", "BMP", "WEBP", "TIFF"])
            if image.width * image.height > MAX_PIXELS:
                raise too_large
            yield image
    except Image.DecompressionBombError:
        raise too_large from None
    except Image.UnidentifiedImageError:
        raise UserError(
            f"{name}: not a JPEG, PNG, BMP, WebP or TIFF image (float TIFF must be 32-bit grey). Replace it."
        ) from None
    except (OSError, SyntaxError, TypeError, ValueError, struct.error, cv2.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise UserError(f"{name}: cannot be read ({cause}). Replace it.") from None


def _name(source: Path | bytes) -> str:
    return str(source) if isinstance(source, Path) else "the image"


def _deep_values(image: ImageFile.ImageFile, source: Path | bytes) -> NDArray[np.float32] | None:
    """(height, width, 1 or 3) as displayed, or None for an 8-bit image."""
    if image.mode.startswith(("I", "F")):
        ImageOps.exif_transpose(image, in_place=True)
        return np.asarray(image).astype(np.float32)[..., None]
    if image.format in ("PNG", "TIFF") and any(";16" in str(part.args) for part in image.tile):
        # Pillow would keep only the high byte of 16-bit colour.
        flags = cv2.IMREAD_ANYDEPTH | cv2.IMREAD_COLOR
        content = source.read_bytes() if isinstance(source, Path) else source
        if (values := cv2.imdecode(np.frombuffer(content, np.uint8), flags)) is None:
            raise ValueError("its pixels are damaged")
        return values[..., ::-1].astype(np.float32)
    return None


def read_image(source: Path | bytes, levels: Levels = "image") -> Pixels:
    """Decode a file, or a file's bytes. `levels` scales a 16-bit or float image."""
    with _opened(source) as image:
        values = _deep_values(image, source)
        span = None if values is None else span_of(values)
        if cause := misfit(span, levels):
            raise UserError(f"{_name(source)}: {cause}.")
        if values is not None and span:
            scaled = to_bytes(values, levels if isinstance(levels, tuple) else span)
            return scaled.repeat(3 // scaled.shape[2], axis=2)
        ImageOps.exif_transpose(image, in_place=True)
        return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def image_span(path: Path) -> Span | None:
    """The range of a 16-bit or float image's values. None, from the header alone, for an 8-bit image."""
    with _opened(path) as image:
        values = _deep_values(image, path)
        return None if values is None else span_of(values)


def pixel_count(content: bytes) -> int:
    """From the header alone."""
    with _opened(content) as image:
        return image.width * image.height


def image_size(path: Path) -> tuple[int, int]:
    """Width and height as displayed."""
    with _opened(path) as image:
        # Pillow itself reports a TIFF's size as displayed.
        sideways = image.format != "TIFF" and image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        return (image.height, image.width) if sideways else image.size
