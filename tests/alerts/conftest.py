import json

import numpy as np
import pytest
from PIL import Image

from raydet.alerts.detectors import Look
from raydet.alerts.rule import Sighting
from raydet.data.pixels.images import read_image


@pytest.fixture
def scene():
    """Generated frames of a grey landscape with a sensor's noise, and at `spot` a red square."""
    rng = np.random.default_rng(0)

    def draw(spot=None):
        pixels = rng.integers(90, 130, (96, 128, 1), dtype=np.uint8).repeat(3, axis=2)
        if spot:
            pixels[spot[1] - 8 : spot[1] + 8, spot[0] - 8 : spot[0] + 8] = 255, 0, 0
        return pixels

    return draw


@pytest.fixture
def finds_red(monkeypatch):
    """In place of a bundle, a detector whose answers are known: it boxes what is red."""

    def look(content):
        pixels = read_image(content) if isinstance(content, bytes) else content
        rows, columns = np.nonzero(pixels[..., 0] > pixels[..., 1].astype(int) + 100)
        boxes = [(columns.mean(), rows.mean(), 16, 16, 0)] if len(rows) else []
        return Look(pixels, [Sighting(name="flame", score=0.9, box=box) for box in boxes], {"flame": 0.4})

    monkeypatch.setattr("raydet.alerts.watch.open_detector", lambda *_: look)


@pytest.fixture
def film(tmp_path):
    """Saves frames in a camera's folder, named a minute apart."""

    def save(frames, camera="north", first=0):
        (folder := tmp_path / camera).mkdir(parents=True, exist_ok=True)
        for index, pixels in enumerate(frames, first):
            Image.fromarray(pixels).save(folder / f"{1_600_000_000 + 60 * index}.png")
        return folder

    return save


@pytest.fixture
def out(tmp_path):
    return tmp_path / "events" / "events.jsonl"


@pytest.fixture
def events(out):
    def read(key=None):
        found = [json.loads(line) for line in out.read_text().splitlines()] if out.exists() else []
        return [event[key] for event in found] if key else found

    return read
