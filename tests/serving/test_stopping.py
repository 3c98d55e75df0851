"""A server in a process of its own, stopped as users stop it."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from functools import partial
from types import SimpleNamespace

import psutil
import pytest

pytestmark = pytest.mark.long

COMMAND = ["-m", "raydet", "serve", "--port", "0"]
PROGRAM = """
import sys, raydet
with raydet.serve(sys.argv[1], port=0) as server:
    print(server.url, flush=True)
    input()
"""


def terminate_all(server):
    for process in [server, *server.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            process.terminate()


def alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


@pytest.fixture
def launch(other_bundle, make_client):
    started = []

    def start(arguments):
        server = psutil.Popen(
            [sys.executable, *arguments, other_bundle],
            **dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE),
            text=True,
            start_new_session=True,
            preexec_fn=partial(signal.signal, signal.SIGINT, signal.SIG_DFL),  # background jobs ignore it
        )
        started.append(server)
        client = make_client(SimpleNamespace(url=server.stdout.readline().split()[-1]))
        started.extend(server.children(recursive=True))
        return server, client

    yield start
    for process in filter(alive, started):
        process.kill()


@pytest.mark.parametrize(
    ("arguments", "stop", "status"),
    [
        pytest.param(COMMAND, psutil.Popen.terminate, 0, id="SIGTERM"),
        pytest.param(COMMAND, lambda server: os.killpg(server.pid, signal.SIGINT), 0, id="Ctrl-C"),
        pytest.param(
            COMMAND,
            terminate_all,
            0,
            id="systemd",
            marks=pytest.mark.skipif(sys.platform != "linux", reason="Linux only"),
        ),
        pytest.param(["-c", PROGRAM], lambda server: print(file=server.stdin, flush=True), 0, id="leaving"),
        pytest.param(["-c", PROGRAM], psutil.Popen.terminate, 143, id="SIGTERM in a program"),
    ],
)
def test_requests_in_progress_are_answered(launch, photo, arguments, stop, status):
    server, client = launch(arguments)
    family, (member,) = server.children(recursive=True), client.replicas("yolo")
    member.suspend()
    waiting = client.begin(photo, len(photo))
    slow, stalled = (client.begin(photo[:100], len(photo)) for _ in range(2))
    assert client.detect(b"text").status_code == 400  # so those before it have arrived

    stop(server)
    client.wait_until(lambda: client("GET", "/readyz").status_code == 503, 20)
    assert "stopping" in client.detect(photo).json()["detail"]
    slow.send(photo[100:])
    member.resume()
    assert [one.getresponse().status for one in (waiting, slow, stalled)] == [200, 200, 503]
    assert "Traceback" not in server.communicate(timeout=120)[1]
    assert server.returncode == status
    assert not any(map(alive, family))


def test_a_killed_server_leaves_no_process(launch):
    server, client = launch(COMMAND)
    family = server.children(recursive=True)
    server.kill()
    client.wait_until(lambda: not any(map(alive, family)), 90)
    assert server.wait() == -signal.SIGKILL
