import socket
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from ray.serve.config import RequestRouterConfig

import raydet
from raydet.cluster.resources import Node
from raydet.config import ReplicaConfig, ServeConfig
from raydet.data.pixels.resize import Resize
from raydet.data.pixels.tiles import Tiling
from raydet.errors import UserError
from raydet.serving.guards import TOKEN_VARIABLE, check_exposure
from raydet.serving.pace import Pace
from raydet.serving.placement import Seat, check_room, seats
from raydet.serving.replica import each_on_its_own

THREE = ServeConfig(members=dict.fromkeys("abc", ReplicaConfig()))


@pytest.mark.parametrize(
    ("node", "seat"),
    [(Node(2, 0), Seat(0.33, 0, 1)), (Node(12, 1), Seat(2, 0.16, 4)), (Node(48, 8), Seat(8, 1, 16))],
)
def test_two_bundles_fit_by_default(node, seat):
    assert seats(THREE, [node]) == dict.fromkeys("abc", seat)
    check_room(THREE, [node], {"CPU": node.cpus - 3 * seat.cpus, "GPU": node.gpus - 3 * seat.gpus})


@pytest.mark.parametrize("wanted", [ReplicaConfig(replicas=3, cpus=1), ReplicaConfig(gpus=0.5)])
def test_replicas_without_room_are_refused(wanted):
    with pytest.raises(UserError, match="are free"):
        check_room(ServeConfig(members={"a": wanted}), [Node(2, 0)], {"CPU": 2})


def test_a_failing_image_leaves_the_rest_of_its_batch_whole():
    first, failure, last = each_on_its_own(lambda numbers: [1 / number for number in numbers], [2, 0, 4])
    assert (first, type(failure), last) == (0.5, ZeroDivisionError, 0.25)


@pytest.mark.parametrize("host", ["0.0.0.0", "", "::", "example"])
def test_other_addresses_need_a_token(monkeypatch, host):
    monkeypatch.setenv(TOKEN_VARIABLE, " ")
    with pytest.raises(UserError, match=TOKEN_VARIABLE):
        check_exposure(host)
    monkeypatch.setenv(TOKEN_VARIABLE, "secret")
    check_exposure(host)


def test_mistakes_are_refused_before_ray_starts(finished_run, monkeypatch):
    monkeypatch.setattr("raydet.serving.server.connected", lambda: pytest.fail("Ray was started"))
    with socket.create_server(("127.0.0.1", 0)) as busy:
        for options, message in [
            ({"port": busy.getsockname()[1]}, "cannot listen"),
            ({"overrides": ["serve.members.yoyo.replicas=2"]}, "members are"),
            ({"overrides": ["serve.deadlin=2"]}, "unknown key"),
        ]:
            with pytest.raises(UserError, match=message), raydet.serve(finished_run / "bundle", **options):
                pass


def test_a_small_image_waits_for_one_tile_of_a_big_one():
    pace, small, big = Pace(Tiling(size=100, overlap=0), Resize(), replicas=1), (80, 60), (1000, 1000)
    pace.best = pace.recent = 0.25
    with pace.counting([big]):
        assert (pace.at_present([small]), pace.at_present([big])) == (0.5, 50)
    with pace.counting([small] * 4):
        assert (pace.at_present([small]), pace.at_present([big])) == (1.25, 26)
    assert pace.at_present([small]) == 0.25


@pytest.mark.parametrize(
    ("sizes", "seconds"),
    [([(100, 100)] * 16, 0), ([(1000, 1000)], 100), ([(1000, 1000)] * 3, 150), ([(1000, 50)], 9.6)],
)
def test_only_cut_images_can_be_too_slow_and_each_stays_on_one_replica(sizes, seconds):
    pace = Pace(Tiling(size=100, overlap=0), Resize(), replicas=2)
    pace.best = 1
    assert pace.at_best(sizes) == seconds


@pytest.mark.parametrize(("tile", "work"), [(64, 100), (384, 25), (4096, 9.375)])
def test_a_thin_tile_costs_what_it_is_padded_to(tile, work):
    assert Pace(Tiling(size=tile, overlap=0), Resize(), replicas=1).work((100 * tile, 1)) == work


def test_serves_configs_can_be_made_in_several_threads_at_once():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as pool:
            assert len(list(pool.map(lambda _: RequestRouterConfig(), range(200)))) == 200
    finally:
        sys.setswitchinterval(interval)
