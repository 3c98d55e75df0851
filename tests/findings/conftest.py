import io
import struct

import cv2
import numpy as np
import pytest
from PIL import Image

R1, R2, B, F, OFFSET, ROOM = 16000.0, 0.014, 1430.0, 1.0, -7000, 293.15


def signal(kelvin):
    """Planck's law, as FLIR's calibration states it."""
    return R1 / (R2 * (np.exp(B / kelvin) - F)) - OFFSET


@pytest.fixture
def phases():
    """Generated temperatures: three upright parts at 30, 31.5 and 50 C before a wall at 20."""
    celsius = np.random.default_rng(0).normal(20, 0.02, (60, 80))
    for left, value in {10: 30, 35: 31.5, 60: 50}.items():
        celsius[20:40, left : left + 10] = value
    return celsius


@pytest.fixture
def flir():
    """Writes a radiometric JPEG, four times its sensor's size, in the layout that flyr's source reads."""

    def write(celsius, emissivity=0.95, shown=lambda picture: picture, exif=b"", top=60000):
        raw = (emissivity * signal(celsius + 273.15) + (1 - emissivity) * signal(ROOM)).round().clip(0, top)
        pixels = struct.pack("<3H26x", 2, *celsius.shape[::-1]) + raw.astype("<u2").tobytes()
        camera = bytearray(900)
        struct.pack_into("<6f4xf", camera, 32, emissivity, 0, ROOM, ROOM, ROOM, 1, 0.5)  # at no distance
        struct.pack_into("<3f12x5f", camera, 88, R1, B, F, 0.0066, 0.0126, -0.0023, -0.0067, 1.9)
        struct.pack_into("<if2H", camera, 776, OFFSET, R2, 0, top)
        records = struct.pack(">H10x2I12xH10x2I76x", 32, 192, 900, 1, 1092, len(pixels))
        data = b"FLIR\0\1\0\0" + struct.pack(">4s16x3I32x", b"FFF", 100, 64, 4) + records + camera + pixels

        grey = cv2.normalize(raw, None, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U)
        picture, file = (
            cv2.applyColorMap(cv2.resize(grey, None, fx=4, fy=4), cv2.COLORMAP_INFERNO),
            io.BytesIO(),
        )
        Image.fromarray(shown(picture[..., ::-1])).save(file, "JPEG", exif=exif)
        return b"\xff\xd8\xff\xe1" + struct.pack(">H", len(data) + 2) + data + file.getvalue()[2:]

    return write
