"""The frames of a video file."""

from collections.abc import Iterator
from itertools import count
from pathlib import Path

import cv2
import numpy as np

from raydet.data.pixels.images import MAX_PIXELS, Pixels
from raydet.errors import UserError

VIDEO_SUFFIXES = frozenset({".avi", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".webm", ".wmv"})
LEAST_READ = 0.9  # of the frames that the header promises; some containers only estimate them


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
        if index < LEAST_READ * promised:
            raise UserError(f"{path}: ends after {index} of {promised:.0f} frames. Copy the video again.")
    finally:
        video.release()
