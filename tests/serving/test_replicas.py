"""Retries, deadlines, health checks and autoscaling, on a server that is set up for them."""

import gc
import io
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import ray
from PIL import Image

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def client(start_server, finished_run):
    settings = (
        "serve.deadline=20",
        "serve.members.rcnn.replicas=2",
        "serve.members.yolo={max_replicas: 2, max_batch: 1}",
        "serve.decode.replicas=2",
        "serve.fusion={replicas: 2, max_replicas: 3}",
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
    for answer in (future.result().json() for future in sent):
        assert answer.get("partial") is False, answer
    assert 'raydet_member_retries_total{member="rcnn"}' in client("GET", "/metrics").text


def test_replicas_follow_the_load(client, photo):
    large = enlarged(photo)
    with ThreadPoolExecutor(6) as pool:
        client.wait_until(
            lambda: list(pool.map(client.detect, [large] * 12)) and len(client.replicas("yolo")) == 2
        )
    assert len(client.replicas("yolo")) == 2


def in_replica(client, member, act):
    """Call `act` with a member's deployment, in each of its replicas' processes."""
    names = [
        one for one in ray.util.list_named_actors(all_namespaces=True) if f"#member-{member}#" in one["name"]
    ]

    def act_there(_):
        gc.unfreeze()  # Serve hides what a replica made at its start
        act(next(one for one in gc.get_objects() if type(one).__name__ == "MemberDeployment"))

    for actor in (ray.get_actor(**name) for name in names):
        ray.get(actor.__ray_call__.remote(act_there))
    return client.replicas(member)


def test_a_broken_model_and_a_stuck_one_are_replaced(client, photo):
    def zero_the_weights(deployment):
        for weights in deployment.member.detector.parameters():
            weights.data.zero_()

    def block_the_model(deployment):
        deployment.thread.submit(time.sleep, 3600)

    def running(member):
        return client.metric("raydet_member_replicas", member=member)

    client.wait_until(lambda: running("rcnn") == 2 and running("yolo") == len(client.replicas("yolo")))
    before = client.detect(photo).json()
    ill = [*in_replica(client, "rcnn", zero_the_weights), *in_replica(client, "yolo", block_the_model)]
    assert client.detect(photo).json() != before
    client.wait_until(lambda: not any(process.is_running() for process in ill), 300)
    client.wait_until(lambda: client.detect(photo).json() == before)


@pytest.mark.parametrize("deployment", ["decode", "fusion"])
def test_decode_and_fusion_scale_and_are_waited_for_when_they_die(client, photo, deployment):
    client.wait_for_missing()
    before, processes = client.detect(photo).json(), client.processes(deployment)
    assert len(processes) >= 2
    for process in processes:
        process.kill()
    assert client.detect(photo).json() == before
