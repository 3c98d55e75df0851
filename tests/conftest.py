import os
import socket
import subprocess
import sys
import time
import uuid

import pytest
import yaml

from raydet.config import load_config
from raydet.data.pixels.scenes import write_scenes

os.environ["HF_HUB_OFFLINE"] = "1"  # a test that would download fails instead

TINY = {
    "members": {
        "yolo": {
            "model": "yolov8",
            "weights": "scratch",
            "train": {"epochs": 6, "batch_size": 4, "lr": 0.003, "warmup_steps": 10, "val_every": 3},
        },
        "rcnn": {
            "model": {
                "name": "oriented-rcnn",
                "backbone": "resnet10t",
                "width": 16,
                "head_width": 64,
                "anchor_size": 4,
                "rois": 32,
                "proposals": 50,
            },
            "weights": "scratch",
            "train": {"epochs": 6, "batch_size": 4, "lr": 0.002, "warmup_steps": 10, "val_every": 3},
        },
    },
    "ensemble": {"method": "soft-nms", "calibrator": "linear"},
}


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scenes")
    write_scenes(folder, {"train": 96, "val": 12, "test": 8}, size=96)
    return folder


@pytest.fixture(scope="session")
def few_scenes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("few-scenes")
    write_scenes(folder, {"train": 7, "val": 3, "test": 2}, size=96, seed=1)
    return folder


@pytest.fixture(scope="session")
def recipe(tmp_path_factory):
    path = tmp_path_factory.mktemp("recipe") / "tiny.yaml"
    path.write_text(yaml.safe_dump(TINY, sort_keys=False))
    return path


@pytest.fixture(scope="session")
def finished_run(tmp_path_factory, recipe, scenes):
    """A real run of two small members on embedded Ray. Tests copy it before they change it."""
    from raydet.pipeline.run import run

    out = tmp_path_factory.mktemp("run")
    run(load_config(recipe), scenes, out)
    return out


@pytest.fixture(scope="session")
def free_port():
    def find():
        with socket.create_server(("127.0.0.1", 0)) as trial:
            return trial.getsockname()[1]

    return find


@pytest.fixture(scope="session")
def wait_until():
    def wait(condition, seconds=300):
        deadline = time.monotonic() + seconds
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.1)

    return wait


@pytest.fixture(scope="session")
def s3(tmp_path_factory, free_port, wait_until):
    """A client of an S3-compatible server on this machine, which the environment then points at."""
    import boto3

    port = free_port()
    variables = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "RAYDET_CACHE": str(tmp_path_factory.mktemp("cache")),
        "no_proxy": "127.0.0.1",
    }

    def listening():
        with socket.socket() as trial:
            return trial.connect_ex(("127.0.0.1", port)) == 0

    command = [sys.executable, "-m", "moto.server", "--host", "127.0.0.1", "--port", str(port)]
    with (
        pytest.MonkeyPatch.context() as patch,
        subprocess.Popen(command, stderr=subprocess.DEVNULL) as server,
    ):
        for name, value in variables.items():
            patch.setenv(name, value)
        try:
            wait_until(listening, 60)
            yield boto3.client("s3")
        finally:
            server.terminate()


class Bucket:
    """An empty bucket, seen through boto3, which shares no code with raydet's own client."""

    def __init__(self, client):
        self.client, self.name = client, uuid.uuid4().hex
        self.url = f"s3://{self.name}"
        client.create_bucket(Bucket=self.name)

    def put(self, key, content):
        self.client.put_object(Bucket=self.name, Key=key, Body=content)

    def put_folder(self, key, folder):
        for file in filter(lambda path: path.is_file(), folder.rglob("*")):
            self.put(f"{key}/{file.relative_to(folder).as_posix()}", file.read_bytes())
        return f"{self.url}/{key}"

    def get(self, key):
        return self.client.get_object(Bucket=self.name, Key=key)["Body"].read()

    def files(self, prefix=""):
        found = self.client.list_objects_v2(Bucket=self.name, Prefix=prefix).get("Contents", [])
        return [one["Key"] for one in found if not one["Key"].endswith("/")]


@pytest.fixture
def bucket(s3):
    return Bucket(s3)


@pytest.fixture
def make_job(recipe, few_scenes, tmp_path):
    """Prepared jobs on a few scenes. Overrides are below `members.NAME`."""
    from raydet.pipeline.plan import make_plan
    from raydet.training.prepare import prepare

    def make(name, *overrides, out="run"):
        config = load_config(recipe, [f"members.{name}.{override}" for override in overrides])
        job = make_plan(config, few_scenes, tmp_path / out).jobs[name]
        prepare(job)
        return job

    return make
