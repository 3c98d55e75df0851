"""A bundle's serving settings, and what they come to on the machines at hand."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from pydantic import ValidationError

from raydet.cluster.resources import Node
from raydet.config import ReplicaConfig, Section, ServeConfig, overridden
from raydet.errors import UserError, describe
from raydet.inference.manifest import Manifest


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
    return settings.model_copy(update={"members": members})


@dataclass(frozen=True)
class Seat:
    """What each of a member's replicas reserves, and the threads that it runs."""

    cpus: float
    gpus: float
    threads: int


def seats(settings: ServeConfig, nodes: Sequence[Node]) -> dict[str, Seat]:
    """By default replicas use all the cores but reserve only half, so that a new bundle fits beside them."""
    count = sum(member.max_replicas or member.replicas for member in settings.members.values())
    cores = min(sum(node.cpus for node in nodes) / count, max(node.cpus for node in nodes))
    gpus = sum(node.gpus for node in nodes)
    gpu_share = _hundredths(1 / math.ceil(2 * count / gpus)) if gpus else 0
    return {
        name: Seat(
            cpus=_hundredths(cores / 2) if member.cpus is None else member.cpus,
            gpus=gpu_share if member.gpus is None else member.gpus,
            threads=max(int(member.cpus or cores), 1),
        )
        for name, member in settings.members.items()
    }


def _hundredths(value: float) -> float:
    return math.floor(100 * value) / 100


def check_room(settings: ServeConfig, nodes: Sequence[Node], free: Mapping[str, float]) -> None:
    """Serve would wait for ever for CPUs or GPUs that are not there."""
    wanted = [(settings.members[name].replicas, seat) for name, seat in seats(settings, nodes).items()]
    needs = {"CPU": sum(n * seat.cpus for n, seat in wanted), "GPU": sum(n * seat.gpus for n, seat in wanted)}
    for kind, need in needs.items():
        if need > free.get(kind, 0) + 1e-6:
            raise UserError(
                f"serve.members: the replicas need {need:g} {kind}(s), and {free.get(kind, 0):g} are free. "
                f"Lower their `{kind.lower()}s` or `replicas`."
            )
