import numpy as np
import pytest

from raydet.config import load_config
from raydet.durations import as_duration, seconds_in
from raydet.errors import UserError


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("90s", 90),
        ("20m", 1200),
        ("20 min", 1200),
        ("1h30m", 5400),
        ("1.5H", 5400),
        ("2 hours", 7200),
        ("1d", 86400),
    ],
)
def test_times_as_users_type_them(text, seconds):
    assert seconds_in(text) == seconds


@pytest.mark.parametrize("text", ["20", "1h30", "0m", "-5m", "20ms", "soon", "0:20"])
def test_a_doubtful_time_is_refused(text):
    with pytest.raises(UserError, match="with its unit"):
        load_config("smoke-cpu", [f"time={text!r}"])


def test_a_written_time_reads_back_as_no_less():
    for seconds in 10 ** np.random.default_rng(0).uniform(0, 5, 200):
        assert seconds <= seconds_in(as_duration(seconds)) <= seconds + (10 if seconds < 600 else 60)
    assert list(map(as_duration, [45, 61, 1200, 5400])) == ["50s", "1m10s", "20m", "1h30m"]
