"""The stages of `raydet run`."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial

from raydet.cluster.messages import call_on_a_worker
from raydet.cluster.resources import Node, Scaling, allocate, local_node, possible_nodes
from raydet.cluster.start import check_lasting, connected, is_embedded
from raydet.config import Config, as_config
from raydet.errors import MemberError, UserError
from raydet.pipeline import folder
from raydet.pipeline.conclude import Metrics, SplitScores, conclude
from raydet.planning.inputs import Inputs
from raydet.planning.plan import Plan, make_plan
from raydet.storage import Location, Store
from raydet.training.checkpoints import remove_checkpoints
from raydet.training.job import Job
from raydet.training.members import train_members
from raydet.training.prepare import prepare

log = logging.getLogger(__name__)


class MissingMembersError(UserError):
    """Some members failed. The bundle and the `scores` are of the others."""

    def __init__(self, failures: Mapping[str, MemberError], scores: dict[str, SplitScores]) -> None:
        heading = f"the bundle and the scores are without {' and '.join(failures)}."
        super().__init__("\n  ".join([heading, *map(str, failures.values())]))
        self.failures, self.scores = failures, scores

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return type(self), (self.failures, self.scores)


@dataclass(frozen=True)
class _Hardware:
    on_cluster: bool
    nodes: list[Node]
    scalings: dict[str, Scaling]  # by member


def run(
    config: Config | Location, data: Location, out: Location, address: str | None = None
) -> dict[str, SplitScores]:
    """Train the members, fuse them on val, and write the scores and bundle. Called again, it continues.

    `config` may also be a recipe's name or path. Returns what metrics.json holds: the scores on val, and on
    test if the data has one. If only some members fail, the rest are bundled before a `MissingMembersError`.
    """
    with _planned(as_config(config), data, out, address) as (plan, hardware):
        jobs, path, failures = list(plan.jobs.values()), plan.store.path, {}
        if not all(job.folder.done for job in jobs) or not all(
            (path / name).exists() for name in folder.RESULTS
        ):
            folder.set_aside(plan.store)
            failures = _train(jobs, hardware)
            if len(failures) == len(jobs):
                raise _together(failures)
            causes = {name: str(failure) for name, failure in failures.items()}
            finish = partial(conclude, plan, hardware.scalings, causes)
            if hardware.on_cluster:  # on a node like the members', so that they are timed where they run
                call_on_a_worker(
                    finish, max(hardware.scalings.values(), key=lambda one: (one.gpus, one.cpus))
                )
            else:
                finish()
            plan.store.pull(path / "metrics.json")
        scores = Metrics.model_validate_json((path / "metrics.json").read_bytes()).root
    if failures:
        raise MissingMembersError(failures, scores)
    return scores


def train(
    config: Config | Location,
    data: Location,
    out: Location,
    member: str | None = None,
    address: str | None = None,
) -> dict[str, Location]:
    """The training stage alone, for all members or one. Returns their weights files, which `run` reuses."""
    config = as_config(config)
    if member is not None and member not in config.members:
        raise UserError(
            f"The recipe has no member called {member!r}. Choose from {', '.join(config.members)}."
        )
    with _planned(config, data, out, address) as (plan, hardware):
        chosen = (job for job in plan.jobs.values() if member in (None, job.name))
        jobs = [replace(job, folder=replace(job.folder, splits={})) for job in chosen]
        if failures := _train(jobs, hardware):
            raise _together(failures)
        return {job.name: plan.store.locate(job.folder.weights) for job in jobs}


@contextmanager
def _planned(
    config: Config, data: Location, out: Location, address: str | None
) -> Iterator[tuple[Plan, _Hardware]]:
    check_lasting(out)
    config.ensemble.check_members(config.members)
    with ExitStack() as stack:
        if on_cluster := not is_embedded(address):
            stack.enter_context(connected(address))
        nodes = possible_nodes() if on_cluster else [local_node()]
        scalings = allocate({name: member.resources for name, member in config.members.items()}, nodes)
        store = stack.enter_context(Store.at(out))
        plan = make_plan(config, Inputs(config, data, out=store, spread=on_cluster), store)
        _describe(plan)
        stack.enter_context(folder.opened(plan))
        yield plan, _Hardware(on_cluster, nodes, scalings)


def _describe(plan: Plan) -> None:
    dataset = plan.dataset
    counts = ", ".join(f"{len(dataset.split(split).samples)} {split}" for split in ("train", *plan.scored))
    log.info(
        "Images: %s. %s boxes of %s.",
        counts,
        "Oriented" if dataset.oriented else "Upright",
        ", ".join(dataset.classes),
    )


def _train(jobs: Sequence[Job], hardware: _Hardware) -> dict[str, MemberError]:
    for job in jobs:
        if job.folder.done:
            log.info("%s: trained already, with these settings and data", job.name)
            remove_checkpoints(job.folder)  # if a kill came just as it ended
        else:
            prepare(job)
    if not (pending := [job for job in jobs if not job.folder.done]):
        return {}
    scalings = allocate({job.name: job.resources for job in pending}, hardware.nodes)
    with connected():
        return train_members(pending, scalings, hardware.nodes)


def _together(failures: Mapping[str, MemberError]) -> MemberError:
    first, *others = failures.values()
    return MemberError("\n  ".join(map(str, failures.values()))) if others else first
