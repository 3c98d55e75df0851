import socket

import pytest

import raydet
from raydet.cluster.resources import Node
from raydet.config import ReplicaConfig, ScalingConfig, ServeConfig
from raydet.data.pixels.resize import Resize
from raydet.data.pixels.tiles import Tiling
from raydet.errors import UserError
from raydet.serving.access import TOKEN_VARIABLE, check_exposure
from raydet.serving.admission import Pace
from raydet.serving.member import each_on_its_own
from raydet.serving.placement import ReplicaResources, check_fit, replica_resources, shortage

THREE = ServeConfig(members=dict.fromkeys("abc", ReplicaConfig()))


@pytest.mark.parametrize(
    ("nodes", "each"),
    [
        ([Node(2, 0)], ReplicaResources(0.3, 0, 2)),
        ([Node(12, 1)], ReplicaResources(1.8, 0.16, 8)),
        ([Node(48, 8)], ReplicaResources(7.2, 1, 32)),
        ([Node(0, 0), Node(64, 0), *[Node(8, 1)] * 4], ReplicaResources(3.6, 0.5, 8)),
    ],
)
def test_two_bundles_fit_by_default(nodes, each):
    resources = replica_resources(THREE, nodes)
    assert [resources[f"member-{name}"] for name in "abc"] == [each] * 3
    free = {
        "CPU": sum(node.cpus for node in nodes) - sum(one.cpus for one in resources.values()),
        "GPU": sum(node.gpus for node in nodes) - 3 * each.gpus,
    }
    assert shortage(THREE, resources, free) is None


@pytest.mark.parametrize(
    ("settings", "lack"),
    [
        ({"members": {"a": {"replicas": 3, "cpus": 1}}}, "3.02 CPU(s), and 2 are free"),
        ({"members": {"a": {"gpus": 0.5}}}, "0.5 GPU(s), and 0 are free"),
        (
            {"members": {"a": {"cpus": 1}}, "decode": {"replicas": 2, "cpus": 1}},
            "3.01 CPU(s), and 2 are free",
        ),
    ],
)
def test_what_replicas_lack_is_named(settings, lack):
    settings = ServeConfig.model_validate(settings)
    assert lack in shortage(settings, replica_resources(settings, [Node(2, 0)]), {"CPU": 2})


def test_no_replica_fits_on_a_head_without_cpus():
    settings = ServeConfig(members={"a": ReplicaConfig(cpus=0, gpus=0), "b": ReplicaConfig()})
    resources = replica_resources(settings, [Node(0, 0), Node(1, 1)])
    assert all(one.cpus > 0 for one in resources.values())
    assert [name for name, one in resources.items() if one.gpus] == ["member-b"]


def test_decode_and_fusion_are_stored_only_when_they_are_set():
    assert list(ServeConfig().model_dump()) == ["members", "deadline", "max_pending"]
    settings = ServeConfig(decode=ScalingConfig(max_replicas=3))
    assert ServeConfig.model_validate_json(settings.model_dump_json()) == settings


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
    monkeypatch.setattr("raydet.serving.server.connected", lambda _: pytest.fail("Ray was started"))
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


@pytest.mark.parametrize(
    ("member", "message"), [({"cpus": 9}, "no node"), ({"gpus": 1, "replicas": 5}, "at its largest")]
)
def test_replicas_that_can_never_fit_are_refused(member, message):
    settings, nodes = ServeConfig(members={"a": member}), [Node(8, 1)] * 4
    with pytest.raises(UserError, match=message):
        check_fit(settings, replica_resources(settings, nodes), nodes)
