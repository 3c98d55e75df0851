"""Folders, a real RTSP server and a real webhook, all on this machine."""

import json
import shutil
import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer

import av
import pytest
import yaml

import raydet
from raydet.alerts import watch
from raydet.alerts.detectors import ServerAwayError
from raydet.alerts.settings import load_settings
from raydet.errors import UserError

SPOT = (40, 50)


@pytest.fixture
def watching(finds_red, out):
    @contextmanager
    def start(sources, *overrides, webhook=None):
        stop = threading.Event()
        with ThreadPoolExecutor(1) as pool:
            task = pool.submit(
                raydet.watch, "", sources, out, False, load_settings(None, overrides), webhook, stop
            )
            try:
                yield
            finally:
                stop.set()
            task.result()

    return start


@contextmanager
def webhook(port, statuses=()):
    """Answers with these statuses and then with 200. Yields the bodies that it took."""
    taken, statuses = [], iter(statuses)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body, status = (
                json.loads(self.rfile.read(int(self.headers["Content-Length"]))),
                next(statuses, 200),
            )
            if status == 200:
                taken.append(body)
            self.send_response(status)
            self.end_headers()

    with HTTPServer(("127.0.0.1", port), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield taken
        server.shutdown()


def test_a_restart_and_a_webhook_s_outage_lose_and_repeat_nothing(
    watching, film, scene, events, wait_until, free_port, caplog
):
    port, folder = free_port(), film(scene(SPOT) for _ in range(4))
    url = f"http://127.0.0.1:{port}/hooks/hunter2"
    with watching(folder, webhook=url):
        wait_until(lambda: "Events wait for it" in caplog.text, 30)
    film([scene(SPOT) for _ in range(4)] + [scene() for _ in range(10)], first=4)  # while nothing watches
    with webhook(port, [503]) as taken, watching(folder, webhook=url):
        wait_until(lambda: len(taken) == 2, 30)
    film((scene(SPOT) for _ in range(3)), first=18)
    with webhook(port, [413]) as later, watching(folder, webhook=url):
        wait_until(lambda: later, 30)

    assert events("event") == ["alert", "clear", "alert"]
    assert taken[0].pop("image").startswith("data:image/jpeg;base64,/9j/")
    assert taken + later == events()
    assert "hunter2" not in caplog.text


def test_each_camera_is_followed_by_itself(watching, film, scene, events, wait_until):
    north, south = film([scene()]), film([scene()], "south")
    with watching([north, south], "cameras.south.silent=1"):
        wait_until(events, 30)
        film((scene(SPOT) for _ in range(3)), first=1)
        wait_until(lambda: len(events()) == 2, 30)
        film([scene()], "south")  # over its last file, as some cameras do
        wait_until(lambda: len(events()) >= 3, 30)
    assert [(one["camera"], one["event"]) for one in events()[:3]] == [
        ("south", "camera-down"),
        ("north", "alert"),
        ("south", "camera-up"),
    ]


def test_a_detector_that_fails_never_looks_like_no_fire(
    watching, film, scene, events, wait_until, monkeypatch
):
    def fail(_):
        raise UserError("the server answers 503")

    monkeypatch.setattr(watch, "open_detector", lambda *_: fail)
    with watching(film([scene()]), "silent=2"):
        wait_until(events, 30)
    assert events("detail") == ["the server answers 503"]


def test_files_wait_for_a_server_that_is_away(watching, film, scene, events, wait_until, monkeypatch):
    look, refusals = watch._look, [ServerAwayError("away")] * 3

    def after_an_outage(detector, frame):
        if refusals:
            raise refusals.pop()
        return look(detector, frame)

    monkeypatch.setattr(watch, "_look", after_an_outage)
    with watching(film(scene(SPOT) for _ in range(3))):
        wait_until(events, 30)
    assert events("event") == ["alert"]


def test_a_file_is_judged_once_however_it_came(watching, film, scene, events, wait_until):
    batch = film((scene(SPOT) for _ in range(3)), "elsewhere", first=20)
    folder = film([scene(SPOT) for _ in range(3)] + [scene() for _ in range(10)])
    with watching(folder):
        wait_until(lambda: len(events()) == 2, 30)
        for file in folder.iterdir():
            file.chmod(0o600)
        batch.rename(folder / "batch")
        wait_until(lambda: len(events()) > 2, 30)
        time.sleep(1.5)
    assert events("frame")[2:] == ["batch/1600001320.png"]


def test_a_watch_that_falls_behind_skips_to_the_newest(watching, film, scene, wait_until, monkeypatch):
    look, looked = watch._look, []

    def slowly(detector, frame):
        looked.append(frame.name)
        time.sleep(0.2)
        return look(detector, frame)

    monkeypatch.setattr(watch, "_look", slowly)
    folder = film(scene() for _ in range(50))
    time.sleep(0.6)
    with watching(folder, "max_lag=0.5"):
        wait_until(lambda: max(folder.iterdir()).name in looked, 30)
    assert looked[-6:] == sorted(file.name for file in folder.iterdir())[-6:]
    assert len(looked) < 10


@pytest.mark.long
@pytest.mark.skipif(not shutil.which("mediamtx"), reason="needs the RTSP server MediaMTX")
def test_a_stream_is_followed_through_a_dropped_connection(
    watching, scene, events, out, tmp_path, free_port, wait_until, caplog, capfd
):
    port = free_port()
    url, rights = f"rtsp://admin:hunter2@127.0.0.1:{port}/tower", [{"action": "publish"}, {"action": "read"}]
    settings = {
        **dict.fromkeys(["rtmp", "hls", "webrtc", "srt"], False),
        "rtspAddress": f"127.0.0.1:{port}",
        "rtspTransports": ["tcp"],
        "authInternalUsers": [{"user": "admin", "pass": "hunter2", "permissions": rights}],
        "paths": {"tower": {}},
    }
    (tmp_path / "server.yml").write_text(yaml.safe_dump(settings))

    def listening():
        with socket.socket() as trial:
            return trial.connect_ex(("127.0.0.1", port)) == 0

    def publish(spot):
        with (
            suppress(av.FFmpegError),
            av.open(url, "w", "rtsp", options={"rtsp_transport": "tcp"}) as container,
        ):
            video = container.add_stream("libx264", rate=10, width=128, height=96)
            video.options = {"tune": "zerolatency", "g": "5"}
            while True:
                container.mux(video.encode(av.VideoFrame.from_ndarray(scene(spot))))
                time.sleep(0.1)

    @contextmanager
    def camera(spot):
        with subprocess.Popen(["mediamtx", "server.yml"], cwd=tmp_path, stdout=subprocess.DEVNULL) as server:
            try:
                wait_until(listening, 30)
                threading.Thread(target=publish, args=[spot], daemon=True).start()
                yield
            finally:
                server.kill()

    caplog.set_level("INFO", "raydet")
    with watching(url, "interval=0.1", "silent=15"):
        with camera(SPOT):
            wait_until(events, 60)
        wait_until(lambda: len(events()) == 2, 60)
        with camera(None):
            wait_until(lambda: len(events()) == 4, 60)
    assert events("event") == ["alert", "camera-down", "camera-up", "clear"]
    assert set(events("camera")) == {f"127.0.0.1:{port}/tower"}
    assert "refused" in events()[1]["detail"]
    stored = b"".join(file.read_bytes() for file in out.parent.rglob("*") if file.is_file())
    assert "hunter2" not in caplog.text + "".join(capfd.readouterr()) + stored.decode(errors="ignore")
