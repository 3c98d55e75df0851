"""What each member's workers get. Checked first: Ray waits for ever on a request that it cannot meet."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import ray
from ray._private.state import state
from ray._private.utils import get_num_cpus

from raydet.config import Resources
from raydet.errors import UserError

MOST_NODES = 1000  # of one kind, where the autoscaler sets no limit


def counted(number: float, noun: str) -> str:
    return f"{number:g} {noun}{'' if number == 1 else 's'}"


@dataclass(frozen=True)
class Node:
    cpus: int
    gpus: int


@dataclass(frozen=True)
class Share:
    """One member's worker group."""

    workers: int
    cpus: int  # each
    gpus: float  # each

    def __str__(self) -> str:
        each = counted(self.cpus, "CPU") + (f" and {counted(self.gpus, 'GPU')}" if self.gpus else "")
        return each if self.workers == 1 else f"{self.workers} workers, each with {each}"

    def capacity(self, node: Node) -> int:
        """How many such workers the node has room for."""
        by_gpu = node.gpus * math.floor(1 / self.gpus) if self.gpus else node.cpus
        return min(node.cpus // self.cpus, by_gpu)

    def copies(self, nodes: Sequence[Node]) -> int:
        """How many such groups the nodes have room for."""
        return sum(map(self.capacity, nodes)) // self.workers


def local_node() -> Node:
    """This machine, within any container's limits."""
    import torch  # here, because the Serve ingress uses this module and has no other need of it

    return Node(max(get_num_cpus(override_docker_cpu_warning=True), 1), torch.cuda.device_count())


def cluster_nodes() -> list[Node]:
    offered = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    return [Node(int(resources.get("CPU", 0)), int(resources.get("GPU", 0))) for resources in offered]


def possible_nodes() -> list[Node]:
    """The cluster at its largest: what its autoscaler may launch, if it has one."""
    config = state.get_cluster_config()
    grown = [
        Node(int(group.resources.get("CPU", 0)), int(group.resources.get("GPU", 0)))
        for group in (config.node_group_configs if config else ())
        for _ in range(group.max_count if 0 <= group.max_count < MOST_NODES else MOST_NODES)
    ]
    return list((Counter(grown) | Counter(cluster_nodes())).elements())


def allocate(wanted: Mapping[str, Resources], nodes: Sequence[Node], copies: int = 1) -> dict[str, Share]:
    """Fill in what is unset: a GPU for each worker if there are any, and an even part of the CPUs.

    `copies` of each member are to run side by side.
    """
    total = Node(sum(node.cpus for node in nodes), sum(node.gpus for node in nodes))
    workers = copies * sum(resources.workers for resources in wanted.values())
    shares = {}
    for name, resources in wanted.items():
        gpus = min(total.gpus, 1) if resources.gpus is None else resources.gpus
        hosts = [node for node in nodes if node.cpus and (node.gpus or not gpus)]
        # As many workers as can run at once on a node divide its CPUs.
        even = min(
            (node.cpus // _at_once(node, gpus, math.ceil(workers / len(hosts))) for node in hosts), default=1
        )
        share = Share(resources.workers, resources.cpus or max(even, 1), gpus)
        if not share.copies(nodes):
            where = (
                "this machine has" if len(nodes) == 1 else f"the cluster's {len(nodes)} nodes have, in all,"
            )
            raise UserError(
                f"members.{name}.resources: no room for {share}: "
                f"{where} {counted(total.cpus, 'CPU')} and {counted(total.gpus, 'GPU')}. Ask for less."
            )
        shares[name] = share
    return shares


def _at_once(node: Node, gpus: float, workers: int) -> int:
    return min(workers, node.gpus * math.floor(1 / gpus)) if gpus else workers


def fit_together(shares: Sequence[Share], nodes: Sequence[Node]) -> bool:
    cpus = sum(share.workers * share.cpus for share in shares)
    gpus = sum(share.workers * share.gpus for share in shares)
    return cpus <= sum(node.cpus for node in nodes) and gpus <= sum(node.gpus for node in nodes) + 1e-9
