"""Decoding images. Every image becomes 8-bit RGB, turned the way that a viewer shows it."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps

from raydet.errors import UserError

Pixels = NDArray[np.uint8]  # (height, width, 3)

MAX_PIXELS = 150_000_000


class ImageTooLargeError(UserError):
    pass


@contextmanager
def _opened(source: Path | bytes) -> Iterator[Image.Image]:
    name = source if isinstance(source, Path) else "the image"
    too_large = ImageTooLargeError(f"{name}: more than {MAX_PIXELS:,} pixels. Shrink it, or cut it up.")
    try:
        # Not by name: Pillow would map the file, and then scramble a TIFF that has a rotation.
        file = io.BytesIO(source.read_bytes() if isinstance(source, Path) else source)
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            image = Image.open(file, formats=["JPEG", "PNG", "BMP", "WEBP", "TIFF"])
        with image:
            if image.width * image.height > MAX_PIXELS:
                raise too_large
            if image.mode.startswith(("I", "F")):  # a plain conversion would clip these to white
                raise UserError(f"{name}: 16-bit and float images are not supported. Export it as 8-bit.")
            yield image
    except Image.DecompressionBombError:
        raise too_large from None
    except Image.UnidentifiedImageError:
        raise UserError(f"{name}: not a JPEG, PNG, BMP, WebP or TIFF image. Replace it.") from None
    except (OSError, SyntaxError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise UserError(f"{name}: cannot be read ({cause}). Replace it.") from None


def read_image(source: Path | bytes) -> Pixels:
    """Decode a file, or a file's bytes."""
    with _opened(source) as image:
        ImageOps.exif_transpose(image, in_place=True)
        return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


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
