"""The stages of `raydet run`."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from raydet.cluster.resources import allocate, local_node
from raydet.cluster.start import connected, is_embedded
from raydet.cluster.train import train_members
from raydet.cluster.visibility import check_lasting
from raydet.config import Config, as_config
from raydet.errors import UserError
from raydet.pipeline import folder
from raydet.pipeline.conclude import Metrics, SplitScores, conclude
from raydet.pipeline.plan import Plan, make_plan
from raydet.storage import Location, Store
from raydet.training.job import Job
from raydet.training.prepare import prepare

log = logging.getLogger(__name__)


def run(
    config: Config | Location, data: Location, out: Location, address: str | None = None
) -> dict[str, SplitScores]:
    """Train the members, fuse them on val, and write the scores and bundle. Called again, it continues.

    `config` may also be a recipe's name or path. Returns what metrics.json holds: the scores on val, and on
    test if the data has one.
    """
    with _planned(as_config(config), data, out, address) as plan:
        jobs, path = list(plan.jobs.values()), plan.store.path
        if not all(job.done for job in jobs) or not all((path / name).exists() for name in folder.RESULTS):
            folder.set_aside(plan.store)
            _train(jobs, address)
            conclude(plan, path)
        return Metrics.model_validate_json((path / "metrics.json").read_bytes()).root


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
    with _planned(config, data, out, address) as plan:
        jobs = [replace(job, predictions={}) for job in plan.jobs.values() if member in (None, job.name)]
        _train(jobs, address)
        return {job.name: plan.store.locate(job.weights) for job in jobs}


@contextmanager
def _planned(config: Config, data: Location, out: Location, address: str | None) -> Iterator[Plan]:
    check_lasting(out)
    config.ensemble.check_members(config.members)
    if is_embedded(address):
        allocate({name: member.resources for name, member in config.members.items()}, [local_node()])
    with Store.at(out) as store:
        plan = make_plan(config, data, store)
        _describe(plan)
        with folder.claimed(plan):
            yield plan


def _describe(plan: Plan) -> None:
    dataset = plan.dataset
    counts = ", ".join(f"{len(dataset.split(split).samples)} {split}" for split in ("train", *plan.scored))
    log.info(
        "Images: %s. %s boxes of %s.",
        counts,
        "Oriented" if dataset.oriented else "Upright",
        ", ".join(dataset.classes),
    )


def _train(jobs: Sequence[Job], address: str | None) -> None:
    for job in jobs:
        if job.done:
            log.info("%s: trained already, with these settings and data", job.name)
        else:
            prepare(job)
    if pending := [job for job in jobs if not job.done]:
        with connected(address):
            train_members(pending)
