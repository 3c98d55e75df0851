"""Each of Ray's private names that raydet relies on, against Ray itself."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import ray
import yaml
from ray.autoscaler._private.util import prepare_config

from raydet.cluster import private
from raydet.cluster.resources import Node, cluster_nodes, launchable_nodes, possible_nodes
from raydet.cluster.start import connected

ROOT = Path(__file__).parents[2]


def test_no_other_module_has_a_private_name_or_a_mock():
    pattern = re.compile(r"\bray(\.\w+)*\._|from ray\S* import .*\b_|__internal|unittest|monkeypatch")
    found = [path for path in (ROOT / "raydet").rglob("*.py") if pattern.search(path.read_text())]
    assert found == [Path(private.__file__).resolve()]


def test_a_private_ray_is_as_raydet_expects():
    """In a new process, which imports Ray with its defaults."""
    script = """
import ray
from raydet.cluster import private, resources, start
with start.connected():
    (node,) = ray.nodes()
    assert node["NodeManagerAddress"] == "127.0.0.1"
    assert private.HEAD in node["Resources"]
    assert ray.get_runtime_context().get_temp_dir().startswith("/tmp/raydet-")
    assert resources.possible_nodes() == [resources.local_node()]
    assert not private.in_ray_job()
"""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)
    assert 1 <= private.local_cpus() <= os.cpu_count()


@pytest.mark.parametrize(
    ("file", "key"), [("rayjob.yaml", "rayClusterSpec"), ("rayservice.yaml", "rayClusterConfig")]
)
def test_kuberay_s_workers_are_known_before_any_is_up(file, key):
    spec = yaml.safe_load((ROOT / "jobs" / file).read_text())["spec"][key]
    cluster = {"metadata": {"name": "raydet", "namespace": "default"}, "spec": spec}
    assert launchable_nodes(private.kuberay_config(cluster)) == [Node(8, 1)] * 4
    assert private.kuberay_config(cluster | {"spec": spec | {"enableInTreeAutoscaling": False}}) is None


def test_the_launcher_s_workers_are_known_before_any_is_up():
    config = yaml.safe_load((ROOT / "cluster.yaml").read_text())
    assert launchable_nodes(config) == launchable_nodes(prepare_config(config)) == [Node(8, 1)] * 4


@pytest.mark.long
@pytest.mark.parametrize("version", [1, 2])
def test_the_real_autoscaler_s_config_is_found(autoscaler, version):
    with autoscaler(gpus=True, version=version) as address, connected(address):
        assert possible_nodes() == [Node(1, 1), Node(1, 1), Node(0, 0)]
        assert cluster_nodes() == [Node(0, 0)]
        assert ray.get(ray.remote(num_gpus=1)(ray.get_gpu_ids).remote(), timeout=120)
