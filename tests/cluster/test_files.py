"""The files for real clusters, which can only be checked here."""

import shlex
from pathlib import Path

import pytest
import ray
import yaml
from ray.autoscaler._private.util import prepare_config, validate_config
from ray.serve.schema import ServeDeploySchema

from raydet.cluster.start import connected
from raydet.config import load_config
from raydet.errors import UserError
from raydet.serving.ingress import Source

ROOT = Path(__file__).parents[2]


def read(name):
    return yaml.safe_load((ROOT / name).read_text())


def test_the_launchers_config_fits_rays_schema():
    config = prepare_config(read("cluster.yaml"))
    validate_config(config)
    commands = " ".join([*config["head_setup_commands"], *config["worker_setup_commands"]])
    assert "constraints.txt" in commands
    assert "ray-wheels" not in commands  # Ray's default, a nightly build
    assert all(
        "RAY_AUTH_MODE=token" in config[f"{kind}_start_ray_commands"][-1] for kind in ("head", "worker")
    )
    assert all((ROOT / source).exists() for source in config["file_mounts"].values() if source[0] != "~")


def test_the_kubernetes_files_name_this_ray_and_real_settings():
    job, service = read("jobs/rayjob.yaml")["spec"], read("jobs/rayservice.yaml")["spec"]
    for cluster in (job["rayClusterSpec"], service["rayClusterConfig"]):
        assert (cluster["rayVersion"], cluster["authOptions"]) == (ray.__version__, {"mode": "token"})
    assert load_config(shlex.split(job["entrypoint"])[2]).members
    (app,) = ServeDeploySchema(**yaml.safe_load(service["serveConfigV2"])).applications
    assert Source(**app.deployments[0].user_config).can_grow


@pytest.mark.parametrize("address", ["127.0.0.1:{}", "http://127.0.0.1:{}", "127.0.0.1"])
def test_a_wrong_address_is_refused_at_once(address, free_port):
    with pytest.raises(UserError, match="--address auto"), connected(address.format(free_port())):
        pass
