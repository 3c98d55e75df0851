"""Run folders that are URLs."""

import json
import os
import socket
import socketserver
import subprocess
import sys
import threading
import time
from contextlib import suppress

import pytest

import raydet
from raydet.config import load_config

pytestmark = pytest.mark.long


class Relay(socketserver.ThreadingTCPServer):
    """Passes connections on to the S3 server, or while it is `away` cuts them."""

    daemon_threads, away = True, False

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), None)
        self.port = port

    def finish_request(self, client, _):
        def copy(source, target):
            with suppress(OSError):
                while (data := source.recv(1 << 16)) and not self.away:
                    target.sendall(data)
            with suppress(OSError):
                target.shutdown(socket.SHUT_RDWR)

        with socket.create_connection(("127.0.0.1", self.port)) as server:
            threading.Thread(target=copy, args=(server, client), daemon=True).start()
            copy(client, server)


@pytest.mark.parametrize("stage", ["run", "tune"])
def test_storage_that_is_away_for_two_minutes_costs_only_time(recipe, scenes, bucket, wait_until, stage):
    data = bucket.put_folder("data", scenes)
    command = [sys.executable, "-m", "raydet", stage, recipe, "--data", data, "--out", f"{bucket.url}/out"]
    command += [
        "tune={trials: 1, grace_percent: 100, space: {members.yolo.train.lr: [0.003]}}",
        "members.rcnn=null",
    ]
    with Relay(int(os.environ["AWS_ENDPOINT_URL"].rpartition(":")[2])) as relay:
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        through = os.environ | {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{relay.server_address[1]}"}
        with subprocess.Popen(command, env=through, stderr=subprocess.PIPE, text=True) as process:
            wait_until(lambda: any(key.endswith("checkpoint.pt") for key in bucket.files("out")))
            relay.away = True
            time.sleep(120)
            relay.away = False
            said = process.communicate(timeout=600)[1]
        relay.shutdown()
    assert process.returncode == 0, said
    assert "does not answer. Waiting" in said
    assert "Traceback" not in said
    files = bucket.files("out")
    assert len([key for key in files if "tfevents" in key]) == 1  # no worker was lost
    (history,) = (json.loads(bucket.get(key)) for key in files if key.endswith("history.json"))
    assert len(history["loss"]) == 6
    assert not bucket.files("out/checkpoints")


def test_any_of_pyarrow_s_schemes_serves(recipe, few_scenes, tmp_path, monkeypatch):
    monkeypatch.setenv("RAYDET_CACHE", str(tmp_path / "cache"))
    config, out = load_config(recipe, ["members.rcnn=null", "members.yolo.train.epochs=2"]), tmp_path / "run"
    scores = raydet.run(config, f"file://{few_scenes}", f"file://{out}")
    assert raydet.run(config, few_scenes, out) == scores
    assert not (out / "earlier").exists()
    assert list(raydet.load_bundle(f"file://{out}/bundle").members) == ["yolo"]
