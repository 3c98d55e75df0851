"""One camera's frames, turned into its events."""

import logging
import math
import zlib

import cv2
import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from raydet.alerts.cameras import Folder, Frame, Source
from raydet.alerts.detectors import Look
from raydet.alerts.events import Done, Event, EventLog, new_event
from raydet.alerts.rule import Alert, Tracker, unmasked
from raydet.alerts.settings import CameraSettings, WatchSettings
from raydet.boxes import Detections
from raydet.data.names import DRAWN
from raydet.data.pixels.images import Pixels
from raydet.files import atomic
from raydet.inference.draw import draw

log = logging.getLogger(__name__)

BLACK_FRAMES = 3
DARK = 16  # of 255
FLAT = 4  # between the darkest and the brightest of a blank picture
STILL = 2  # grey levels, in each cell of the thumbnail
BANNER = 0.1  # of the height, at the top and the bottom, where a clock runs on over a dead picture


class State(BaseModel):
    """All that a restart needs."""

    tracker: Tracker = Tracker()
    down: str | None = None  # its kind: silent, frozen or black
    frame: str | None = None  # the last one
    checksum: int | None = None  # of its pixels
    repeats: int = 0
    blacks: int = 0


class Follower:
    def __init__(self, name: str, source: Source, settings: WatchSettings, events: EventLog) -> None:
        self.name, self.source, self.settings, self.events = name, source, settings, events
        self.own = settings.cameras.get(name, CameraSettings())
        self.silent = self.own.silent or settings.silent or max(source.silent, 3 * settings.interval)
        self.state = State.model_validate_json(events.states().get(name, "{}"))
        self.done = Done(events, name)
        self.still: tuple[float, NDArray[np.float32]] | None = None  # since when it has looked like this

    def fall_silent(self, time: float, cause: str) -> None:
        """No frame has been judged for `silent` seconds."""
        self._record(self._change_health("silent", time, cause), {})

    def see(self, frame: Frame, look: Look) -> tuple[bool, int]:
        """Take in a frame. Returns whether it would be flagged by itself, and how many alerts it opens."""
        state, (checksum, thumbnail, black) = self.state, _examine(look.pixels)
        state.repeats = state.repeats + 1 if checksum == state.checksum else 0
        state.blacks = state.blacks + 1 if black else 0
        state.frame, state.checksum = frame.name, checksum
        events = []
        if state.blacks >= BLACK_FRAMES:
            events += self._change_health("black", frame.time, "its picture is black or blank")
        elif state.repeats + 1 >= self.source.frozen or self._stays_still(frame.time, thumbnail):
            events += self._change_health("frozen", frame.time, "its picture does not change")
        elif not (black or state.repeats):
            events += self._change_health(None, frame.time)

        fixed = self.settings.threshold
        thresholds = look.thresholds if fixed is None else dict.fromkeys(look.thresholds, fixed)
        seen = unmasked(look.seen, self.own.masks)
        # A flame at night is in a black picture, so that may raise an alert. Only a sound one may clear it.
        may_clear = look.whole and not (black or state.repeats)
        opened, cleared = state.tracker.update(seen, thresholds, self.settings, may_clear)
        events += [self._alert(alert, frame, look.pixels) for alert in opened]
        for alert in cleared:
            events.append(
                new_event(
                    "clear", self.name, frame.name, frame.time, **{"class": alert.first.name}, alert=alert.id
                )
            )
        if frame.stamp:
            self.done.stamps[frame.name] = frame.stamp
        self._record(events, {frame.name: frame.stamp})
        return any(one.score >= thresholds[one.name] for one in seen), len(opened)

    def _stays_still(self, time: float, thumbnail: NDArray[np.float32]) -> bool:
        """A codec gives a frozen picture new noise in each frame, so only a long stillness tells."""
        if not self.still or abs(thumbnail - self.still[1]).max() > STILL:
            self.still = time, thumbnail
        return not isinstance(self.source, Folder) and time - self.still[0] >= self.settings.frozen

    def _change_health(self, down: str | None, time: float, cause: str = "") -> list[Event]:
        state = self.state
        was, state.down = state.down, down
        if bool(was) == bool(down):
            return []
        more = {"cause": down, "detail": cause} if down else {}
        return [new_event("camera-down" if down else "camera-up", self.name, state.frame, time, **more)]

    def _alert(self, alert: Alert, frame: Frame, pixels: Pixels) -> Event:
        sighting = alert.first
        *sides, angle = sighting.box
        box = dict(
            zip(
                ("cx", "cy", "w", "h", "angle_deg"),
                np.round([*sides, math.degrees(angle)], 2).tolist(),
                strict=True,
            )
        )
        facts = {"class": sighting.name, "score": round(sighting.score, 4), "box": box}
        event = new_event("alert", self.name, frame.name, frame.time, **facts)
        alert.id, picture = event["id"], self.events.pictures / f"{event['id']}{DRAWN}"
        with atomic(picture) as scratch:
            found = Detections.of([sighting.box], scores=[sighting.score])
            draw(pixels, found, [sighting.name]).save(scratch, "JPEG", quality=90)
        return event | {"picture": picture.relative_to(self.events.path.parent).as_posix()}

    def _record(self, events: list[Event], done: dict[str, str]) -> None:
        self.events.record(self.name, self.state.model_dump_json(), events, done)
        for event in events:
            detail = event.get("class") or event.get("detail")
            log.info(
                "%s %s: %s%s", event["time"], self.name, event["event"], f" ({detail})" if detail else ""
            )


def _examine(pixels: Pixels) -> tuple[int, NDArray[np.float32], bool]:
    """Of a frame without its banners: a checksum, a thumbnail, and whether it is black or of one colour."""
    banner = int(BANNER * len(pixels))
    middle = np.ascontiguousarray(pixels[banner : len(pixels) - banner])
    low, high = np.percentile(middle[::4, ::4].reshape(-1, 3), [0.5, 99.5], axis=0)
    thumbnail = cv2.resize(middle[..., 1].astype(np.float32), (32, 24), interpolation=cv2.INTER_AREA)
    return (
        zlib.crc32(middle.data),
        thumbnail.astype(np.float32),
        bool(high.max() < DARK or (high - low).max() < FLAT),
    )
