"""Serving on clusters that begin as a head without CPUs."""

import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import ray
import ray.serve
import yaml
from ray.cluster_utils import Cluster
from ray.util.state import list_actors

import raydet
from raydet.cluster.resources import Node, cluster_nodes
from raydet.cluster.start import connected, environment, isolated
from raydet.data.pixels.images import read_image
from raydet.serving.access import TOKEN_VARIABLE

pytestmark = pytest.mark.long

ROOT = Path(__file__).parents[2]
HEAD = Node(0, 0)


def replicas():
    """The node of each deployment's replica, and the GPUs that it reserves."""
    nodes = {node["NodeID"]: Node.offering(node["Resources"]) for node in ray.nodes()}
    return {
        actor.class_name.split(":")[-1]: (nodes[actor.node_id], actor.required_resources.get("GPU", 0))
        for actor in list_actors(filters=[("state", "=", "ALIVE")], detail=True)
        if actor.class_name.startswith("ServeReplica:")
    }


def status():
    return {name: application.status for name, application in ray.serve.status().applications.items()}


@pytest.fixture
def deploy(make_client, free_port, tmp_path):
    """Runs `serve deploy` on the shipped file, with a bundle and a free port, and returns a client."""
    config, file = yaml.safe_load((ROOT / "jobs" / "serve.yaml").read_text()), tmp_path / "serve.yaml"
    port = config["http_options"]["port"] = free_port()

    def run(bundle, *overrides):
        source = config["applications"][0]["deployments"][0]["user_config"]
        source.update(bundle=str(bundle), overrides=list(overrides))
        file.write_text(yaml.safe_dump(config))
        command = [Path(sys.executable).with_name("serve"), "deploy", file]
        subprocess.run([*command, "--address", os.environ["RAY_API_SERVER_ADDRESS"]], check=True)
        return make_client(SimpleNamespace(url=f"http://127.0.0.1:{port}"))

    return run


def wait_until_running(client):
    client.wait_until(lambda: status().get("raydet") in ("RUNNING", "DEPLOY_FAILED"), 600)
    assert status()["raydet"] == "RUNNING", ray.serve.status()


def test_serve_deploy_grows_the_cluster_and_lets_it_go(autoscaler, deploy, finished_run, photo, assert_same):
    bundle, worker = raydet.load_bundle(finished_run / "bundle"), Node(1, 1)
    with autoscaler(gpus=True) as address, connected(address):
        assert cluster_nodes() == [HEAD]
        client = deploy(finished_run / "bundle", "serve.members.rcnn.gpus=0")
        wait_until_running(client)
        answer = client.detect(photo).json()
        assert_same(answer["detections"], bundle.predict(read_image(photo)), bundle.classes)
        assert replicas() == {
            "ingress": (HEAD, 0),
            "decode": (worker, 0),
            "member-yolo": (worker, 0.5),
            "member-rcnn": (worker, 0),
            "fusion": (worker, 0),
        }

        ray.serve.delete("raydet")
        client.wait_until(lambda: cluster_nodes() == [HEAD], 300)
        assert not status()
        ray.serve.shutdown()


@pytest.fixture
def head_alone(free_port, monkeypatch):
    """A cluster without an autoscaler. Yields a function that adds a worker."""
    with isolated() as private, ExitStack() as stack:
        port = free_port()
        Path(private, "ray").mkdir()  # for the file that names the cluster
        monkeypatch.setenv("RAY_TMPDIR", private)
        monkeypatch.setenv("RAY_API_SERVER_ADDRESS", f"http://127.0.0.1:{port}")
        cluster = Cluster(shutdown_at_exit=False)
        stack.callback(cluster.shutdown)

        def add(**options):
            with environment({"HOME": private}):
                cluster.add_node(temp_dir=private, object_store_memory=200_000_000, **options)

        add(num_cpus=0, num_gpus=0, include_dashboard=True, dashboard_port=port)
        stack.enter_context(connected(cluster.address))
        stack.callback(ray.serve.shutdown)
        yield add


def test_serving_waits_for_a_late_worker(head_alone, deploy, other_bundle, photo):
    client, worker = deploy(other_bundle), Node(2, 1)
    logs = Path(os.environ["RAY_TMPDIR"], "session_latest", "logs", "serve")
    client.wait_until(lambda: any("Waiting for a node" in log.read_text() for log in logs.glob("*ingress*")))
    assert status() == {"raydet": "DEPLOYING"}
    head_alone(num_cpus=2, num_gpus=1)
    wait_until_running(client)
    assert client.detect(photo).json()["partial"] is False
    assert replicas() == {
        "ingress": (HEAD, 0),
        "decode": (worker, 0),
        "member-yolo": (worker, 0.5),
        "fusion": (worker, 0),
    }


def test_a_bundle_that_waits_for_room_goes_with_its_application(head_alone, deploy, other_bundle):
    head_alone(num_cpus=1)
    client = deploy(other_bundle, "serve.members.yolo.cpus=8")
    client.wait_until(lambda: len(status()) == 2)
    ray.serve.delete("raydet")
    assert not status()


def test_raydet_serve_says_what_it_waits_for(autoscaler, make_client, other_bundle, photo):
    with autoscaler(version=1) as address, connected(address):
        command = [sys.executable, "-m", "raydet", "serve", other_bundle, "--port=0", "--address=auto"]
        pipes = dict.fromkeys(["stdout", "stderr"], subprocess.PIPE)
        server = psutil.Popen(command, **pipes, text=True, env=os.environ | {TOKEN_VARIABLE: "sesame"})
        try:
            client = make_client(SimpleNamespace(url=server.stdout.readline().split()[-1]))
            assert client.detect(photo).status_code == 401
            answer = client("POST", "/v1/detect", data=photo, headers={"Authorization": "Bearer sesame"})
            assert answer.json()["partial"] is False
            assert [name for name, (node, _) in replicas().items() if node == HEAD] == ["ingress"]
        finally:
            server.terminate()
        said = server.communicate(timeout=120)[1]
        assert "Waiting for the cluster to grow: the replicas need 0.47 CPU(s), and 0 are free" in said
        assert server.returncode == 0
        client.wait_until(lambda: cluster_nodes() == [HEAD], 300)
