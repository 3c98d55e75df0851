"""A bundle's serving settings, and what they come to on the machines at hand."""

import logging
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import ray
from pydantic import ValidationError

from raydet.bundle.manifest import Manifest
from raydet.cluster.resources import Node, autoscaler_nodes, cluster_nodes, possible_nodes
from raydet.config import ReplicaConfig, Section, ServeConfig, overridden
from raydet.errors import UserError, describe

log = logging.getLogger(__name__)

LEAST_CPUS = 0.01  # any at all keep a replica off a head that offers none


class _Overridable(Section):
    serve: ServeConfig = ServeConfig()


def settings_for(manifest: Manifest, overrides: Iterable[str]) -> ServeConfig:
    """The recipe's `serve` section with overrides applied, and an entry for each of the bundle's members."""
    try:
        settings = _Overridable.model_validate(
            overridden({"serve": manifest.serve.model_dump()}, overrides)
        ).serve
    except ValidationError as error:
        raise UserError(f"correct these settings (see `raydet docs serving`):\n{describe(error)}") from None
    if strangers := settings.members.keys() - manifest.members.keys() - manifest.serve.members.keys():
        raise UserError(
            f"serve.members.{min(strangers)}: the bundle's members are {', '.join(manifest.members)}."
        )
    members = {name: settings.members.get(name, ReplicaConfig()) for name in manifest.members}
    for name, stored in manifest.members.items():
        if stored.int8:
            members[name] = members[name].model_copy(update={"gpus": 0})
    return settings.model_copy(update={"members": members})


@dataclass(frozen=True)
class ReplicaResources:
    """What each replica of a deployment reserves, and the threads that it runs."""

    cpus: float
    gpus: float = 0
    threads: int = 1


def deployment_name(member: str) -> str:
    return f"member-{member}"  # a member may itself be named `decode` or `fusion`


def replica_resources(settings: ServeConfig, nodes: Sequence[Node]) -> dict[str, ReplicaResources]:
    """Fill in what is unset, for each deployment by its name.

    By default the members use all the cores but reserve under half, so that a new bundle fits beside them.
    """
    count = sum(member.max_replicas or member.replicas for member in settings.members.values())
    gpus = sum(node.gpus for node in nodes)
    gpu_share = _hundredths(1 / math.ceil(2 * count / gpus)) if gpus else 0
    resources = {
        "decode": ReplicaResources(max(settings.decode.cpus or 0, LEAST_CPUS)),
        "fusion": ReplicaResources(max(settings.fusion.cpus or 0, LEAST_CPUS)),
    }
    for name, member in settings.members.items():
        own_gpus = gpu_share if member.gpus is None else member.gpus
        hosts = [node.cpus for node in nodes if node.gpus or not own_gpus]
        cores = min(sum(hosts) / count, max(hosts, default=0))
        cpus = _hundredths(0.45 * cores) if member.cpus is None else member.cpus
        # Twice its share, so that the slowest member can use the cores that the others leave idle.
        threads = member.cpus or min(math.ceil(2 * cores), max(hosts, default=0))
        resources[deployment_name(name)] = ReplicaResources(
            cpus=max(cpus, LEAST_CPUS), gpus=own_gpus, threads=max(int(threads), 1)
        )
    return resources


def _hundredths(value: float) -> float:
    return math.floor(100 * value) / 100


def shortage(
    settings: ServeConfig, resources: Mapping[str, ReplicaResources], free: Mapping[str, float]
) -> str | None:
    """What the replicas lack, in words, or None if they fit into the `free` resources."""
    wanted = {deployment_name(name): member for name, member in settings.members.items()}
    scaling = {"decode": settings.decode, "fusion": settings.fusion, **wanted}
    needs = {
        "GPU": sum(scaling[name].replicas * one.gpus for name, one in resources.items()),
        "CPU": sum(scaling[name].replicas * one.cpus for name, one in resources.items()),
    }
    short = [
        f"{need:g} {kind}(s), and {free.get(kind, 0):g} are free"
        for kind, need in needs.items()
        if need > free.get(kind, 0) + 1e-6
    ]
    return f"the replicas need {'; '.join(short)}" if short else None


def check_fit(
    settings: ServeConfig, resources: Mapping[str, ReplicaResources], nodes: Sequence[Node]
) -> None:
    """Refuse replicas that the cluster cannot hold at its largest."""
    advice = "Lower their `cpus`, `gpus` or `replicas`."
    for name, one in resources.items():
        if not any(one.cpus <= node.cpus and one.gpus <= node.gpus for node in nodes):
            raise UserError(f"serve: no node of this cluster has room for a replica of {name}. {advice}")
    total = {"CPU": sum(node.cpus for node in nodes), "GPU": sum(node.gpus for node in nodes)}
    if lack := shortage(settings, resources, total):
        raise UserError(f"serve.members: {lack} in the cluster at its largest. {advice}")


def place(settings: ServeConfig, can_grow: bool) -> dict[str, ReplicaResources]:
    """Each deployment's resources on this cluster. If that `can_grow`, this may wait for its first worker.

    If it cannot, replicas without room are refused: Serve would wait for ever.
    """
    nodes = possible_nodes() if can_grow else cluster_nodes()
    resources = replica_resources(settings, nodes)
    if can_grow and autoscaler_nodes():  # without an autoscaler, any node may yet join
        check_fit(settings, resources, nodes)
    if lack := shortage(settings, resources, ray.available_resources()):
        if not can_grow:
            raise UserError(f"serve.members: {lack}. Lower their `cpus`, `gpus` or `replicas`.")
        log.warning("Waiting for the cluster to grow: %s.", lack)
    return resources
