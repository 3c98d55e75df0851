"""`raydet watch`: follow cameras, and write an event when something begins or ends."""

import logging
import threading
import time
from collections.abc import Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from pathlib import Path

from raydet.alerts.cameras import Frame, find_cameras, host_of
from raydet.alerts.detectors import Detector, Look, ServerAwayError, open_detector
from raydet.alerts.events import EventLog
from raydet.alerts.follower import Follower, State
from raydet.alerts.replay import Judged, Replayed, score
from raydet.alerts.settings import WatchSettings, load_settings
from raydet.alerts.webhook import deliver
from raydet.errors import StorageError, UserError
from raydet.storage import Location

log = logging.getLogger(__name__)

RETRY_SECONDS = 1


def watch(
    bundle: Location,
    sources: Location | Sequence[Location],
    out: Path | str,
    replay: bool = False,
    settings: WatchSettings | Path | str | None = None,
    webhook: str | None = None,
    stop: threading.Event | None = None,
    device: str = "auto",
) -> dict[str, Replayed]:
    """Follow folders, videos and streams, and add their events to the file `out`, until `stop` is set.

    `bundle` may also be the URL of a served one. `settings` are a YAML file, or what `load_settings` gives.
    With `replay`, finished folders and videos are read to their end, and each camera's figures are returned.
    """
    settings = settings if isinstance(settings, WatchSettings) else load_settings(settings)
    cameras = find_cameras([sources] if isinstance(sources, str | Path) else sources, settings)
    if webhook and not webhook.startswith(("http://", "https://")):
        raise UserError(f"The webhook at {host_of(webhook)} is not an http:// or https:// URL. Correct it.")
    detector, stop, ended = open_detector(bundle, device), stop or threading.Event(), threading.Event()
    with (
        EventLog.at(Path(out), replay, bool(webhook)) as events,
        ThreadPoolExecutor(len(cameras) + 1) as pool,
    ):
        followers = [Follower(name, source, settings, events) for name, source in cameras.items()]
        for name, state in events.states().items():
            if name not in cameras and State.model_validate_json(state).tracker.alerts:
                log.warning(
                    "%s has an open alert, but no camera has that name now. Name it in the settings.", name
                )
        sender = [pool.submit(deliver, events, webhook, ended)] if webhook else []
        try:
            if replay:
                return {one.name: _replay(one, detector) for one in followers}
            log.info("Watching %s", ", ".join(cameras))
            tasks = [pool.submit(_follow, one, detector, stop) for one in followers]
            while not all(task.done() for task in tasks):
                for task in wait(tasks + sender, 1, FIRST_EXCEPTION).done:
                    task.result()
            for task in tasks:
                task.result()
            return {}
        finally:
            stop.set()
            ended.set()


def _follow(follower: Follower, detector: Detector, stop: threading.Event) -> None:
    judged, fault = time.monotonic(), ""
    try:
        for item in follower.source.live(follower.settings, follower.done, stop):
            while not stop.is_set():
                again = False
                if isinstance(item, Frame):
                    try:
                        follower.see(item, _look(detector, item))
                        judged, fault = time.monotonic(), ""
                    except StorageError:
                        raise
                    except UserError as error:
                        if not fault:
                            log.warning("%s: %s", follower.name, error)
                        # A file waits for its server. A stream has newer frames.
                        fault, again = str(error), isinstance(error, ServerAwayError) and bool(item.stamp)
                        if not again and item.stamp:
                            follower.done.add({item.name: item.stamp})
                if time.monotonic() > judged + follower.silent and not follower.state.down:
                    follower.fall_silent(time.time(), fault or str(item))
                if not again:
                    break
                stop.wait(RETRY_SECONDS)
            else:
                return
        if fault:  # a video has ended
            follower.fall_silent(time.time(), fault)
    except StorageError:
        raise
    except UserError as error:  # a damaged video, which must not stop the other cameras
        follower.fall_silent(time.time(), str(error))


def _replay(follower: Follower, detector: Detector) -> Replayed:
    frames: list[Judged] = []
    for frame in follower.source.recorded(follower.settings):
        try:
            look = _look(detector, frame)
        except ServerAwayError:
            raise
        except UserError as error:
            log.warning("%s: %s", follower.name, error)
            continue
        if frames and (gap := frame.time - frames[-1].time) > follower.silent:
            follower.fall_silent(
                frames[-1].time + follower.silent, f"no frame came for {gap:.0f} s, which is over `silent`"
            )
        frames.append(Judged(frame.name, frame.time, *follower.see(frame, look)))
    if not frames:
        raise UserError(f"{follower.name}: none of its frames can be judged. The lines above say why.")
    if len(frames) < follower.settings.window:
        log.warning(
            "%s: only %d frames were looked at. For a video, lower `interval`.", follower.name, len(frames)
        )
    return score(follower.name, frames, follower.own.start, follower.silent)


def _look(detector: Detector, frame: Frame) -> Look:
    try:
        return detector(frame.content.read_bytes() if isinstance(frame.content, Path) else frame.content)
    except OSError as error:
        raise UserError(f"{frame.name}: {error.strerror}") from None
    except UserError as error:
        raise type(error)(str(error).replace("the image:", f"{frame.name}:")) from None
