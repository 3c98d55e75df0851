"""The command itself, stopped as users stop it."""

import re
import shutil
import signal
import subprocess
import sys
import zipfile
from functools import partial

import psutil
import pytest
import torch

pytestmark = pytest.mark.long


def alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def command(recipe, data, out, *overrides):
    return [
        sys.executable,
        "-m",
        "raydet",
        "run",
        recipe,
        "--data",
        data,
        "--out",
        out,
        "members.rcnn=null",
        *overrides,
    ]


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda how: how.name)
def test_a_stopped_run_leaves_no_process_and_continues(recipe, scenes, tmp_path, wait_until, how):
    arguments = command(recipe, scenes, tmp_path)
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a shell's background jobs ignore it
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True, preexec_fn=heed) as first:
        wait_until(lambda: list(tmp_path.glob("checkpoints/yolo-*/*snapshot.json")))
        family = psutil.Process(first.pid).children(recursive=True)
        first.send_signal(how)
        assert "Traceback" not in first.communicate(timeout=90)[1]
    assert first.returncode in (130, -signal.SIGKILL)
    wait_until(lambda: not any(map(alive, family)), 90 if how == signal.SIGKILL else 0)
    whole = filter(zipfile.is_zipfile, tmp_path.glob("checkpoints/yolo-*/*/checkpoint.pt"))
    finished = max(len(torch.load(checkpoint)["history"]["loss"]) for checkpoint in whole)

    second = subprocess.run(arguments, capture_output=True, text=True, check=True)
    assert "yolo: continuing" in second.stderr
    assert min(map(int, re.findall(r"epoch (\d)/6", second.stderr))) > finished
    assert (tmp_path / "bundle" / "manifest.json").exists()
    assert not (tmp_path / "checkpoints").exists()


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
def test_embedded_ray_tries_no_other_machine(recipe, few_scenes, tmp_path, monkeypatch):
    monkeypatch.delenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", raising=False)
    monkeypatch.delenv("HF_HUB_OFFLINE")
    trace = ["strace", "-f", "--seccomp-bpf", "-e", "trace=connect,sendto,sendmmsg", "-o", tmp_path / "trace"]
    overrides = "members.yolo.train.epochs=1", "members.yolo.resources.workers=2"
    subprocess.run([*trace, *command(recipe, few_scenes, tmp_path / "run", *overrides)], check=True)
    calls = re.findall(
        r'sin6?_port=htons\((\d+)\).*?"([\d.:a-f]+)"', (tmp_path / "trace").read_text(errors="replace")
    )
    assert calls
    assert {address.removeprefix("::ffff:") for _, address in calls} <= {"127.0.0.1", "::1"}
    assert "53" not in dict(calls)  # a local resolver would pass a name on
