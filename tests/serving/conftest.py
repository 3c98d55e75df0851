import http.client
import json
import math
import os
import re
import shutil
import time
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest
import requests
from prometheus_client.parser import text_string_to_metric_families

import raydet
from raydet.boxes import as_written
from raydet.data.names import IMAGE_SUFFIXES, list_files


class Client:
    """Real HTTP, and the few things that tests do to a running server."""

    def __init__(self, server):
        self.server = server

    def __call__(self, method, path, **options):
        with requests.Session() as session:
            session.trust_env = False
            return session.request(method, self.server.url + path, timeout=120, **options)

    def detect(self, content, **query):
        return self("POST", "/v1/detect", data=content, params=query)

    def begin(self, sent, length):
        """A connection that has sent the start of a body of `length` bytes."""
        connection = http.client.HTTPConnection(self.server.url.removeprefix("http://"), timeout=120)
        connection.request("POST", "/v1/detect", sent, {"Content-Length": length})
        return connection

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self("GET", "/metrics").text)
        samples = [sample for family in families for sample in family.samples if sample.name == name]
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())

    def replicas(self, member):
        return self.processes(f"member-{member}")

    def processes(self, deployment):
        """Those of a deployment's replicas, among the processes that this test started."""
        found = []
        for process in psutil.Process().children(recursive=True):
            try:
                title = " ".join(process.cmdline())
            except psutil.Error:
                continue
            if re.match(rf"ray::ServeReplica:raydet[\w-]*:{deployment}(?![\w-])", title):
                found.append(process)
        return found

    def wait_until(self, condition, seconds=180):
        deadline = time.monotonic() + seconds
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.2)

    def wait_for_missing(self, *members):
        self.wait_until(lambda: self("GET", "/readyz").json().get("missing") == list(members))

    def point_at(self, bundle):
        link = self.server.bundle
        link.with_name("next").symlink_to(bundle)
        link.with_name("next").replace(link)


@pytest.fixture
def make_client():
    return Client


@pytest.fixture(scope="module")
def start_server(tmp_path_factory):
    """Serves a bundle through a link, as a deployment would."""

    with ExitStack() as stack:

        def start(bundle, *overrides):
            link = tmp_path_factory.mktemp("served") / "current"
            link.symlink_to(bundle.resolve())
            return Client(stack.enter_context(raydet.serve(link, port=0, overrides=overrides)))

        yield start


@pytest.fixture(scope="module")
def other_bundle(tmp_path_factory, finished_run):
    """One whose members and scores both differ: the shared run's fusion for `yolo` alone, which tiles."""
    folder = shutil.copytree(finished_run / "bundle", tmp_path_factory.mktemp("other") / "bundle")
    manifest = json.loads((folder / "manifest.json").read_text())
    manifest["fusion"] = next(one for one in manifest["fallbacks"] if list(one["members"]) == ["yolo"])
    manifest["fallbacks"] = []
    del manifest["members"]["rcnn"]
    manifest["members"]["yolo"]["spec"]["tiling"] = {"size": 96, "overlap": 0.5}
    (folder / "manifest.json").write_text(json.dumps(manifest))
    return folder


@pytest.fixture
def subject(request):
    """A bundle and nine images: generated, unless RAYDET_TEST_BUNDLE and RAYDET_TEST_IMAGES are set."""
    bundle = os.environ.get("RAYDET_TEST_BUNDLE") or request.getfixturevalue("finished_run") / "bundle"
    folder = os.environ.get("RAYDET_TEST_IMAGES") or request.getfixturevalue("scenes")
    return Path(bundle), list(list_files(Path(folder), IMAGE_SUFFIXES).values())[:9]


@pytest.fixture(scope="module")
def photo(scenes):
    return (scenes / "JPEGImages" / "val-0000.jpg").read_bytes()


@pytest.fixture(scope="session")
def assert_same():
    def check(boxes, found, classes):
        assert [box["class"] for box in boxes] == [classes[label] for label in found.labels]
        assert [box["score"] for box in boxes] == pytest.approx(found.scores, abs=1e-4)
        for box, row in zip(boxes, as_written(found.boxes), strict=True):
            served = [box["cx"], box["cy"], box["w"], box["h"], math.radians(box["angle_deg"])]
            assert served == pytest.approx(row, abs=0.01)

    return check
