"""jobs/serve.yaml, applied as `serve deploy` applies it."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
import ray.serve
import yaml
from ray.serve.schema import ServeDeploySchema

from raydet.cluster.start import connected
from raydet.files import sha256
from raydet.serving.access import TOKEN_VARIABLE

CONFIG = Path(__file__).parents[2] / "jobs" / "serve.yaml"


def test_the_shipped_config_is_valid_and_private():
    assert ServeDeploySchema(**yaml.safe_load(CONFIG.read_text())).http_options.host == "127.0.0.1"


def deploy(bundle):
    config = yaml.safe_load(CONFIG.read_text())
    config["applications"][0]["deployments"][0]["user_config"]["bundle"] = str(bundle)
    ray.serve.context._get_global_client().deploy_apps(ServeDeploySchema(**config))


@pytest.fixture
def serve_on(make_client, free_port):
    with connected():

        def start(host):
            port = free_port()
            ray.serve.start(http_options={"host": host, "port": port})
            return make_client(SimpleNamespace(url=f"http://127.0.0.1:{port}"))

        yield start
        ray.serve.shutdown()


def state():
    return ray.serve.status().applications["raydet"]


@pytest.mark.long
def test_deploying_again_rolls_the_bundle_in(serve_on, finished_run, other_bundle, photo, tmp_path):
    client = serve_on("127.0.0.1")
    deploy(finished_run / "bundle")
    client.wait_until(lambda: state().status == "RUNNING")

    def answering_bundle():
        response = client.detect(photo)
        assert (response.status_code, response.json()["partial"]) == (200, False)
        return response.json()["bundle"]

    deploy(tmp_path)
    client.wait_until(lambda: answering_bundle() and client("GET", "/v1/model").json()["refused"])
    assert answering_bundle() == sha256(finished_run / "bundle" / "manifest.json")
    deploy(other_bundle)
    client.wait_until(lambda: answering_bundle() == sha256(other_bundle / "manifest.json"))

    ray.serve.delete("raydet")
    client.wait_until(lambda: not ray.serve.status().applications)


@pytest.mark.long
def test_an_open_address_without_a_token_does_not_deploy(serve_on, finished_run):
    client = serve_on("0.0.0.0")
    deploy(finished_run / "bundle")
    client.wait_until(lambda: state().status == "DEPLOY_FAILED")
    assert TOKEN_VARIABLE in state().deployments["ingress"].message


@pytest.mark.long
def test_the_ingress_restarts_on_the_last_good_bundle(serve_on, other_bundle, photo, tmp_path):
    client, bundle = serve_on("127.0.0.1"), shutil.copytree(other_bundle, tmp_path / "bundle")
    deploy(bundle)
    client.wait_until(lambda: state().status == "RUNNING")
    before, member = client.detect(photo).json(), client.replicas("yolo")
    shutil.rmtree(bundle)
    deploy(tmp_path)
    client.wait_until(lambda: client("GET", "/v1/model").json()["refused"])

    (ingress,) = client.processes("ingress")
    ingress.kill()
    client.wait_until(lambda: client.detect(photo).status_code == 200)
    assert (client.detect(photo).json(), client.replicas("yolo")) == (before, member)
    client.wait_until(lambda: "not a bundle" in (client("GET", "/v1/model").json()["refused"] or ""))

    member[0].kill()  # its weights are now only in the ingress's copy
    assert client.detect(photo).status_code == 503
    client.wait_for_missing()
    assert client.detect(photo).json() == before
