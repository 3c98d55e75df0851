import pytest

from raydet.alerts.rule import Sighting, Tracker, unmasked
from raydet.alerts.settings import WatchSettings

THRESHOLDS = {"smoke": 0.4, "flame": 0.4}


def at(x, score=0.9, name="smoke", size=20):
    return Sighting(name=name, score=score, box=(x, 50, size, size, 0))


def history(frames, may_clear=True, **settings):
    tracker, found = Tracker(), []
    for index, seen in enumerate(frames):
        tracker = Tracker.model_validate_json(tracker.model_dump_json())  # as after a restart
        opened, cleared = tracker.update(seen, THRESHOLDS, WatchSettings(**settings), may_clear)
        found += [("alert", index)] * len(opened) + [("clear", index)] * len(cleared)
    return found


@pytest.mark.parametrize(
    ("frames", "expected"),
    [
        ([[at(50)]] * 20 + [[]] * 20, [("alert", 2), ("clear", 29)]),
        ([[at(50, 0.41)]] * 20, [("alert", 5)]),
        ([[at(50, 0.39)]] * 20, []),
        ([[at(50, 1.0)]] * 2 + [[]] * 20, []),
        ([[at(50 * index)] for index in range(20)], []),
        ([[at(50 + 8 * index, size=20 + 4 * index)] for index in range(30)], [("alert", 2)]),
        ([[at(50), at(55, 0.8), at(52, 0.7, size=8)]] * 9, [("alert", 2)]),
        ([[at(50), at(300)]] * 9, [("alert", 2)] * 2),
        ([[at(50), at(50, name="flame")]] * 9, [("alert", 2)] * 2),
        ([[at(50)]] * 3 + ([[]] * 9 + [[at(50, 0.25)]]) * 3, [("alert", 2)]),
        ([[at(50)]] * 3 + [[]] * 10 + [[at(50)]] * 3, [("alert", 2), ("clear", 12), ("alert", 15)]),
    ],
    ids=[
        "persistent",
        "just over",
        "just under",
        "two frames",
        "a bird",
        "a drifting plume",
        "several boxes of one object",
        "two places",
        "two classes",
        "fading in and out",
        "again",
    ],
)
def test_what_persists_in_one_place_is_one_alert(frames, expected):
    assert history(frames) == expected


def test_frames_that_could_hide_a_fire_clear_nothing():
    assert history([[at(50)]] * 3 + [[]] * 50, may_clear=False) == [("alert", 2)]


def test_masks_drop_boxes_by_their_centres():
    seen = [at(10), at(60), at(110)]
    assert unmasked(seen, [(0, 0, 55, 99), [(100, 0), (150, 0), (100, 99)]]) == [at(60)]
