import os
import subprocess
import sys

import pytest
import ray

from raydet import devices
from raydet.cluster.resources import cluster_nodes, offered_nodes
from raydet.cluster.start import connected, isolated


def test_a_private_ray_restores_its_own_variables_and_no_others(monkeypatch):
    monkeypatch.setenv("RAY_AUTH_TOKEN", "the user's")
    monkeypatch.setenv("MINE", "before")
    monkeypatch.delenv("RAY_AUTH_MODE", raising=False)
    with isolated():
        assert os.environ["RAY_AUTH_TOKEN"] != "the user's"
        os.environ["MINE"] = "after"
    assert [os.environ.get(name) for name in ("RAY_AUTH_TOKEN", "RAY_AUTH_MODE", "MINE")] == [
        "the user's",
        None,
        "after",
    ]


def test_workers_get_a_fair_share_and_do_not_spin(monkeypatch):
    monkeypatch.delenv("RAY_worker_niceness", raising=False)
    with connected():
        settings = ray.get(ray.remote(lambda: (os.nice(0), os.environ["OMP_WAIT_POLICY"])).remote())
    assert settings == (os.nice(0), "passive")


@pytest.mark.long
def test_ray_hands_out_only_the_gpus_that_torch_can_use(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,7")
    monkeypatch.setattr(devices, "_faults", lambda: ["it is too old", None])
    assert [offered_nodes(False, name)[0].gpus for name in ("auto", "cpu")] == [1, 0]
    with connected():
        assert cluster_nodes() == offered_nodes(False)
        assert [offered_nodes(True, name)[0].gpus for name in ("cuda", "cpu")] == [1, 0]
        given = ray.remote(num_gpus=1)(lambda: os.environ["CUDA_VISIBLE_DEVICES"])
        assert ray.get(given.remote()) == "7"
    assert os.environ["CUDA_VISIBLE_DEVICES"] == "4,7"


@pytest.mark.skipif(sys.platform != "linux", reason="asks GNU OpenMP")
def test_torch_s_idle_threads_soon_sleep():
    environment = {name: value for name, value in os.environ.items() if "OMP_" not in name}
    shown = subprocess.run(
        [sys.executable, "-c", "import raydet, torch"],
        env=environment | {"OMP_DISPLAY_ENV": "verbose"},
        capture_output=True,
        text=True,
    )
    assert "GOMP_SPINCOUNT = '1000'" in shown.stderr
