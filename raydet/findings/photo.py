"""When and where a photo was taken, from its EXIF."""

import io
import math
import re
from contextlib import suppress
from datetime import datetime
from typing import Any

from PIL import Image
from PIL.ExifTags import GPS, IFD, Base

from raydet.data.pixels.images import DAMAGE, open_header


def time_and_place(content: bytes) -> tuple[str | None, float | None, float | None]:
    """The time in ISO 8601, by the camera's clock, and the latitude and longitude in degrees."""
    with (
        suppress(*DAMAGE, Image.DecompressionBombError),
        open_header(io.BytesIO(content)) as image,
    ):
        exif = image.getexif()
        return _time(exif.get_ifd(IFD.Exif)), *_place(exif.get_ifd(IFD.GPSInfo))
    return None, None, None


def _time(tags: dict[int, Any]) -> str | None:
    try:
        time = datetime.strptime(str(tags.get(Base.DateTimeOriginal))[:19], "%Y:%m:%d %H:%M:%S")
    except ValueError:
        return None
    zone = re.match(r"[+-]\d\d:\d\d", str(tags.get(Base.OffsetTimeOriginal)))
    return time.isoformat() + (zone[0] if zone else "")


def _place(tags: dict[int, Any]) -> tuple[float | None, float | None]:
    try:
        latitude = _degrees(tags[GPS.GPSLatitude]) * {"N": 1, "S": -1}[tags[GPS.GPSLatitudeRef][:1]]
        longitude = _degrees(tags[GPS.GPSLongitude]) * {"E": 1, "W": -1}[tags[GPS.GPSLongitudeRef][:1]]
    except (KeyError, TypeError, ValueError):
        return None, None
    # A receiver without a fix writes zeros, or marks its reading as void.
    sound = (
        abs(latitude) <= 90
        and abs(longitude) <= 180
        and (latitude or longitude)
        and tags.get(GPS.GPSStatus) != "V"
    )
    return (round(latitude, 7), round(longitude, 7)) if sound else (None, None)


def _degrees(parts: Any) -> float:
    return math.fsum(float(part) / 60**index for index, part in enumerate(parts))
