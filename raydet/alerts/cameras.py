"""Where frames come from: folders, videos and streams."""

import hashlib
import math
import re
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from queue import Empty, Queue
from typing import Any, ClassVar

import av
import cv2
import numpy as np
from PIL import ExifTags, Image

from raydet.alerts.settings import WatchSettings
from raydet.data.io.tree import walk
from raydet.data.names import IMAGE_SUFFIXES, VIDEO_SUFFIXES, frame_name
from raydet.data.pixels.images import DAMAGE, Pixels
from raydet.data.pixels.video import frames
from raydet.errors import UserError

STREAMS = ("rtsp", "rtsps", "rtmp", "http", "https")
TICK_SECONDS = 0.5  # between looks for a new frame
SETTLE_SECONDS = 0.5  # a file that has changed since may still be arriving
NETWORK_SECONDS = 10
RECONNECT_SECONDS = 2
UNIX_TIME = re.compile(r"(?<!\d)1\d{9}(?=(\d{3})?(?!\d))")
DATE_TIME = re.compile(r"(?<!\d)(20\d\d)\D?([01]\d)\D?([0-3]\d)\D{0,2}([0-2]\d)\D?([0-5]\d)\D?([0-5]\d)")

Cursor = tuple[int, str]  # how far a camera has been read; later frames have greater ones
START: Cursor = (-1, "")


@dataclass(frozen=True)
class Frame:
    name: str
    time: float  # when it was taken, in Unix seconds
    content: Path | Pixels
    cursor: Cursor = START


@dataclass(frozen=True)
class Folder:
    """One that frames arrive in, at any depth."""

    silent: ClassVar = 300.0
    frozen: ClassVar = 5
    path: Path

    def recorded(self, settings: WatchSettings, after: Cursor = START) -> Iterator[Frame]:
        """By the times in the files' names or, if any has none, by name."""
        files = self._files()
        if not files:
            raise UserError(f"{self.path}: holds no images. Check the path.")
        named = all(_time_in(name) for name in files)
        for name in sorted(files, key=lambda name: (_time_in(name) if named else 0, _naturally(name))):
            yield Frame(name, _taken(name, files[name]), files[name])

    def live(self, settings: WatchSettings, after: Cursor, stop: threading.Event) -> Iterator[Frame | str]:
        """Each new or replaced file, and between them why there is none."""
        if after == START:
            after = (time.time_ns() - int(self.silent * 1e9), "")  # older frames are no news
        while not stop.is_set():
            began = time.monotonic()
            try:
                new = self._arrivals(after)
            except (OSError, UserError):
                new = {}
                yield "its folder cannot be read"
            pause, found = max(TICK_SECONDS, 4 * (time.monotonic() - began)), time.monotonic()
            last = max(new, default=after)
            for cursor, path in new.items():
                if time.monotonic() < found + settings.max_lag or cursor == last:
                    with suppress(OSError):
                        yield Frame(cursor[1], _taken(cursor[1], path), path, cursor)
            after = last
            if not new:
                yield "no new file has arrived"
                stop.wait(pause)

    def _arrivals(self, after: Cursor) -> dict[Cursor, Path]:
        """By the time of their last change here, which a copy cannot bring along from elsewhere."""
        now, found = time.time_ns(), {}
        for name, path in self._files().items():
            with suppress(FileNotFoundError):
                changed = path.stat().st_ctime_ns
                if after < (changed, name) and abs(now - changed) > SETTLE_SECONDS * 1e9:
                    found[changed, name] = path
        return dict(sorted(found.items()))

    def _files(self) -> dict[str, Path]:
        found = walk(self.path, self.path, for_labels=False)
        return {name: path for name, path in found.items() if path.suffix.lower() in IMAGE_SUFFIXES}


@dataclass(frozen=True)
class Video:
    """A finished file. Its frames are timed as if it had ended when it was last changed."""

    silent: ClassVar = math.inf
    frozen: ClassVar = 30  # a codec repeats a still scene exactly, up to its next key frame
    path: Path

    def recorded(self, settings: WatchSettings, after: Cursor = START) -> Iterator[Frame]:
        video = cv2.VideoCapture(str(self.path.absolute()), cv2.CAP_FFMPEG)
        rate, count = max(video.get(cv2.CAP_PROP_FPS), 1e-3), max(video.get(cv2.CAP_PROP_FRAME_COUNT), 0)
        video.release()
        began = _time_in(self.path.name) or self.path.stat().st_mtime - count / rate
        for index, pixels in frames(self.path, max(round(rate * settings.interval), 1)):
            if (index, "") > after:
                yield Frame(frame_name(index), began + index / rate, pixels, (index, ""))

    def live(self, settings: WatchSettings, after: Cursor, stop: threading.Event) -> Iterator[Frame | str]:
        return self.recorded(settings, after)


@dataclass(frozen=True, repr=False)  # the URL may hold a password
class Stream:
    silent: ClassVar = 30.0
    frozen: ClassVar = Video.frozen
    url: str

    def recorded(self, settings: WatchSettings, after: Cursor = START) -> Iterator[Frame]:
        raise UserError(f"{host_of(self.url)}: a stream has no end, so it cannot be replayed. Drop --replay.")

    def live(self, settings: WatchSettings, after: Cursor, stop: threading.Event) -> Iterator[Frame | str]:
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
    cameras = {_name(one) if plain[_name(one)] == 1 else _longer_name(one): one for one in found}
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
    public = re.sub(r"(?i)[/?&;_](\w*pass\w*|\w*pwd|\w*token|\w*key)=.*", "", url)
    return re.split("[/?#]", public.rpartition("@")[2].rpartition("://")[2])[0]


def _source(source: Path | str) -> Source:
    text, path = str(source), Path(source).expanduser()
    if text.partition("://")[0].lower() in STREAMS:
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
        return host_of(source.url)
    return source.path.stem if isinstance(source, Video) else source.path.name


def _longer_name(source: Source) -> str:
    if not isinstance(source, Stream):
        return str(source.path)
    host = host_of(source.url)
    return f"{host}-{hashlib.sha256(source.url.rpartition(host)[2].encode()).hexdigest()[:4]}"


def _time_in(name: str) -> float | None:
    """A Unix time, or a local date and time such as 2024-07-01_13-05-00."""
    if date := DATE_TIME.search(name):
        with suppress(ValueError):
            return datetime(*map(int, date.groups())).timestamp()  # type: ignore[arg-type]
    return float(stamp[0]) if (stamp := UNIX_TIME.search(Path(name).name)) else None


def _taken(name: str, path: Path) -> float:
    if stamp := _time_in(name):
        return stamp
    with suppress(*DAMAGE, Image.DecompressionBombError), Image.open(path) as image:
        text = image.getexif().get_ifd(ExifTags.IFD.Exif).get(ExifTags.Base.DateTimeOriginal, "")
        if stamp := _time_in(str(text)):
            return stamp
    return path.stat().st_mtime


def _naturally(name: str) -> list[Any]:
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", name))]
