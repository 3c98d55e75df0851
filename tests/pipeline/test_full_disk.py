"""The commands on a real, small disk: a tmpfs that only they see."""

import shlex
import subprocess
import sys

import pytest

PRIVATE = ["unshare", "--mount", "--map-root-user", "sh", "-c"]


@pytest.fixture
def on_a_small_disk(tmp_path):
    """Runs raydet with `tmp_path` that small, and again with room if `then` is a file to look for."""
    if sys.platform != "linux" or subprocess.run([*PRIVATE, f"mount -t tmpfs x {tmp_path}"]).returncode:
        pytest.skip("needs a mount namespace")

    def run(size, *arguments, then=None):
        command = shlex.join([sys.executable, "-m", "raydet", *map(str, arguments)])
        script = f"mount -t tmpfs -o size={size} x {tmp_path}; {command}; echo status $?"
        script += f"; find {tmp_path} -name '.raydet-*'"
        if then:
            script += f"; mount -o remount,size=1g {tmp_path}; {command} >&2 && cat {then}"
        done = subprocess.run([*PRIVATE, script], capture_output=True, text=True)
        before, _, after = done.stdout.partition("status 2\n")
        assert "status" not in before, done.stderr
        assert "no space is left" in done.stderr
        assert "Traceback" not in done.stderr
        assert ".raydet-" not in after + done.stderr
        return after

    return run


@pytest.mark.parametrize("form", ["csv", "yolo"])
def test_converting(on_a_small_disk, scenes, tmp_path, form):
    out = tmp_path / {"csv": "labels.csv", "yolo": "set"}[form]
    on_a_small_disk("4k", "data", "convert", scenes, "--to", form, "--out", out)


@pytest.mark.long
@pytest.mark.parametrize("size", ["4k", "5m", "30m"], ids=["at once", "starting weights", "checkpoint"])
def test_a_run_stops_and_continues(on_a_small_disk, recipe, few_scenes, tmp_path, size):
    arguments = "run", recipe, "--data", few_scenes, "--out", tmp_path, "members.rcnn=null"
    assert "map50" in on_a_small_disk(size, *arguments, then=tmp_path / "metrics.json")


@pytest.mark.long
@pytest.mark.parametrize("size", ["20m", "50m"], ids=["second trial's start", "checkpoint"])
def test_a_sweep_blames_no_trial(on_a_small_disk, recipe, few_scenes, tmp_path, size):
    search = "tune={trials: 2, space: {members.yolo.train.lr: [0.003, 0.001]}}", "members.yolo.train.epochs=1"
    arguments = "tune", recipe, "--data", few_scenes, "--out", tmp_path, *search
    assert on_a_small_disk(size, *arguments, then=tmp_path / "trials.csv").count("complete") == 2
