"""From the members' saved predictions to a run's results."""

import logging
from collections.abc import Mapping
from dataclasses import replace

from pydantic import BaseModel, RootModel

from raydet.bundle.folder import save_bundle
from raydet.cluster.resources import Scaling
from raydet.data.io.predictions import read_predictions, write_predictions
from raydet.ensemble.fit import fit_fallbacks, fit_with_held_out
from raydet.files import write_text
from raydet.judging.origin import write_origin
from raydet.metrics import Scores, evaluate, own_thresholds
from raydet.metrics.mistakes import Alarms, at_thresholds
from raydet.pipeline.costs import measure
from raydet.pipeline.folder import set_aside
from raydet.planning.folds import validating_on
from raydet.planning.plan import Plan
from raydet.report import study_ensemble, write_report
from raydet.training.job import on_this_node
from raydet.views import view_key, views_by_member

log = logging.getLogger(__name__)


class SplitScores(BaseModel):
    members: dict[str, Scores]
    ensemble: Scores


Metrics = RootModel[dict[str, SplitScores]]


def conclude(
    plan: Plan, scalings: Mapping[str, Scaling], missing: Mapping[str, str], gpu: str = "auto"
) -> None:
    """Fit the fusion on val, then score, bundle and report. metrics.json comes last, and marks the end.

    `missing` are the members that failed, each with its cause. Those that trained on a GPU are timed on
    `gpu`. This may run on any node.
    """
    log.info("Calibrating, fusing and bundling")
    marked = plan.inputs.twinned
    if plan.config.data.folds:
        marked = validating_on(marked, {sample.name for sample in plan.dataset.split("val").samples})
    first = replace(next(job for job in plan.jobs.values() if job.name not in missing), dataset=marked)
    with on_this_node(first) as here:
        store = here.folder.store
        jobs = {
            name: replace(job, folder=replace(job.folder, store=store))
            for name, job in plan.jobs.items()
            if name not in missing
        }
        store.pull(*(job.folder.path for job in jobs.values()))
        set_aside(store)  # what a try on a node that was lost has left
        _write_results(replace(plan, dataset=here.dataset, jobs=jobs, store=store), scalings, missing, gpu)
        store.push()


def _write_results(plan: Plan, scalings: Mapping[str, Scaling], missing: Mapping[str, str], gpu: str) -> None:
    out, jobs, marked = plan.store.path, plan.jobs, plan.dataset
    splits = {split: marked.split(split) for split in plan.scored}
    if twins := sum(bool(sample.twin) for sample in marked.split("test").samples):
        log.warning(
            "%d test images are near-duplicates of earlier ones: see the score without them in the report.",
            twins,
        )
    found = {
        split: {
            view_key(name, view): read_predictions(job.folder.prediction(split, view), dataset)
            for name, job in jobs.items()
            for view in ("", *job.views)
        }
        for split, dataset in splits.items()
    }
    val, config = splits["val"], plan.config.ensemble
    config = config.model_copy(
        update={"weights": {name: config.weights[name] for name in jobs if name in config.weights}}
    )
    facts, costs_from = measure(jobs, scalings, val, gpu)
    latency_ms = {name: one.latency_ms for name, one in facts.items() if one.latency_ms}
    fusion, held_out = fit_with_held_out(val, found["val"], config, latency_ms)
    log.info("The ensemble is %s: %s.", " + ".join(fusion.members), fusion.recipe)
    for name, why in fusion.selection.left_out.items():
        log.info("%s is left out: %s.", name, why)
    thresholds = {name: own_thresholds(val.truth, boxes, val.classes) for name, boxes in found["val"].items()}
    scores = {}
    for split, dataset in splits.items():
        members, truth = found[split], dataset.truth
        fused = fusion.apply_all(members)
        for name, boxes in {**members, "ensemble": fused}.items():
            names = (sample.name for sample in dataset.samples)
            write_predictions(
                out / "predictions" / split / f"{name}.csv", dataset.classes, zip(names, boxes, strict=True)
            )
        scores[split] = SplitScores(
            members={
                name: evaluate(truth, boxes, dataset.classes, thresholds[name])
                for name, boxes in members.items()
            },
            ensemble=evaluate(truth, fused, dataset.classes, fusion.thresholds),
        )
        if (alarms := Alarms.of(truth, at_thresholds(fused, scores[split].ensemble))).clean_images:
            log.info(
                "It flags %d of the %d %s images that have no object.",
                alarms.flagged,
                alarms.clean_images,
                split,
            )
    if scores["val"].ensemble.learnt_nothing:
        log.warning("The members have learnt nothing: they find next to none of val's objects.")
    chosen = {
        name: (job.spec, job.folder.weights)
        for name, job in jobs.items()
        if name in views_by_member(fusion.members)
    }
    fallbacks = fit_fallbacks(val, found["val"], fusion, config)
    seen = plan.inputs.seen
    if plan.config.data.folds:  # val's images have trained some fold too
        seen = dict.fromkeys(seen, "train")
    save_bundle(out / "bundle", chosen, fusion, fallbacks, plan.config.serve, seen)
    if "test" in splits:
        write_origin(out, plan.inputs.checksums("test"))
    test = (
        (splits["test"], found["test"]) if "test" in splits and scores["test"].ensemble.has_objects else None
    )
    study = study_ensemble(fusion, config, (val, found["val"]), test, facts, costs_from, held_out)
    write_report(
        out / "report.html", replace(study, missing=list(missing.values()), folds=plan.config.data.folds)
    )
    write_text(out / "metrics.json", Metrics(scores).model_dump_json(indent=1))
