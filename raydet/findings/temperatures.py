"""The temperatures that an image file holds. None is ever guessed."""

import io
import math
import warnings
from dataclasses import dataclass, replace

import cv2
import numpy as np
from numpy.typing import NDArray

from raydet.boxes import Floats, corners
from raydet.data.pixels.images import Pixels, as_displayed, read_image, read_values
from raydet.errors import UserError

ZERO = -273.15
UNITS = {
    "celsius": (1, 0),
    "kelvin": (1, ZERO),
    "fahrenheit": (5 / 9, -160 / 9),
    "decikelvin": (0.1, ZERO),
    "centikelvin": (0.01, ZERO),
}
COLDEST, HOTTEST = -100, 3000  # Celsius, beyond any thermal camera's range
GRID = 160  # cells across, on which a picture is compared with its sensor
LINED_UP = 0.7  # three cameras' own pictures gave 0.84 to 0.94, and under 0.7 when zoomed by 6%


class NoTemperatureError(Exception):
    """Its text is the cause, as the end of a sentence."""


@dataclass(frozen=True)
class Thermogram:
    celsius: NDArray[np.floating]  # (rows, columns) over the whole picture, with NaN where there is none
    size: tuple[int, int]  # of the picture, which is often larger
    limit: float = math.inf  # the highest that the camera can tell
    note: str = ""

    def inside(self, box: Floats) -> NDArray[np.float64]:
        """The temperatures of the cells that are centred in a box of the picture."""
        cell = np.divide(self.size, self.celsius.shape[::-1])
        outline, last = corners(box[None])[0] / cell, np.array(self.celsius.shape[::-1])
        (left, top), (right, bottom) = (
            outline.min(0).clip(0, last).astype(int),
            np.ceil(outline.max(0)).clip(0, last).astype(int),
        )
        rows, columns = np.arange(top, bottom)[:, None], np.arange(left, right)
        across, down = (columns + 0.5) * cell[0] - box[0], (rows + 0.5) * cell[1] - box[1]
        cos, sin = math.cos(box[4]), math.sin(box[4])
        within = (abs(across * cos + down * sin) <= box[2] / 2) & (
            abs(down * cos - across * sin) <= box[3] / 2
        )
        if not within.any():  # a box that is smaller than a cell takes the one that it lies on
            within = (abs(across) <= cell[0] / 2) & (abs(down) <= cell[1] / 2)
        return self.celsius[top:bottom, left:right][within].astype(np.float64)


def parse_units(text: str) -> tuple[float, float]:
    """The factor and the offset that turn stored values into Celsius, from a name or from `FACTOR,OFFSET`."""
    try:
        factor, offset = UNITS.get(text.strip().lower()) or map(float, text.split(","))
        if 0 < factor < math.inf and math.isfinite(offset):
            return factor, offset
    except ValueError:
        pass
    raise UserError(f"{text!r} is not a unit. Give one of {', '.join(UNITS)}, or FACTOR,OFFSET to Celsius.")


def has_flir_data(content: bytes) -> bool:
    return content.startswith(b"\xff\xd8") and b"FLIR\0\1\0" in content


def read_thermogram(content: bytes, units: str | None = None, emissivity: float | None = None) -> Thermogram:
    """Of a FLIR JPEG, or of a float or 16-bit image in `units`. Others raise `NoTemperatureError`."""
    if has_flir_data(content):
        return _flir(content, emissivity)
    values, _ = read_values(content)
    if values is None:
        raise NoTemperatureError(
            "the file is a plain picture, or from a maker whose temperatures raydet cannot read"
        )
    if values.shape[2] > 1:
        raise NoTemperatureError("the file holds colours, not one band of temperatures")
    if not units:
        raise NoTemperatureError("the file's units are not stated: give `units`, such as celsius")
    factor, offset = parse_units(units)
    celsius = values[..., 0].astype(np.float64) * factor + offset
    celsius[celsius < COLDEST] = np.nan  # how files without a tag for it say "no data"
    if np.isnan(celsius).all() or (celsius > HOTTEST).any():
        raise NoTemperatureError(f"in {units}, the file holds impossible temperatures")
    note = "the emissivity is that of the file's export" if emissivity else ""
    return Thermogram(celsius, (values.shape[1], values.shape[0]), note=note)


def _flir(content: bytes, emissivity: float | None) -> Thermogram:
    import flyr

    try:
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            stored = flyr.unpack(io.BytesIO(content))
            adjusted = stored.adjust_metadata(emissivity=emissivity) if emissivity else stored
            top = np.array([[stored.metadata["raw_value_range_max"]]])
            limit = flyr.FlyrThermogram(top, adjusted.metadata).celsius.item()
            as_shot, celsius = stored.celsius, adjusted.celsius
    except Exception:  # flyr raises whatever its parsing meets
        raise NoTemperatureError(
            "raydet cannot read this file's radiometric data: export it as a TIFF, with its maker's tool"
        ) from None
    if not np.isfinite(as_shot).any() or np.nanmin(as_shot) < COLDEST or np.nanmax(as_shot) > HOTTEST:
        raise NoTemperatureError("the file's radiometric data gives impossible temperatures")
    picture, (_, orientation) = read_image(content), read_values(content)
    limit = limit if limit > np.nanmin(celsius) else math.inf
    check_lined_up(picture, as_displayed(as_shot, orientation))
    return Thermogram(as_displayed(celsius, orientation), (picture.shape[1], picture.shape[0]), limit)


def under(picture: Pixels, exported: Thermogram) -> Thermogram:
    """The temperatures of a picture's own export, which may have another size."""
    check_lined_up(picture, exported.celsius)
    return replace(exported, size=(picture.shape[1], picture.shape[0]))


def check_lined_up(picture: Pixels, celsius: NDArray[np.floating]) -> None:
    if agreement(picture, celsius) < LINED_UP:
        raise NoTemperatureError(
            "the picture does not line up with its sensor, as when it is zoomed or inset"
        )


def agreement(picture: Pixels, celsius: NDArray[np.floating]) -> float:
    """How much of the sensor's detail the picture shows in the same place: near 1 if all, near 0 if none.

    The palette is learnt from the picture, so any will do. Captions only add detail, so they cost little.
    """
    (height, width), (rows, columns) = picture.shape[:2], celsius.shape
    if abs(width / height * rows / columns - 1) > 0.02:
        return 0
    grid = min(GRID, columns), round(min(GRID, columns) * rows / columns)
    colours = cv2.resize(picture, grid, interpolation=cv2.INTER_AREA).astype(np.float32)
    whole = np.nan_to_num(celsius, nan=np.nanmin(celsius))
    heat = cv2.resize(whole, grid, interpolation=cv2.INTER_AREA).astype(np.float64)
    steps = np.union1d(np.quantile(heat, np.linspace(0, 1, 33)), np.linspace(heat.min(), heat.max(), 33))
    _, levels = np.unique(np.digitize(heat, steps), return_inverse=True)
    palette = np.array([np.median(colours[levels == level], axis=0) for level in range(levels.max() + 1)])
    expected = palette[levels]
    contrast = abs(_detail(heat))
    edges = contrast >= np.quantile(contrast, 0.95)
    missed, spread = (
        abs(colours - guess)[edges].mean() for guess in (expected, np.median(colours, axis=(0, 1)))
    )
    if missed >= spread * 0.75:  # the colours do not follow the temperatures, so no palette was found
        return 0
    return float((_detail(expected) * _detail(colours)).sum() / (_detail(expected) ** 2).sum())


def _detail(image: NDArray[np.floating]) -> NDArray[np.floating]:
    return np.subtract(cv2.GaussianBlur(image, (0, 0), 0.8), cv2.GaussianBlur(image, (0, 0), 2))
