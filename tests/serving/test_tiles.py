"""Big images on a server that cuts them up."""

import io
import re
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from PIL import Image

pytestmark = pytest.mark.long

DEADLINE = 20


def blank(side):
    file = io.BytesIO()
    Image.new("1", (side, side)).save(file, "PNG")
    return file.getvalue()


@pytest.fixture(scope="module")
def client(start_server, other_bundle):
    return start_server(other_bundle, f"serve.deadline={DEADLINE}")


@pytest.fixture(scope="module")
def sized(client):
    """An image that takes a share of the deadline on this machine, by the server's own reckoning."""
    refusal = client.detect(blank(12_000))
    assert refusal.status_code == 413
    seconds = int(re.search(r"about (\d+) s", refusal.json()["detail"])[1])
    return lambda share: blank(round(12_000 * (share * DEADLINE / seconds) ** 0.5))


class Worker:
    """The member's process, and the CPU time that it has used since this was made."""

    def __init__(self, client):
        (self.process,) = client.replicas("yolo")
        self.before = sum(self.process.cpu_times()[:2])

    def used(self):
        return sum(self.process.cpu_times()[:2]) - self.before


def test_a_small_image_passes_a_big_one(client, sized, photo):
    worker = Worker(client)
    with ThreadPoolExecutor(1) as pool:
        big = pool.submit(client.detect, sized(0.15))
        client.wait_until(lambda: worker.used() > 0.3)
        assert client.detect(photo).json()["partial"] is False
        assert not big.done()
    assert big.result().json()["partial"] is False


def test_a_second_big_image_is_turned_away_rather_than_sink_both(client, sized, photo):
    worker, image = Worker(client), sized(0.6)
    first = client.begin(image, len(image))
    client.wait_until(lambda: worker.used() > 0.3)
    assert [client.detect(one).status_code for one in (image, photo)] == [503, 200]
    first.close()
    client.wait_until(lambda: client.metric("raydet_request_seconds_count", status="499"))


@pytest.mark.parametrize("cause", ["client", "deadline"])
def test_work_stops_when_nobody_waits_for_it(client, sized, photo, cause):
    worker, image = Worker(client), sized(0.8)
    connection = client.begin(image, len(image))
    client.wait_until(lambda: worker.used() > 0.3)
    if cause == "deadline":
        worker.process.suspend()
        try:
            assert connection.getresponse().status == 503
        finally:
            worker.process.resume()
    connection.close()
    time.sleep(2)

    idle = Worker(client)
    time.sleep(3)
    assert idle.used() < 0.3
    assert client.detect(photo).json()["partial"] is False
    assert client.metric("raydet_member_failures_total", cause="error") == 0


def test_the_largest_image_leaves_room_for_a_photo(client, finished_run):
    client.point_at(finished_run / "bundle")  # it shrinks images, so any size is in time
    client.server.reload()
    held, largest = client.replicas("rcnn")[0], blank(12_200)
    with ThreadPoolExecutor(2) as pool:
        held.suspend()
        try:
            sent = [pool.submit(client.detect, image) for image in (largest, blank(2000))]
            client.wait_until(lambda: client.metric("raydet_pending_images") == 2, 60)
        finally:
            held.resume()
    assert [future.result().status_code for future in sent] == [200, 200]
