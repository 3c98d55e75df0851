import json
import subprocess
import sys

import av
import numpy as np
import pytest
from PIL import Image

import raydet
from raydet.alerts.cameras import Folder, find_cameras
from raydet.alerts.events import EventLog, new_event
from raydet.alerts.settings import WatchSettings, load_settings
from raydet.errors import UserError

SPOT = (40, 50)


def replay(sources, out, *overrides):
    return raydet.watch("bundle", sources, out, replay=True, settings=load_settings(None, overrides))


def test_delay_and_false_alerts_are_counted_from_the_start(finds_red, film, scene, out, events):
    spots = [(100, 30)] * 3 + [None] * 22 + [SPOT] * 10
    folder = film(map(scene, spots))
    for start in ("1200", "1600001200.png", "2020-09-13T12:46:40Z"):
        result = replay(folder, out, f"cameras.north.start={start}")["north"]
        assert (result.before.frames, result.before.flagged, result.before.alerts) == (20, 3, 1)
        assert result.before.days == pytest.approx(20 / 1440)
        assert (result.after.flagged, result.after.alerts, result.first_flag, result.delay) == (
            10,
            1,
            300,
            420,
        )
    first, clear, second = events()
    assert [first["event"], clear["event"], clear["alert"]] == ["alert", "clear", first["id"]]
    assert (second["camera"], second["frame"]) == ("north", "1600001620.png")
    assert second["time"] == "2020-09-13T12:53:40.000+00:00"
    assert (second["class"], second["score"], second["box"]["cx"]) == ("flame", 0.9, 39.5)
    assert Image.open(out.parent / second["picture"]).format == "JPEG"

    assert (
        replay(folder, out, "cameras.north={start: never, masks: [[90, 0, 128, 40]]}")["north"].before.alerts
        == 1
    )
    assert events("frame") == ["1600001620.png"]


def test_names_may_count_from_the_start(finds_red, film, scene, out):
    folder = film(map(scene, [None] * 5 + [SPOT] * 5))
    for index, file in enumerate(sorted(folder.iterdir())):
        file.rename(folder / f"{file.stem}_{60 * (index - 4):+06d}.png")
    result = replay(folder, out)["north"]
    assert (result.before.frames, result.delay) == (4, 180)


@pytest.mark.parametrize("cause", ["black", "blank", "frozen", "silent", "unreadable"])
def test_a_dead_camera_is_an_event_and_clears_no_alert(finds_red, film, scene, out, events, cause):
    folder = film([scene(SPOT) for _ in range(3)] + [scene()])
    dead = {"black": lambda: scene() // 16, "blank": lambda: np.full((96, 128, 3), (0, 0, 200), np.uint8)}
    still = scene()
    for index in range(4, 30) if cause != "silent" else ():
        pixels = dead.get(cause, still.copy)()
        pixels[:6, index : index + 40] = 255  # the camera's clock runs on
        film([pixels], first=index)
        if cause == "unreadable":
            max(folder.iterdir()).write_bytes(b"")
    film([scene()], first=30)
    replay(folder, out)
    assert events("event") == ["alert", "camera-down", "camera-up"]
    assert events()[1]["cause"] == {"blank": "black", "unreadable": "silent"}.get(cause, cause)


def test_a_flame_at_night_raises_an_alert(finds_red, film, out, events):
    night = np.zeros((960, 1280, 3), np.uint8)
    night[500:516, 500:516, 0] = 255
    replay(film([night] * 6), out)
    assert sorted(events("event")) == ["alert", "camera-down"]


def test_a_video_is_looked_at_once_a_second(finds_red, scene, tmp_path, out, events):
    with av.open(tmp_path / "yard 20240701-130500.mkv", "w") as container:
        video = container.add_stream("ffv1", rate=5, width=128, height=96)
        for index in range(100):
            container.mux(video.encode(av.VideoFrame.from_ndarray(scene(SPOT if index >= 50 else None))))
        container.mux(video.encode())
    name = "yard 20240701-130500"
    result = replay(tmp_path / f"{name}.mkv", out, f"cameras.{name}.start=10")[name]
    assert (result.whole.frames, result.delay) == (20, 2)
    assert events("frame") == ["frame_000060"]


@pytest.mark.parametrize("frozen", [True, False])
def test_a_frozen_picture_is_noticed_through_a_codec(finds_red, scene, tmp_path, out, events, frozen):
    still = scene().repeat(4, axis=0).repeat(4, axis=1)
    with av.open(tmp_path / "yard.mp4", "w") as container:
        video = container.add_stream("libx264", rate=1, width=512, height=384, options={"g": "7"})
        for index in range(40):  # a live scene's light changes
            container.mux(
                video.encode(av.VideoFrame.from_ndarray(still + np.uint8(0 if frozen else index // 2)))
            )
        container.mux(video.encode())
    replay(tmp_path / "yard.mp4", out, "frozen=20")
    assert events("cause") == ["frozen"] * frozen


def test_a_slow_camera_still_alerts(finds_red, film, scene, out):
    result = replay(film(scene(SPOT) for _ in range(4)), out, "silent=30")["north"]
    assert (result.whole.alerts, result.whole.days) == (1, pytest.approx(3 / 1440))


def test_a_folder_s_date_is_no_part_of_a_frame_s_time(film, scene, tmp_path):
    film([scene()], "20240627")
    assert [frame.time for frame in Folder(tmp_path).recorded(WatchSettings())] == [1_600_000_000]


def test_frames_without_times_go_by_their_numbers(tmp_path, scene):
    for number in (10, 9, 100):
        Image.fromarray(scene()).save(tmp_path / f"f{number}.jpg")
    assert [frame.name for frame in Folder(tmp_path).recorded(WatchSettings())] == [
        "f9.jpg",
        "f10.jpg",
        "f100.jpg",
    ]


@pytest.mark.parametrize(
    "url",
    [
        "rtsp://admin:hunter2@cam.test:554/main",
        "rtsp://admin:hun@ter/2#?@cam.test:554/main",
        "rtsp://cam.test:554/user=admin&password=hun@ter2&channel=1",
        "rtsp://cam.test:554/user=admin_password=hunter2_channel=1",
        "http://cam.test:554?loginuse=admin&loginpas=hunter2",
        "rtsp:/admin:hunter2@cam.test:554/main",
        "http://cam.test/v.cgi?usr=a&pw=P@hunter2",
        "rtsp://admin:hunter_key=9@cam.test/main",
        "rtsp://admin:hunter2%40cam.test/main",
        "rtsps://cam.test:7441/hunter2Xq81Lm0Pz",
    ],
)
def test_no_name_or_message_holds_a_password(url, tmp_path):
    (tmp_path / "cameras.yaml").write_text(f'cameras:\n  a:\n    source: "{url}\n')
    for mistake in (lambda: load_settings(tmp_path / "cameras.yaml"), lambda: load_settings(None, [url])):
        with pytest.raises(UserError) as caught:
            mistake()
        assert "hun" not in str(caught.value)
    try:
        said = repr(find_cameras([url, url + "2"], WatchSettings()))
    except UserError as error:
        said = str(error)
    assert "hun" not in said


@pytest.mark.parametrize("written", [0, 7, 150, 9999])
def test_a_kill_while_writing_loses_and_repeats_no_event(out, events, written):
    news = [new_event("camera-down", "north", None, time) for time in range(3)]
    with EventLog.at(out, False, True) as log:
        log.record("north", "{}", news[:1], {})
        size = out.stat().st_size
        log.record("north", "{}", news[1:], {})
        with log.database:
            log.database.execute("UPDATE events SET written = 0 WHERE number > 1")
    out.write_bytes(out.read_bytes()[: size + written])
    with EventLog.at(out, False, True):
        assert events() == news


def test_other_files_are_never_replaced(finds_red, film, scene, out):
    folder = film([scene()])
    with EventLog.at(out, False, False), pytest.raises(UserError, match="another watch"):
        replay(folder, out)
    with pytest.raises(UserError, match="events of a live watch"):
        replay(folder, out)
    out.with_name("notes.txt").write_text("mine")
    with pytest.raises(UserError, match="Choose a new file"):
        replay(folder, out.with_name("notes.txt"))
    assert out.with_name("notes.txt").read_text() == "mine"


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("hits=7", "more than window"),
        ("cameras.nort.silent=5", "They are: north"),
        ("windw=3", "unknown key"),
    ],
)
def test_a_wrong_setting_is_named(finds_red, film, scene, out, override, message):
    with pytest.raises(UserError, match=message):
        replay(film([scene()]), out, override)


@pytest.fixture
def real_sequence(finished_run, scenes, film):
    """Frames of the scene in which the bundle is surest, with a little noise."""
    bundle, rng = raydet.load_bundle(finished_run / "bundle"), np.random.default_rng(0)
    images = [bundle.read(path) for path in sorted(scenes.glob("JPEGImages/val-*"))]
    best = max(images, key=lambda image: bundle.predict(image).scores.max(initial=0))
    return film(best ^ rng.integers(0, 2, best.shape, dtype=np.uint8) for _ in range(8))


def test_the_command_with_a_real_bundle(finished_run, real_sequence, out, events):
    command = [sys.executable, "-m", "raydet", "watch", finished_run / "bundle", real_sequence, "--out", out]
    done = subprocess.run(
        [*command, "--replay", "--set", "cameras.north.start=0"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert set(events("event")) == {"alert"}
    assert "8/8" in done.stdout


@pytest.mark.long
def test_served_and_exported_bundles_give_the_same_alerts(finished_run, real_sequence, tmp_path):
    def alerts(bundle):
        raydet.watch(bundle, real_sequence, tmp_path / "events.jsonl", replay=True)
        found = map(json.loads, (tmp_path / "events.jsonl").read_text().splitlines())
        return [(one["frame"], one["class"], pytest.approx(one["box"], abs=0.1)) for one in found]

    local = [(*one, box.expected) for *one, box in alerts(finished_run / "bundle")]
    assert local
    raydet.export(finished_run / "bundle", tmp_path / "exported", True)
    assert alerts(tmp_path / "exported") == local
    with raydet.serve(finished_run / "bundle", port=0) as server:
        assert alerts(server.url) == local
    with pytest.raises(UserError, match="does not answer"):
        alerts(server.url)
