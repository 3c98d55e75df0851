import av
import numpy as np
import pytest

from raydet.data.pixels.video import frames
from raydet.errors import UserError


def write(path, times, sound=0, **options):
    """Frames at these tenths of a second, and some seconds of sound."""
    rng = np.random.default_rng(0)
    with av.open(path, "w", options=options) as container:
        video = container.add_stream("mpeg4", rate=10, width=64, height=48)
        audio = container.add_stream("pcm_s16le", rate=8000, layout="mono") if sound else None
        for time in times:
            frame = av.VideoFrame.from_ndarray(rng.integers(256, size=(48, 64, 3), dtype=np.uint8))
            frame.pts = time
            container.mux(video.encode(frame))
        container.mux(video.encode())
        if audio:
            silence = av.AudioFrame.from_ndarray(np.zeros((1, 8000 * sound), np.int16), layout="mono")
            silence.sample_rate, silence.pts = 8000, 0
            container.mux(audio.encode(silence))
    return path


@pytest.mark.parametrize(
    ("name", "times", "sound"),
    [
        ("trimmed.mp4", range(-30, 12), 0),  # an edit list hides the frames before 0
        ("paused.mkv", [*range(10), 50, 51], 0),
        ("dropped.avi", [*range(10), 50, 51], 0),
        ("long-sound.mkv", range(12), 5),
    ],
)
def test_a_whole_video_may_show_fewer_frames_than_its_header_implies(tmp_path, name, times, sound):
    assert [index for index, _ in frames(write(tmp_path / name, times, sound))] == list(range(12))


@pytest.mark.parametrize("zeros", [False, True])
@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi"])
def test_a_video_that_was_copied_in_part_is_reported(tmp_path, name, zeros):
    content = write(tmp_path / name, range(40), movflags="faststart").read_bytes()
    (tmp_path / name).write_bytes(content[: len(content) // 2] + bytes(zeros * len(content) // 2))
    with pytest.raises(UserError, match=r"ends after \d+ of 40 frames"):
        list(frames(tmp_path / name))
