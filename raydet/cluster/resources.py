"""What each member's workers get. Checked first: Ray waits for ever on a request that it cannot meet."""

import logging
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import ray

from raydet.cluster.private import HEAD, autoscaler_config, local_cpus
from raydet.config import Resources
from raydet.devices import check_device, pick_gpus, usable_gpus
from raydet.errors import UserError

if TYPE_CHECKING:
    import torch

log = logging.getLogger(__name__)

MOST_NODES = 1000  # of one kind, where the autoscaler's limit is higher
DEFAULT_MAX_WORKERS = 2  # the autoscaler's


def counted(number: float, noun: str) -> str:
    return f"{number:g} {noun}{'' if number == 1 else 's'}"


@dataclass(frozen=True)
class Node:
    cpus: int
    gpus: int

    @classmethod
    def offering(cls, resources: Mapping[str, float]) -> "Node":
        return cls(int(resources.get("CPU", 0)), int(resources.get("GPU", 0)))


@dataclass(frozen=True)
class Scaling:
    """One member's worker group, as in Ray Train's `ScalingConfig`."""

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


def local_node(device: str = "auto") -> Node:
    """This machine, within any container's limits, with the GPUs that `device` allows and PyTorch can use."""
    return Node(local_cpus(), len(pick_gpus(device)))


def offered_nodes(on_cluster: bool, device: str = "auto") -> list[Node]:
    """What a run may plan for: this machine, or the cluster at its largest."""
    if not on_cluster:
        return [local_node(device)]
    check_device(device)
    if ":" in device:
        raise UserError(f"--device {device}: on a cluster, Ray chooses the GPUs. Use --device cuda.")
    nodes = possible_nodes()
    if device == "cuda" and not any(node.gpus for node in nodes):
        raise UserError("--device cuda: the cluster has no GPU. Use --device cpu.")
    return [Node(node.cpus, 0) for node in nodes] if device == "cpu" else nodes


def cluster_nodes() -> list[Node]:
    """The nodes that are up now."""
    return [Node.offering(node["Resources"]) for node in ray.nodes() if node["Alive"]]


def possible_nodes() -> list[Node]:
    """The cluster at its largest: the nodes that are up, and those that its autoscaler may launch.

    If none of those has a CPU, this waits for the first worker, since nothing else tells what is to come.
    """
    launchable = autoscaler_nodes()
    if not any(node.cpus for node in [*launchable, *cluster_nodes()]):
        log.info("Waiting for a node with CPUs to join the cluster")
        ray.get(ray.remote(num_cpus=1)(lambda: None).remote())
    return list((Counter(launchable) | Counter(cluster_nodes())).elements())


def autoscaler_nodes() -> list[Node]:
    """The workers that this cluster's autoscaler may launch. None are known without one."""
    session = ray.get_runtime_context().get_session_name()
    config = ray.get(ray.remote(num_cpus=0, resources={HEAD: 0.001})(autoscaler_config).remote(session))
    return launchable_nodes(config) if config else []


def launchable_nodes(config: Mapping[str, Any]) -> list[Node]:
    """The workers that an autoscaler's config allows, with as many of each kind as it allows."""
    most, nodes = min(config.get("max_workers", DEFAULT_MAX_WORKERS), MOST_NODES), []
    for name, kind in config["available_node_types"].items():
        count = kind.get("max_workers", 0 if name == config["head_node_type"] else most)
        nodes += [Node.offering(kind.get("resources", {}))] * min(count, most)
    return nodes


def say_if_waiting(scaling: Scaling) -> None:
    if not scaling.copies(cluster_nodes()):
        log.info("Waiting for the cluster to offer %s", scaling)


def beside_driver() -> dict[str, Any]:
    """Options for a light actor that must outlast every worker, and keep no node from being let go."""
    return {"num_cpus": 0, "label_selector": {"ray.io/node-id": ray.get_runtime_context().get_node_id()}}


def assigned_device() -> "torch.device":
    """The GPU that Ray gave this worker, if PyTorch can use it. One that has none still sees them all."""
    import torch

    return torch.device("cuda" if ray.get_gpu_ids() and usable_gpus() else "cpu")


def allocate(wanted: Mapping[str, Resources], nodes: Sequence[Node], copies: int = 1) -> dict[str, Scaling]:
    """Fill in what is unset: a GPU for each worker if there are any, and an even part of the CPUs.

    `copies` of each member are to run side by side.
    """
    total = Node(sum(node.cpus for node in nodes), sum(node.gpus for node in nodes))
    workers = copies * sum(resources.workers for resources in wanted.values())
    scalings = {}
    for name, resources in wanted.items():
        gpus = min(total.gpus, 1) if resources.gpus is None else resources.gpus
        if resources.workers > 1 and 0 < gpus < 1:
            raise UserError(
                f"members.{name}.resources: its workers cannot share a GPU, as NCCL refuses that. "
                "Set gpus=1, or workers=1."
            )
        hosts = [node for node in nodes if node.cpus and (node.gpus or not gpus)]
        # As many workers as can run at once on a node divide its CPUs.
        even = min(
            (node.cpus // _at_once(node, gpus, math.ceil(workers / len(hosts))) for node in hosts), default=1
        )
        scaling = Scaling(resources.workers, resources.cpus or max(even, 1), gpus)
        if not scaling.copies(nodes):
            where = (
                "this machine has" if len(nodes) == 1 else f"the cluster's {len(nodes)} nodes have, in all,"
            )
            raise UserError(
                f"members.{name}.resources: no room for {scaling}: "
                f"{where} {counted(total.cpus, 'CPU')} and {counted(total.gpus, 'GPU')}. Ask for less."
            )
        scalings[name] = scaling
    return scalings


def _at_once(node: Node, gpus: float, workers: int) -> int:
    return min(workers, node.gpus * math.floor(1 / gpus)) if gpus else workers


def fit_together(scalings: Sequence[Scaling], nodes: Sequence[Node]) -> bool:
    """Whether the nodes have, in all, as much as the scalings come to."""
    cpus = sum(scaling.workers * scaling.cpus for scaling in scalings)
    gpus = sum(scaling.workers * scaling.gpus for scaling in scalings)
    return cpus <= sum(node.cpus for node in nodes) and gpus <= sum(node.gpus for node in nodes) + 1e-9
