"""The frames of a video file."""

from collections.abc import Iterator
from itertools import count
from pathlib import Path

import cv2
import numpy as np

from raydet.data.pixels.images import MAX_PIXELS, Pixels
from raydet.errors import UserError, needing_packages

LEAST_READ = 0.9  # of what the header promises; some containers only estimate it


def frames(path: Path, every: int = 1) -> Iterator[tuple[int, Pixels]]:
    """One in `every` frames with its number from 0, turned as a player shows it."""
    video = cv2.VideoCapture(str(path.absolute()), cv2.CAP_FFMPEG)
    try:
        video.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
        if video.get(cv2.CAP_PROP_FRAME_WIDTH) * video.get(cv2.CAP_PROP_FRAME_HEIGHT) > MAX_PIXELS:
            raise UserError(f"{path}: a frame has more than {MAX_PIXELS:,} pixels. Shrink the video.")
        promised = video.get(cv2.CAP_PROP_FRAME_COUNT)
        for index in count():
            if not video.grab():
                break
            if index % every == 0:
                decoded, frame = video.retrieve()
                if not decoded:
                    raise UserError(f"{path}: frame {index} is damaged. Copy the video again.")
                yield index, np.ascontiguousarray(frame[..., ::-1], dtype=np.uint8)
        if not index:
            raise UserError(f"{path}: not a video that can be decoded. Export it as H.264 in MP4.")
        if index < LEAST_READ * promised and not _is_whole(path):
            raise UserError(f"{path}: ends after {index} of {promised:.0f} frames. Copy the video again.")
    finally:
        video.release()


def _is_whole(path: Path) -> bool:
    """Whether every frame decodes, and the streams last as long as the header says.

    OpenCV promises too many frames for a whole file that is trimmed, changes its rate, or has longer sound.
    """
    with needing_packages(f"{path}: may be cut short, and telling that"):
        import av  # a second FFmpeg, which few videos need

    try:
        with av.open(path.absolute(), metadata_errors="ignore") as container:
            video, end = container.streams.video[0], 0.0
            for packet in container.demux():
                if packet.is_corrupt:
                    return False
                if packet.stream is video:
                    packet.decode()
                if packet.pts is not None and packet.time_base:
                    end = max(end, float((packet.pts + (packet.duration or 0)) * packet.time_base))
            start, length = (
                (time or 0) / av.time_base for time in (container.start_time, container.duration)
            )
            # FFmpeg shortens a cut AVI's duration to fit, but not its count of ticks.
            return end - start >= LEAST_READ * max(length, float(video.frames * (video.time_base or 0)))
    except av.FFmpegError:
        return False
