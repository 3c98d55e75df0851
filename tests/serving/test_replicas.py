"""Retries, deadlines and autoscaling, on a server that is set up for them."""

import io
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from PIL import Image

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def client(start_server, finished_run):
    settings = (
        "serve.deadline=8",
        "serve.members.rcnn.replicas=2",
        "serve.members.yolo={max_replicas: 2, max_batch: 1}",
    )
    return start_server(finished_run / "bundle", *settings)


def enlarged(photo):
    file = io.BytesIO()
    Image.open(io.BytesIO(photo)).resize((800, 800)).save(file, "JPEG")
    return file.getvalue()


def test_a_late_member_is_left_out(client, photo):
    held = client.replicas("yolo")[0]
    held.suspend()
    try:
        assert client.detect(photo).json()["missing"] == ["yolo"]
    finally:
        held.resume()
    assert 'cause="deadline",member="yolo"} 1' in client("GET", "/metrics").text
    assert not client.detect(photo).json()["partial"]


def test_a_request_caught_on_a_dying_replica_is_retried(client, photo):
    doomed, large = client.replicas("rcnn")[0], enlarged(photo)

    def spent():
        return sum(doomed.cpu_times()[:2])

    with ThreadPoolExecutor(4) as pool:
        before, sent = spent(), [pool.submit(client.detect, large) for _ in range(12)]
        # Ray itself sends a request elsewhere unless the replica has taken it, so wait until it is at work.
        while spent() < before + 0.06 and not sent[-1].done():
            time.sleep(0.002)
        doomed.kill()
    assert {(future.result().status_code, future.result().json()["partial"]) for future in sent} == {
        (200, False)
    }
    assert 'raydet_member_retries_total{member="rcnn"}' in client("GET", "/metrics").text


def test_replicas_follow_the_load(client, photo):
    large = enlarged(photo)
    with ThreadPoolExecutor(6) as pool:
        client.wait_until(
            lambda: list(pool.map(client.detect, [large] * 12)) and len(client.replicas("yolo")) == 2
        )
    assert len(client.replicas("yolo")) == 2
