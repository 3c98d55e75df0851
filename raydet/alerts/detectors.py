"""A bundle in this process, or behind `raydet serve`, as a watch asks it."""

import io
import math
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import requests
from PIL import Image

from raydet.alerts.cameras import host_of
from raydet.alerts.rule import Sighting
from raydet.api_token import TOKEN_VARIABLE, token_headers
from raydet.bundle.folder import load_bundle
from raydet.data.pixels.images import Pixels, read_image
from raydet.errors import UserError
from raydet.storage import Location

LEAST_SCORE = 0.01
ANSWER_SECONDS = 60


@dataclass(frozen=True)
class Look:
    """What a bundle makes of a frame."""

    pixels: Pixels
    seen: list[Sighting]
    thresholds: dict[str, float]
    whole: bool = True  # every member has answered


Detector = Callable[[bytes | Pixels], Look]  # raises `UserError` for a frame that it cannot judge


def open_detector(bundle: Location, device: str = "auto") -> Detector:
    if str(bundle).startswith(("rtsp", "rtmp")) and ":/" in str(bundle):
        raise UserError("A camera's URL is in the bundle's place. Give the bundle first.")
    return (
        _served(str(bundle).rstrip("/"))
        if str(bundle).startswith(("http://", "https://"))
        else _local(bundle, device)
    )


def _local(location: Location, device: str) -> Detector:
    bundle, turn = load_bundle(location, device), threading.Lock()

    def look(content: bytes | Pixels) -> Look:
        with turn:
            pixels = bundle.read(content) if isinstance(content, bytes) else content
            found = bundle.predict(pixels, min(LEAST_SCORE, *bundle.fusion.thresholds.values()))
        return Look(pixels, Sighting.all_of(found, bundle.classes), bundle.fusion.thresholds)

    return look


class ServerAwayError(UserError):
    """A later request may succeed."""


def _served(url: str) -> Detector:
    headers = token_headers()

    def ask(method: str, route: str, **options: Any) -> Any:
        try:
            response = requests.request(
                method, url + route, headers=headers, timeout=ANSWER_SECONDS, **options
            )
            if response.ok:
                return response.json()
        except requests.RequestException as error:
            raise ServerAwayError(
                f"the server at {host_of(url)} does not answer ({type(error).__name__})"
            ) from None
        kind = ServerAwayError if response.status_code in (502, 503, 504) else UserError
        advice = f". Set {TOKEN_VARIABLE} to its token" if response.status_code == 401 else ""
        raise kind(f"the server at {host_of(url)} answers {response.status_code} {response.reason}{advice}")

    def look(content: bytes | Pixels) -> Look:
        pixels = read_image(content) if isinstance(content, bytes) else content
        body = content if isinstance(content, bytes) else _png(content)
        answer = ask("POST", "/v1/detect", params={"min_score": LEAST_SCORE}, data=body)
        seen = list(map(_sighting, answer["detections"]))
        return Look(pixels, seen, answer["thresholds"], whole=not answer["partial"])

    try:
        ask("GET", "/v1/model")
    except UserError as error:
        raise UserError(f"{error}. Give the URL that `raydet serve` prints.") from None
    return look


def _sighting(found: dict[str, Any]) -> Sighting:
    box = found["cx"], found["cy"], found["w"], found["h"], math.radians(found["angle_deg"])
    return Sighting(name=found["class"], score=found["score"], box=box)


def _png(pixels: Pixels) -> bytes:
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG", compress_level=1)
    return file.getvalue()
