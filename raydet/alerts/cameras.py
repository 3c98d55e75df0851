"""Where frames come from: folders, videos and streams."""

import hashlib
import logging
import os
import re
import threading
import time
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from importlib import import_module
from pathlib import Path
from queue import Empty, Queue
from typing import Any, ClassVar

import cv2
import numpy as np
from PIL import ExifTags, Image

from raydet.alerts.events import Done
from raydet.alerts.settings import WatchSettings
from raydet.data.io.tree import walk
from raydet.data.names import IMAGE_SUFFIXES, VIDEO_SUFFIXES, frame_name
from raydet.data.pixels.images import DAMAGE, Pixels, open_header
from raydet.data.pixels.video import frames
from raydet.errors import UserError

log = logging.getLogger(__name__)

STREAMS = ("rtsp", "rtsps", "rtmp", "http", "https")
TICK_SECONDS = 0.5  # between looks for a new frame
SETTLE_SECONDS = 0.5  # a file that has changed since may still be arriving
NETWORK_SECONDS = 10
RECONNECT_SECONDS = 2
UNIX_TIME = re.compile(r"(?<!\d)1\d{9}(?=(\d{3})?(?!\d))")
DATE_TIME = re.compile(r"(?<!\d)(20\d\d)\D?([01]\d)\D?([0-3]\d)\D{0,2}([0-2]\d)\D?([0-5]\d)\D?([0-5]\d)")

HOST = re.compile(r"(\[[\da-fA-F:]+\]|[\w.-]+)(:\d{1,5})?")
PLAIN_PATH = re.compile(r"(/[A-Za-z_.-]{0,12}\d{0,4})*")  # words, and no token


@dataclass(frozen=True)
class Frame:
    name: str
    time: float  # when it was taken, in Unix seconds
    content: Path | Pixels
    stamp: str = ""  # tells it from another file of its name, so that it is judged only once


@dataclass(frozen=True)
class Folder:
    """One that frames arrive in, at any depth."""

    silent: ClassVar = 300.0
    frozen: ClassVar = 5
    path: Path

    def recorded(self, settings: WatchSettings) -> Iterator[Frame]:
        files = self._files()
        if not files:
            raise UserError(f"{self.path}: holds no images. Check the path.")
        for name in _in_order(files):
            yield Frame(name, _taken(name, files[name]), files[name])

    def live(self, settings: WatchSettings, done: Done, stop: threading.Event) -> Iterator[Frame | str]:
        """Each new or replaced file, and between them why there is none."""
        first = not done.stamps
        while not stop.is_set():
            began = time.monotonic()
            try:
                files = self._files()
            except UserError:
                files = {}
            if files:  # an empty folder may be a mount that is away
                done.forget(done.stamps.keys() - files.keys())
            new = _arrivals(files, done)
            if first:  # older frames are no news
                old = {
                    name: stamp
                    for name, (changed, stamp) in new.items()
                    if changed < time.time() - self.silent
                }
                done.add(old)
                new, first = {name: new[name] for name in new if name not in old}, False
            found, skipped = time.monotonic(), {}
            for left, (name, (_, stamp)) in zip(range(len(new), 0, -1), new.items(), strict=True):
                if left > settings.window and time.monotonic() > found + settings.max_lag:
                    skipped[name] = stamp
                    continue
                if skipped:
                    log.warning("%s: %d frames are skipped, to catch up.", self.path.name, len(skipped))
                    done.add(skipped)
                    skipped = {}
                with suppress(OSError):
                    yield Frame(name, _taken(name, files[name]), files[name], stamp)
            if not new:
                yield "no new file has arrived; for a slow camera, raise `silent`"
                stop.wait(max(TICK_SECONDS, 4 * (found - began)))

    def _files(self) -> dict[str, Path]:
        found = walk(self.path, self.path, for_labels=False)
        return {name: path for name, path in found.items() if path.suffix.lower() in IMAGE_SUFFIXES}


@dataclass(frozen=True)
class Video:
    """A finished file. Its frames are timed as if it had ended when it was last changed."""

    silent: ClassVar = Folder.silent
    frozen: ClassVar = 30  # a codec repeats a still scene exactly, up to its next key frame
    path: Path

    def recorded(self, settings: WatchSettings) -> Iterator[Frame]:
        video = cv2.VideoCapture(str(self.path.absolute()), cv2.CAP_FFMPEG)
        rate, count = max(video.get(cv2.CAP_PROP_FPS), 1e-3), max(video.get(cv2.CAP_PROP_FRAME_COUNT), 0)
        video.release()
        began = _time_in(self.path.name) or self.path.stat().st_mtime - count / rate
        stamp = _stamp(self.path.stat())
        for index, pixels in frames(self.path, max(round(rate * settings.interval), 1)):
            yield Frame(frame_name(index), began + index / rate, pixels, stamp)

    def live(self, settings: WatchSettings, done: Done, stop: threading.Event) -> Iterator[Frame | str]:
        return (frame for frame in self.recorded(settings) if done.stamps.get(frame.name) != frame.stamp)


@dataclass(frozen=True, repr=False)  # the URL may hold a password
class Stream:
    silent: ClassVar = 30.0
    frozen: ClassVar = Video.frozen
    url: str

    def recorded(self, settings: WatchSettings) -> Iterator[Frame]:
        raise UserError(f"{host_of(self.url)}: a stream has no end, so it cannot be replayed. Drop --replay.")

    def live(self, settings: WatchSettings, done: Done, stop: threading.Event) -> Iterator[Frame | str]:
        """The newest frame, at most one in each interval, and between them why there is none."""
        newest = Queue[Frame | str](1)
        threading.Thread(target=self._receive, args=(newest, settings.interval, stop), daemon=True).start()
        cause = "no frame has arrived"
        while not stop.is_set():
            try:
                item = newest.get(timeout=TICK_SECONDS)
            except Empty:
                item = cause
            cause = item if isinstance(item, str) else "no frame has arrived"
            yield item

    def _receive(self, newest: Queue[Frame | str], interval: float, stop: threading.Event) -> None:
        import av

        def offer(item: Frame | str) -> None:
            with suppress(Empty):
                newest.get_nowait()
            newest.put(item)

        due = 0.0
        while not stop.is_set():
            try:
                options = {"rtsp_transport": "tcp"}  # over UDP, lost packets smear the picture
                with av.open(
                    self.url, options=options, timeout=NETWORK_SECONDS, metadata_errors="ignore"
                ) as stream:
                    for index, frame in enumerate(stream.decode(video=0)):
                        if stop.is_set():
                            return
                        if time.monotonic() >= due:
                            due = time.monotonic() + interval
                            offer(Frame(frame_name(index), time.time(), np.asarray(frame.to_image())))
            except (av.FFmpegError, IndexError) as error:  # FFmpeg's own message would hold the URL
                offer(f"its stream cannot be read ({getattr(error, 'strerror', 'it has no video')})")
            stop.wait(RECONNECT_SECONDS)


Source = Folder | Video | Stream


def find_cameras(sources: Sequence[Path | str], settings: WatchSettings) -> dict[str, Source]:
    """By name: the sources, and the cameras of the settings that have one."""
    found = list(dict.fromkeys(map(_source, sources)))
    plain = Counter(map(_name, found))
    cameras = {
        _name(one) if isinstance(one, Stream) or plain[_name(one)] == 1 else str(one.path): one
        for one in found
    }
    if len(cameras) < len(found):
        raise UserError("Two sources differ only in their user or password. Give each camera once.")
    for name, camera in settings.cameras.items():
        if camera.source:
            if name in cameras:
                raise UserError(f"cameras.{name}: one of the sources has this name too. Give it only once.")
            cameras[name] = _source(camera.source.get_secret_value())
        elif name not in cameras:
            raise UserError(
                f"cameras.{name}: no camera has this name. They are: {', '.join(cameras) or 'none'}."
            )
    if not cameras:
        raise UserError("There is no camera. Give a folder, a video or an rtsp:// URL.")
    return cameras


def host_of(url: str) -> str:
    """The part of a URL that is safe to show. Cameras take passwords before the host and after it."""
    authority, rest = _parts(url)
    host = authority.rpartition("@")[2]
    return host if HOST.fullmatch(host) and "@" not in rest else "unnamed"


def _parts(url: str) -> tuple[str, str]:
    """What lies between the scheme and the path, and all that follows."""
    match = re.fullmatch(r"(?s)(?:\w+:/+)?([^/?#]*)(.*)", url)
    assert match
    return match[1], match[2]


def _source(source: Path | str) -> Source:
    text, path = str(source), Path(source).expanduser()
    if text.partition("://")[0].lower() in STREAMS:
        import_module("av")  # now: if the light install lacks it, the reading thread could not say so
        return Stream(text)
    with suppress(OSError):
        if path.is_dir():
            return Folder(path.resolve())
        if path.is_file() and path.suffix.lower() in VIDEO_SUFFIXES:
            return Video(path.resolve())
    shown = f"The camera at {host_of(text)}" if re.search("[@=]|:/", text) else text
    raise UserError(f"{shown}: not a folder, a video or a URL such as rtsp://HOST/PATH. Check it.")


def _name(source: Source) -> str:
    if isinstance(source, Stream):
        host, rest = host_of(source.url), _parts(source.url)[1]
        if host != "unnamed" and PLAIN_PATH.fullmatch(rest):
            return host + rest.rstrip("/")
        return (
            f"{host}-{hashlib.sha256((source.url if host == 'unnamed' else rest).encode()).hexdigest()[:4]}"
        )
    return source.path.stem if isinstance(source, Video) else source.path.name


def _arrivals(files: Mapping[str, Path], done: Done) -> dict[str, tuple[float, str]]:
    """The files that are new and whole, in order, each with when it arrived and its stamp."""
    found = {}
    for name, path in files.items():
        with suppress(OSError):
            stat = path.stat()
            if done.stamps.get(name) != _stamp(stat) and abs(time.time() - stat.st_ctime) > SETTLE_SECONDS:
                found[name] = stat.st_ctime, _stamp(stat)
    return {name: found[name] for name in _in_order(found)}


def _stamp(stat: os.stat_result) -> str:
    return f"{stat.st_size} {stat.st_mtime_ns}"


def _in_order(names: Collection[str]) -> list[str]:
    """By the times in them or, if any has none, by their letters and numbers."""
    timed = all(map(_time_in, names))
    return sorted(names, key=lambda name: (_time_in(name) if timed else 0, _naturally(name)))


def _time_in(name: str) -> float | None:
    """A Unix time, or a local date and time such as 2024-07-01_13-05-00, in a file's own name."""
    own = name.rpartition("/")[2]
    if date := DATE_TIME.search(own):
        with suppress(ValueError):
            return datetime(*map(int, date.groups())).timestamp()  # type: ignore[arg-type]
    return float(stamp[0]) if (stamp := UNIX_TIME.search(own)) else None


def _taken(name: str, path: Path) -> float:
    if stamp := _time_in(name):
        return stamp
    with suppress(*DAMAGE, Image.DecompressionBombError), path.open("rb") as file, open_header(file) as image:
        text = image.getexif().get_ifd(ExifTags.IFD.Exif).get(ExifTags.Base.DateTimeOriginal, "")
        if stamp := _time_in(str(text)):
            return stamp
    return path.stat().st_mtime


def _naturally(name: str) -> list[Any]:
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", name))]
