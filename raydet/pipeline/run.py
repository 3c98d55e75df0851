"""The stages of `raydet run`."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import ray

from raydet.cluster.resources import allocate, local_node
from raydet.cluster.start import connected
from raydet.cluster.train import train_members
from raydet.config import Config
from raydet.errors import UserError
from raydet.pipeline import folder
from raydet.pipeline.conclude import Metrics, SplitScores, conclude
from raydet.pipeline.plan import Plan, make_plan
from raydet.training.job import Job
from raydet.training.prepare import prepare

log = logging.getLogger(__name__)


def run(
    config: Config, data: Path | str, out: Path | str, address: str | None = None
) -> dict[str, SplitScores]:
    """Train the members, fuse them on val, and write the scores and bundle. Called again, it continues.

    Returns what metrics.json holds: the scores on val, and on test if the data has one.
    """
    out = Path(out)
    plan = _plan(config, Path(data), out, address)
    with folder.claimed(out, plan):
        jobs = list(plan.jobs.values())
        if not all(job.done for job in jobs) or not all((out / name).exists() for name in folder.RESULTS):
            folder.set_aside(out)
            _train(jobs, address)
            conclude(plan, out)
        return Metrics.model_validate_json((out / "metrics.json").read_bytes()).root


def train(
    config: Config, data: Path | str, out: Path | str, member: str | None = None, address: str | None = None
) -> dict[str, Path]:
    """The training stage alone, for all members or one. Returns their weights files, which `run` reuses."""
    if member is not None and member not in config.members:
        raise UserError(
            f"The recipe has no member called {member!r}. Choose from {', '.join(config.members)}."
        )
    plan = _plan(config, Path(data), Path(out), address)
    jobs = [replace(job, predictions={}) for job in plan.jobs.values() if member in (None, job.name)]
    with folder.claimed(Path(out), plan):
        _train(jobs, address)
    return {job.name: job.weights for job in jobs}


def _plan(config: Config, data: Path, out: Path, address: str | None) -> Plan:
    if address is None and not ray.is_initialized():
        allocate({name: member.resources for name, member in config.members.items()}, [local_node()])
    plan = make_plan(config, data, out)
    dataset = plan.dataset
    counts = ", ".join(f"{len(dataset.split(split).samples)} {split}" for split in ("train", *plan.scored))
    log.info(
        "Images: %s. %s boxes of %s.",
        counts,
        "Oriented" if dataset.oriented else "Upright",
        ", ".join(dataset.classes),
    )
    return plan


def _train(jobs: Sequence[Job], address: str | None) -> None:
    for job in jobs:
        if job.done:
            log.info("%s: trained already, with these settings and data", job.name)
        else:
            prepare(job)
    if pending := [job for job in jobs if not job.done]:
        with connected(address):
            train_members(pending)
