"""The figures that a report shows."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from raydet.boxes import Detections
from raydet.config import EnsembleConfig
from raydet.data.dataset import Dataset
from raydet.ensemble import Fusion
from raydet.ensemble.calibrators import Calibration
from raydet.ensemble.fit import Found, fit_baselines, held_out_boxes
from raydet.ensemble.spec import Candidate
from raydet.metrics import Scores, evaluate, own_thresholds
from raydet.metrics.blocks import Blocks
from raydet.metrics.bootstrap import gain_interval
from raydet.metrics.sizes import map50_by_size
from raydet.metrics.stack import Stack
from raydet.report.trades import Trade, trades
from raydet.views import is_view, split_key, without_views

TIMED_IMAGES = 20

BeforeAfter = tuple[
    str, Sequence[Detections], Sequence[Detections] | None
]  # a name, and calibration's effect


@dataclass(frozen=True)
class Facts:
    """What a detector's boxes do not tell."""

    latency_ms: float | None = None
    parameters: int | None = None
    loss: Sequence[float] = ()  # by epoch
    val_map50: Mapping[int, float] = field(default_factory=dict)  # by epoch, from 1


@dataclass(frozen=True)
class Row:
    """A member or an ensemble, on the reported images."""

    name: str
    found: Sequence[Detections]
    scores: Scores
    by_size: dict[str, float | None]
    facts: Facts
    without_twins: (
        Scores | None
    )  # where some images, but not all objects, are near-duplicates of earlier ones


@dataclass(frozen=True)
class Verdict:
    rival: Row  # the member with the best mAP50 on val, in its plain view
    gain: float
    interval: tuple[float, float] | None
    blocks: str
    fusing_ms: float
    val_map50: dict[str, float]  # of each member and view
    alone: Candidate | None  # the best member's trial, which the chosen one had to beat


@dataclass(frozen=True)
class Study:
    dataset: Dataset  # the reported images
    members: list[Row]
    subject: Row  # the chosen ensemble, or the one detector
    baselines: list[Row] = field(default_factory=list)
    calibrations: list[BeforeAfter] = field(default_factory=list)
    fusion: Fusion | None = None
    verdict: Verdict | None = None
    trades: list[Trade] = field(default_factory=list)  # on val, or for one detector on these images
    held_out: bool = True  # False if these are the images that the fusion was chosen on
    costs_from: str = ""  # where latency and parameters were measured
    folds: int | None = None  # if val is the out-of-fold boxes of so many
    missing: Sequence[str] = ()  # for each member that failed, its name and the cause

    @property
    def has_views(self) -> bool:
        return any(is_view(row.name) for row in self.members)


def study_detector(
    name: str, dataset: Dataset, found: Sequence[Detections], thresholds: Mapping[str, float] | None = None
) -> Study:
    row = _row(name, dataset, found, thresholds, Facts())
    return Study(
        dataset, [], row, calibrations=[(name, found, None)], trades=trades(dataset, found, row.scores)
    )


def study_ensemble(
    fusion: Fusion,
    config: EnsembleConfig,
    val: tuple[Dataset, Found],
    test: tuple[Dataset, Found] | None,
    facts: Mapping[str, Facts] = {},
    costs_from: str = "",
    held_out: Stack | None = None,
) -> Study:
    """Compare on `test`, or without one by cross-validation. The rival and all thresholds come from `val`.

    `held_out` are the fusion's `held_out_boxes` on `val`, if they are at hand.
    """
    fitted, fitted_found = val
    dataset, found = test or val
    facts = {name: facts.get(name, Facts()) for name in found}
    facts |= {key: replace(facts[key], loss=(), val_map50={}) for key in filter(is_view, facts)}

    held_out = held_out or held_out_boxes(fitted, fitted_found, fusion)

    def fused(one: Fusion, on_val: Stack) -> list[Detections]:
        return (
            one.apply_all({key: found[key] for key in one.members})
            if test
            else one.recalibrate(on_val).split()
        )

    def ensemble(name: str, one: Fusion, on_val: Stack) -> Row:
        return _row(
            name,
            dataset,
            fused(one, on_val),
            one.thresholds,
            _total({key: facts[key] for key in one.members}),
        )

    members = {
        name: _row(
            name,
            dataset,
            boxes,
            own_thresholds(fitted.truth, fitted_found[name], fitted.classes),
            facts[name],
        )
        for name, boxes in found.items()
    }
    baselines = [ensemble(name, *one) for name, one in fit_baselines(fitted, fitted_found, config).items()]
    chosen, blocks = ensemble("Chosen ensemble", fusion, held_out), Blocks.of(dataset.samples)
    on_val = {
        name: evaluate(fitted.truth, boxes, fitted.classes).map50 for name, boxes in fitted_found.items()
    }
    rival = members[max(without_views(found), key=on_val.__getitem__)]
    validated = fusion.recalibrate(held_out).split() if test else chosen.found
    verdict = Verdict(
        rival,
        chosen.scores.map50 - rival.scores.map50,
        gain_interval(dataset.truth, chosen.found, rival.found, blocks),
        blocks.description,
        _fusing_ms(fusion, found),
        on_val,
        next((one for one in fusion.selection.trials if one.recipe.method == "alone"), None),
    )
    calibrations: list[BeforeAfter] = [
        (
            name,
            found[name],
            [replace(boxes, scores=calibration(boxes, fusion.classes)) for boxes in found[name]],
        )
        for name, calibration in without_views(fusion.members).items()
    ]
    uncalibrated = fusion.model_copy(update={"fused": Calibration()})
    calibrations.append((chosen.name, fused(uncalibrated, held_out), chosen.found))
    return Study(
        dataset,
        list(members.values()),
        chosen,
        baselines,
        calibrations,
        fusion,
        verdict,
        trades(fitted, validated, evaluate(fitted.truth, validated, fitted.classes, fusion.thresholds)),
        held_out=bool(test),
        costs_from=costs_from,
    )


def _row(
    name: str,
    dataset: Dataset,
    found: Sequence[Detections],
    thresholds: Mapping[str, float] | None,
    facts: Facts,
) -> Row:
    scores = evaluate(dataset.truth, found, dataset.classes, thresholds)
    new = [row for row, sample in enumerate(dataset.samples) if not sample.twin]
    truth, without_twins = [dataset.samples[row].objects for row in new], None
    if len(new) < len(found) and not all(objects.difficult.all() for objects in truth):
        without_twins = evaluate(truth, [found[row] for row in new], dataset.classes, thresholds)
    return Row(name, found, scores, map50_by_size(dataset.truth, found), facts, without_twins)


def _total(views: Mapping[str, Facts]) -> Facts:
    """A sum is known only if all its parts are. A member's views share its parameters."""
    latency = [one.latency_ms for one in views.values() if one.latency_ms is not None]
    members = {split_key(key)[0] for key in views}
    parameters = {
        split_key(key)[0]: one.parameters for key, one in views.items() if one.parameters is not None
    }
    return Facts(
        sum(latency) if len(latency) == len(views) else None,
        sum(parameters.values()) if len(parameters) == len(members) else None,
    )


def _fusing_ms(fusion: Fusion, found: Found) -> float:
    seconds = []
    for image in zip(*(found[name][:TIMED_IMAGES] for name in fusion.members), strict=True):
        start = time.perf_counter()
        fusion.apply(dict(zip(fusion.members, image, strict=True)))
        seconds.append(time.perf_counter() - start)
    return 1000 * float(np.median(seconds))
