"""The TIFF files of instruments, which Pillow misreads or refuses: deep values, bands, and missing data."""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

GREY, RGB = (0, 1), 2  # values of the tag PhotometricInterpretation
ALPHA = (1, 2)  # and of ExtraSamples
NODATA_TAG = 42113
MAX_BANDS = 8  # all are decoded, though at most four are used
HUGE = 1e38  # the ends of float32's range mean "no data", whether or not a tag says so

logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # it warns of valid tags; its errors are raised


@contextmanager
def _as_value_error() -> Iterator[None]:
    """A damaged file raises all kinds of error, in tifffile and in its codecs."""
    try:
        yield
    except Exception as error:
        raise ValueError(error) from None


def no_data(tag: object) -> float:
    """The value in GDAL's tag. NaN, which no pixel equals, if it holds no number."""
    with suppress(ValueError):
        return float(str(tag).replace(",", "."))
    return math.nan


class Tiff:
    """A file's first page. Only `read` decodes it. A damaged file raises `ValueError`."""

    def __init__(self, file: IO[bytes]) -> None:
        import tifffile  # with its codecs, it is more than other formats need

        with _as_value_error():
            self._page = page = tifffile.TiffFile(file).pages.first
            self.width, self.height, self._count = map(
                int, (page.imagewidth, page.imagelength, page.samplesperpixel)
            )
            self.orientation = int(page.tags.valueof("Orientation", 1))
            self.nodata = no_data(page.tags.valueof(NODATA_TAG))
            self.deep = int(np.max(page.bitspersample)) > 8
            # A tile may be larger than its image.
            tile = math.prod(map(int, (page.tilewidth, page.tilelength, page.tiledepth)))
            self.pixels = max(self.width * self.height * int(page.imagedepth), tile)
            extras = enumerate(page.extrasamples, self._count - len(page.extrasamples))
            self._alpha = [band for band, kind in extras if kind in ALPHA][:1]
            self._is_grey, is_rgb = page.photometric in GREY, page.photometric == RGB
        self.bands = self._count - len(self._alpha)
        self.is_plain = not ((self._is_grey or is_rgb) and self.deep) and not (
            self._is_grey and self.bands > 1
        )

    @property
    def is_picture(self) -> bool:
        """Whether it is clear which bands to show."""
        return self._count <= MAX_BANDS and (self.bands in (1, 3) or not self._is_grey)

    @property
    def storage(self) -> str:
        """Its colours and compression, for a message."""
        kinds = self._page.photometric, self._page.compression
        return "{} colours and {} compression".format(*(getattr(kind, "name", kind) for kind in kinds))

    def read(self) -> NDArray[Any]:
        """(height, width, 1 or 3 colours and any alpha) as stored: uint8, or float32 with NaN for no data."""
        with _as_value_error():
            if len(self._page.dataoffsets) < math.prod(self._page.chunked):  # tifffile would fill in zeros
                raise ValueError("some of its strips or tiles are missing")
            planes = self._page.asarray(squeeze=False, maxworkers=1)[:, 0]
            bands = np.moveaxis(planes, 0, 2).reshape(self.height, self.width, self._count)
            stored = bands[..., [*range(min(self.bands, 3)), *self._alpha]]
            if not stored.size or stored.dtype.kind not in "uif":
                raise ValueError("it holds no real numbers")
            if not self.deep:
                return stored.astype(np.uint8)
        with np.errstate(over="ignore"):
            values = stored.astype(np.float32)
            missing = stored[..., : min(self.bands, 3)] == self.nodata
            if stored.dtype.kind == "u":  # in one band alone, 0 or the top value is just a colour
                missing &= missing.all(axis=2, keepdims=True)
            values[..., : missing.shape[2]][missing] = np.nan
            values[np.abs(values) > HUGE] = np.nan
        return values
