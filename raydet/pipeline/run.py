"""The stages of `raydet run`."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import ray
from pydantic import BaseModel, RootModel

from raydet.cluster.resources import allocate, local_node
from raydet.cluster.start import connected
from raydet.cluster.train import train_members
from raydet.config import Config
from raydet.data.predictions import read_predictions, write_predictions
from raydet.ensemble import fit_fusion
from raydet.errors import UserError
from raydet.files import write_text
from raydet.inference.bundle import save_bundle
from raydet.metrics import Scores, evaluate
from raydet.pipeline import folder
from raydet.pipeline.plan import Plan, make_plan
from raydet.training.job import Job
from raydet.training.loop import prepare

log = logging.getLogger(__name__)


class SplitScores(BaseModel):
    members: dict[str, Scores]
    ensemble: Scores


Metrics = RootModel[dict[str, SplitScores]]


def run(
    config: Config, data: Path | str, out: Path | str, address: str | None = None
) -> dict[str, SplitScores]:
    """Train the members, fuse them on val, and write the scores and the bundle. Called again, it continues.

    Returns what metrics.json holds: the scores on val, and on test if the data has one.
    """
    out = Path(out)
    plan = _plan(config, Path(data), out, address)
    with folder.claimed(out, plan):
        jobs = list(plan.jobs.values())
        if not all(job.done for job in jobs) or not all((out / name).exists() for name in folder.RESULTS):
            folder.set_aside(out)
            _train(jobs, address)
            _conclude(plan, out)
        return Metrics.model_validate_json((out / "metrics.json").read_bytes()).root


def train(
    config: Config, data: Path | str, out: Path | str, member: str | None = None, address: str | None = None
) -> dict[str, Path]:
    """The training stage alone, for all members or one. Returns each one's weights file, which `run` reuses."""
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


def _conclude(plan: Plan, out: Path) -> None:
    """Fit the fusion on val, score every split, and bundle. metrics.json comes last, and marks the end."""
    log.info("Calibrating, fusing and bundling")
    splits = {split: plan.dataset.split(split) for split in plan.scored}
    found = {
        split: {name: read_predictions(job.predictions[split], dataset) for name, job in plan.jobs.items()}
        for split, dataset in splits.items()
    }
    fusion = fit_fusion(splits["val"], found["val"], plan.config.ensemble)
    scores = {}
    for split, dataset in splits.items():
        members, truth = found[split], [sample.objects for sample in dataset.samples]
        fused = fusion.apply_all(members)
        for name, boxes in {**members, "ensemble": fused}.items():
            names = (sample.name for sample in dataset.samples)
            write_predictions(
                out / "predictions" / split / f"{name}.csv", dataset.classes, zip(names, boxes, strict=True)
            )
        scores[split] = SplitScores(
            members={name: evaluate(truth, boxes, dataset.classes) for name, boxes in members.items()},
            ensemble=evaluate(truth, fused, dataset.classes, fusion.thresholds),
        )
    save_bundle(out / "bundle", {name: (job.spec, job.weights) for name, job in plan.jobs.items()}, fusion)
    write_text(out / "metrics.json", Metrics(scores).model_dump_json(indent=1))
