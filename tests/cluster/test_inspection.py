"""A run's images, opened by a worker while the head has no CPUs."""

import logging
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

import pytest
import ray
from ray.cluster_utils import Cluster

from raydet.cluster.start import isolated
from raydet.config import load_config
from raydet.data.pixels import survey
from raydet.errors import UserError
from raydet.files import sha256
from raydet.planning import inspection
from raydet.planning.inputs import Inputs
from raydet.planning.plan import make_plan
from raydet.storage import Store
from raydet.training.job import on_this_node

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def worker_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("worker-cache")


@pytest.fixture(scope="module")
def add_worker(s3, worker_cache):
    """Connects to a head, and returns a function that adds its one worker."""
    with ExitStack() as stack:
        private = stack.enter_context(isolated())
        stack.enter_context(patch.dict(os.environ, RAY_TMPDIR=private, HOME=private))
        stack.enter_context(patch.object(ray._private.utils, "write_ray_address"))
        cluster = Cluster(shutdown_at_exit=False)
        stack.callback(cluster.shutdown)
        cluster.add_node(num_cpus=0, include_dashboard=False, temp_dir=private)
        stack.enter_context(ray.init(cluster.address))

        def add():
            if not cluster.worker_nodes:
                with patch.dict(os.environ, RAYDET_CACHE=str(worker_cache)):
                    cluster.add_node(num_cpus=1)

        yield add


@pytest.fixture
def data(few_scenes, tmp_path):
    return shutil.copytree(few_scenes, tmp_path / "data", ignore=shutil.ignore_patterns("ImageSets"))


@pytest.fixture
def expected(recipe, data, monkeypatch):
    """The digests that one process finds. Afterwards this process can open no image."""
    contents = Inputs(load_config(recipe), data).contents
    monkeypatch.delattr(survey, "sha256")
    monkeypatch.setattr(inspection, "FILES_PER_TASK", 5)
    return contents


def test_it_waits_for_a_worker_which_finds_the_same(
    add_worker, recipe, data, expected, tmp_path, caplog, wait_until
):
    caplog.set_level(logging.INFO, "raydet")
    waiting = "Waiting for the cluster to offer a CPU, to read 12 images"
    out = Store(tmp_path / "run")
    with ThreadPoolExecutor(1) as thread:
        reading = thread.submit(Inputs, load_config(recipe), data, out=out, spread=True)
        try:
            wait_until(lambda: waiting in caplog.text, 60)
        finally:
            add_worker()
    assert reading.result().contents == expected
    reading.result().save_survey(out)
    assert Inputs(load_config(recipe), data, out=out, spread=True).contents == expected


def test_a_worker_decodes_only_what_is_not_known(add_worker, data):
    add_worker()
    old, new = sorted(data.glob("JPEGImages/*"))[:2]
    known, found = inspection.inspect_on_cluster([old, new], {sha256(old)}, [])
    assert (known, found.sha256) == (sha256(old), sha256(new))


def test_a_worker_takes_single_files_from_s3(add_worker, recipe, data, expected, bucket, worker_cache):
    add_worker()
    url = bucket.put_folder("data", data)
    assert Inputs(load_config(recipe), url, spread=True).contents == expected
    assert not any(worker_cache.iterdir())

    bucket.put("data/JPEGImages/val-0001.jpg", b"no image")
    with pytest.raises(UserError, match=rf"^{url}/JPEGImages/val-0001\.jpg: not a JPEG"):
        _ = Inputs(load_config(recipe), url, spread=True).contents


@pytest.mark.parametrize("on_s3", [False, True])
def test_each_node_unpacks_an_archive_for_itself(
    add_worker, recipe, data, expected, bucket, worker_cache, tmp_path, on_s3
):
    add_worker()
    archive = shutil.make_archive(str(tmp_path / "set"), "zip", data)
    bucket.put("sets/set.zip", Path(archive).read_bytes())
    inputs = Inputs(load_config(recipe), f"{bucket.url}/sets/set.zip" if on_s3 else archive, spread=True)
    assert inputs.contents == expected
    job = make_plan(load_config(recipe), inputs, tmp_path / "run").jobs["yolo"]
    job.folder.path.mkdir(parents=True)

    def files_on_the_worker(job):
        with on_this_node(job) as here:
            return [sample.path for sample in here.dataset.samples]

    files = ray.get(ray.remote(files_on_the_worker).remote(job))
    assert all(file.is_relative_to(worker_cache) and file.exists() for file in files)


def test_a_path_that_the_worker_cannot_see_is_no_fault_of_the_image(add_worker, data, tmp_path):
    add_worker()
    (tmp_path / "broken.jpg").symlink_to("nowhere")
    (fault,) = inspection.inspect_on_cluster([tmp_path / "broken.jpg"], (), [])
    assert "cannot be read" in str(fault)

    own = Path(f"/proc/self/task/{os.getpid()}/comm")  # it exists for this process alone
    with pytest.raises(UserError, match=rf"^{own}: a worker on \S+ cannot see this"):
        list(inspection.inspect_on_cluster([own], (), []))
