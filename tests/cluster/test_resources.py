import pytest

from raydet.cluster.resources import Node, Scaling, allocate, fit_together
from raydet.config import Resources
from raydet.errors import UserError

THREE = dict.fromkeys("abc", Resources())


@pytest.mark.parametrize(
    ("wanted", "nodes", "share", "at_once"),
    [
        (THREE, [Node(2, 0)], Scaling(1, 1, 0), 2),
        (THREE, [Node(16, 0)], Scaling(1, 5, 0), 3),
        (THREE, [Node(16, 1)], Scaling(1, 16, 1), 1),
        (THREE, [Node(4, 0), Node(8, 2), Node(8, 2)], Scaling(1, 4, 1), 3),
        (dict.fromkeys("abc", Resources(gpus=0.5)), [Node(16, 1)], Scaling(1, 8, 0.5), 2),
        (dict.fromkeys("abc", Resources(gpus=0)), [Node(6, 1)], Scaling(1, 2, 0), 3),
        (dict.fromkeys("abc", Resources(workers=2)), [Node(2, 0)], Scaling(2, 1, 0), 1),
    ],
)
def test_defaults_use_what_there_is(wanted, nodes, share, at_once):
    assert allocate(wanted, nodes) == dict.fromkeys("abc", share)
    assert max(count for count in (1, 2, 3) if fit_together([share] * count, nodes)) == at_once


@pytest.mark.parametrize(
    ("resources", "nodes"),
    [
        (Resources(cpus=3), [Node(2, 0)]),
        (Resources(workers=3), [Node(2, 0)]),
        (Resources(gpus=1), [Node(2, 0)]),
        (Resources(cpus=6), [Node(4, 0), Node(4, 0)]),
        (Resources(workers=3), [Node(8, 2)]),
    ],
)
def test_asking_for_more_than_exists_is_refused(resources, nodes):
    with pytest.raises(UserError, match=r"members\.a\.resources: no room"):
        allocate({"a": resources}, nodes)


def test_workers_of_one_member_may_not_share_a_gpu():
    with pytest.raises(UserError, match=r"members\.a\.resources: its workers cannot share a GPU"):
        allocate({"a": Resources(workers=2, gpus=0.5)}, [Node(8, 4)])


def test_a_share_names_only_what_it_holds():
    assert str(Scaling(1, 1, 0)) == "1 CPU"
    assert str(Scaling(2, 4, 0.5)) == "2 workers, each with 4 CPUs and 0.5 GPUs"
