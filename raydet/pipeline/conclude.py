"""From the members' saved predictions to a run's results."""

import logging
from pathlib import Path

from pydantic import BaseModel, RootModel

from raydet.data.predictions import read_predictions, write_predictions
from raydet.ensemble import fit_fusion
from raydet.files import write_text
from raydet.inference.bundle import save_bundle
from raydet.metrics import Scores, evaluate
from raydet.pipeline.plan import Plan

log = logging.getLogger(__name__)


class SplitScores(BaseModel):
    members: dict[str, Scores]
    ensemble: Scores


Metrics = RootModel[dict[str, SplitScores]]


def conclude(plan: Plan, out: Path) -> None:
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
