import io
import json
import os
import socket
import struct
import subprocess
import sys
import time
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

import cv2
import numpy as np
import psutil
import pytest
import yaml
from PIL import Image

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
def bundle_with_views(tmp_path_factory, few_scenes):
    """The stored bundle's weights: ldenet with a view, and rcnn, which tiles, with two but no plain one."""
    from raydet.bundle.folder import load_bundle, save_bundle
    from raydet.config import EnsembleConfig
    from raydet.data.io.labels import read_dataset
    from raydet.data.pixels.tiles import Tiling
    from raydet.ensemble import fit_fallbacks, fit_fusion
    from raydet.views import split_key

    stored, out = Path(__file__).parent / "stored/format-1/bundle", tmp_path_factory.mktemp("views")
    old, val = load_bundle(stored), read_dataset(few_scenes)
    rcnn = old.members["rcnn"]
    rcnn.spec = rcnn.spec.model_copy(update={"tiling": Tiling(size=96, overlap=0.25)})
    images, found = [old.read(sample.path) for sample in val.samples], {}
    for key in "ldenet", "ldenet@mirror-130", "rcnn@mirror", "rcnn@zoom-150":
        name, view = split_key(key)
        found[key] = old.members[name].viewed(view).predict_batch(images)
    config = EnsembleConfig(method="wbf", calibrator="platt")
    fusion = fit_fusion(val, found, config)
    members = {name: (one.spec, stored / f"{name}.safetensors") for name, one in old.members.items()}
    save_bundle(out, members, fusion, fit_fallbacks(val, found, fusion, config))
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
def autoscaler(free_port, wait_until):
    """Ray's real autoscaler, on a head without CPUs. Its nodes are up to two processes of this machine.

    `with autoscaler(gpus=True) as address:`. Each has one CPU, and a GPU that is declared but absent.
    In the block, RAY_ADDRESS is the head's and RAY_API_SERVER_ADDRESS its dashboard's.
    """
    from ray.autoscaler._private.fake_multi_node.node_provider import FAKE_HEAD_NODE_ID, FakeMultiNodeProvider

    from raydet.cluster.start import environment, isolated

    def settings(gpus):
        """The shipped file's shape, on the provider that Ray's own tests use."""
        config = yaml.safe_load((Path(__file__).parents[1] / "cluster.yaml").read_text())
        head, worker = (config["available_node_types"][name] for name in ("head", "gpu"))
        small = {"CPU": 1, "GPU": int(gpus), "object_store_memory": 200_000_000}
        kinds = {"ray.head.default": head | {"max_workers": 0}, "gpu": worker | {"resources": small}}
        provider = {
            "type": "external",
            "module": f"{FakeMultiNodeProvider.__module__}.FakeMultiNodeProvider",
            "head_node_id": FAKE_HEAD_NODE_ID,
        }
        flags = "use_node_id_as_ip disable_node_updaters disable_launch_config_check launch_multiple"
        return {key: [] for key in config if key.endswith("_commands")} | {
            "cluster_name": "test",
            "provider": provider | dict.fromkeys(flags.split(), True),
            "available_node_types": {
                name: kind | {"node_config": {}, "max_workers": min(kind["max_workers"], 2)}
                for name, kind in kinds.items()
            },
            "head_node_type": "ray.head.default",
            "max_workers": 2,
            "upscaling_speed": 1,
            "idle_timeout_minutes": 0.25,
            "auth": {},
            "file_mounts": {},
            "cluster_synced_files": [],
            "initialization_commands": [],
        }

    @contextmanager
    def start(gpus=False, version=2):
        address, dashboard = "127.0.0.1:6379", free_port()  # the provider's nodes know no other port
        with socket.socket() as trial:
            if trial.connect_ex(("127.0.0.1", 6379)) == 0:
                pytest.skip("needs port 6379")
        with isolated() as private:
            Path(private, "nodes.json").write_text(json.dumps(settings(gpus)))
            shared = {
                "RAY_TMPDIR": private,
                "RAY_ADDRESS": address,
                "RAY_API_SERVER_ADDRESS": f"http://127.0.0.1:{dashboard}",
                "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
            }
            own = {"HOME": private, "RAY_FAKE_CLUSTER": "1", "AUTOSCALER_UPDATE_INTERVAL_S": "1"}
            own["RAY_enable_autoscaler_v2"] = str(version - 1)
            if version == 2:
                own |= dict.fromkeys(
                    ["RAY_CLOUD_INSTANCE_ID", "RAY_OVERRIDE_NODE_ID_FOR_TESTING"], FAKE_HEAD_NODE_ID
                )
            command = [
                "ray",
                "start",
                "--head",
                "--block",
                "--num-cpus=0",
                "--num-gpus=0",
                "--object-store-memory=200000000",
            ]
            command += [f"--dashboard-port={dashboard}", "--autoscaling-config=~/nodes.json"]
            del os.environ["RAY_TRAIN_ENABLE_STATE_TRACKING"]
            with environment(shared):
                head = psutil.Popen(command, env=os.environ | own)
                try:
                    wait_until(
                        lambda: not subprocess.run(["ray", "status"], capture_output=True).returncode, 120
                    )
                    yield address
                finally:
                    family = [head, *head.children(recursive=True)]
                    for process in family:
                        with suppress(psutil.NoSuchProcess):
                            process.kill()
                    psutil.wait_procs(family, timeout=10)

    return start


@pytest.fixture
def make_job(recipe, few_scenes, tmp_path):
    """Prepared jobs on a few scenes. Overrides are below `members.NAME`."""
    from raydet.planning.plan import make_plan
    from raydet.training.prepare import prepare

    def make(name, *overrides, out="run"):
        config = load_config(recipe, [f"members.{name}.{override}" for override in overrides])
        job = make_plan(config, few_scenes, tmp_path / out).jobs[name]
        prepare(job)
        return job

    return make


R1, R2, B, F, OFFSET, ROOM = 16000.0, 0.014, 1430.0, 1.0, -7000, 293.15


def signal(kelvin):
    """Planck's law, as FLIR's calibration states it."""
    return R1 / (R2 * (np.exp(B / kelvin) - F)) - OFFSET


@pytest.fixture
def flir():
    """Writes a radiometric JPEG, four times its sensor's size, in the layout that flyr's source reads."""

    def write(celsius, emissivity=0.95, shown=lambda picture: picture, exif=b"", top=60000):
        raw = (emissivity * signal(celsius + 273.15) + (1 - emissivity) * signal(ROOM)).round().clip(0, top)
        pixels = struct.pack("<3H26x", 2, *celsius.shape[::-1]) + raw.astype("<u2").tobytes()
        camera = bytearray(900)
        struct.pack_into("<6f4xf", camera, 32, emissivity, 0, ROOM, ROOM, ROOM, 1, 0.5)  # at no distance
        struct.pack_into("<3f12x5f", camera, 88, R1, B, F, 0.0066, 0.0126, -0.0023, -0.0067, 1.9)
        struct.pack_into("<if2H", camera, 776, OFFSET, R2, 0, top)
        records = struct.pack(">H10x2I12xH10x2I76x", 32, 192, 900, 1, 1092, len(pixels))
        data = b"FLIR\0\1\0\0" + struct.pack(">4s16x3I32x", b"FFF", 100, 64, 4) + records + camera + pixels

        grey = cv2.normalize(raw, None, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U)
        picture, file = (
            cv2.applyColorMap(cv2.resize(grey, None, fx=4, fy=4), cv2.COLORMAP_INFERNO),
            io.BytesIO(),
        )
        Image.fromarray(shown(picture[..., ::-1])).save(file, "JPEG", exif=exif)
        return b"\xff\xd8\xff\xe1" + struct.pack(">H", len(data) + 2) + data + file.getvalue()[2:]

    return write
