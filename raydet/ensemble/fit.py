"""From val and the settings to a whole `Fusion`."""

import logging
from collections.abc import Mapping, Sequence
from itertools import combinations

import numpy as np

from raydet.boxes import Detections
from raydet.config import EnsembleConfig
from raydet.data.dataset import Dataset
from raydet.ensemble.calibrators import MIN_DETECTIONS, Calibration, are_fractions
from raydet.ensemble.floors import score_floors, search_floors
from raydet.ensemble.folds import Fitter
from raydet.ensemble.fusion import Fusion
from raydet.ensemble.sample import for_search
from raydet.ensemble.selection import Selector, is_fixed
from raydet.ensemble.spec import FusionSpec
from raydet.ensemble.standing import Standing
from raydet.errors import UserError
from raydet.metrics.stack import Stack
from raydet.metrics.thresholds import budget_threshold, lasting_thresholds, matching_threshold
from raydet.views import is_view, view_key, views_by_member, without_views

log = logging.getLogger(__name__)

Found = Mapping[str, Sequence[Detections]]  # each member's boxes for each image

FUSED_CALIBRATORS = (("platt", False), ("isotonic", False), ("platt", True), ("isotonic", True))
FOLDS_UNDERSTATE = 0.05  # in mAP50, at most: unlike folds' fits rank their boxes on unlike scales
MOST_COMBINED = 5


def fit_fusion(
    dataset: Dataset, found: Found, config: EnsembleConfig, latency_ms: Mapping[str, float] = {}
) -> Fusion:
    """Fit on each member's boxes for `dataset.samples`, which no member should have been trained on.

    The result may use only some of the members. `latency_ms` is needed for a latency budget.
    """
    return fit_with_held_out(dataset, found, config, latency_ms)[0]


def fit_with_held_out(
    dataset: Dataset, found: Found, config: EnsembleConfig, latency_ms: Mapping[str, float] = {}
) -> tuple[Fusion, Stack]:
    """`fit_fusion`, and the result's `held_out_boxes`, which it has worked out on the way."""
    thinned = any(map(is_view, found)) and not is_fixed(config)
    fitter = Fitter(dataset, found, config.weights, search_floors(dataset, found) if thinned else {})
    _check(fitter, config)
    search = Selector(for_search(fitter), config, latency_ms)
    recipe, alone = search.run()
    if thinned:
        floors = score_floors(dataset, found) if any(map(is_view, recipe.members)) else {}
        fitter = Fitter(dataset, found, config.weights, floors)
    held_out = fitter.held_out(recipe)
    fusion = _finish(fitter, fitter.fit(recipe), held_out, config)
    if config.method == "auto" and recipe != alone:
        fusion = _no_worse(fitter, fusion, held_out, _in_sample(fitter, alone, config), config)
    if fusion.recipe != recipe:
        held_out = fitter.held_out(fusion.recipe)
    return fusion.model_copy(update={"selection": search.record(fusion.recipe)}), held_out


def fit_fallbacks(dataset: Dataset, found: Found, fusion: Fusion, config: EnsembleConfig) -> list[Fusion]:
    """Fusions of subsets of `fusion`'s members, for when the others fail. The best on val comes first.

    They reuse its choices, and skip the cross-validation. A subset that some of its own members outdo is
    left out. Of more than five members, only the best five are tried in every combination. A member
    fails with all its views, so they stay together.
    """
    members = views_by_member(fusion.recipe.members)
    if len(members) == 1:
        return []
    fitter = Fitter(dataset, {key: found[key] for key in fusion.members}, fusion.weights, fusion.floors)
    settled = config.model_copy(update={"fused_calibrator": fusion.fused.shared.kind})

    def tried(*names: str) -> tuple[Fusion, Standing]:
        keys = sorted(view_key(name, view) for name in names for view in members[name])
        recipe = fusion.recipe.but(members=keys) if len(keys) > 1 else FusionSpec.alone(keys[0])
        one = _in_sample(fitter, recipe, settled)
        return one, Standing.of(fitter, one, config)

    lone = {name: tried(name) for name in members}
    ranked = sorted(members, key=lambda name: -lone[name][1].merit)
    subsets = {*combinations(ranked, len(ranked) - 1)}
    subsets |= {
        rest for size in range(2, MOST_COMBINED + 1) for rest in combinations(ranked[:MOST_COMBINED], size)
    }
    options = list(lone.values())
    for subset in sorted(subsets, key=lambda subset: (len(subset), subset)):
        if 1 < len(subset) < len(members):
            one, standing = tried(*subset)
            if not standing.trails(lone[subset[0]][1]):
                options.append((one, standing))
    fallbacks: list[Fusion] = []
    for one, _ in sorted(options, key=lambda option: -option[1].merit):
        if not any(better.members.keys() <= one.members.keys() for better in fallbacks):
            fallbacks.append(one)
    return fallbacks


def refit(dataset: Dataset, found: Found, fusion: Fusion, before: Found) -> Fusion:
    """`fusion` with the same choices, fitted on `found` in place of the boxes that its members gave `before`.

    A threshold moves only as far as it must for its class to raise as many false alarms as before. So it
    keeps to whatever rule or budget chose it.
    """
    fitter = Fitter(dataset, {key: found[key] for key in fusion.members}, fusion.weights, fusion.floors)
    config = EnsembleConfig(fused_calibrator="auto" if fusion.fused.per_class else fusion.fused.shared.kind)
    new = _finish(fitter, fitter.fit(fusion.recipe), fitter.held_out(fusion.recipe), config)
    then, now = (
        fitter.match(Stack.of(one.apply_all({key: boxes[key] for key in fusion.members})))
        for one, boxes in ((fusion, before), (new, found))
    )
    thresholds = {
        name: matching_threshold(now.of_class(label), then.of_class(label), fusion.thresholds[name])
        for label, name in enumerate(fusion.classes)
    }
    return new.model_copy(update={"thresholds": thresholds, "selection": fusion.selection})


def fit_baselines(dataset: Dataset, found: Found, config: EnsembleConfig) -> dict[str, tuple[Fusion, Stack]]:
    """Soft-NMS of all members to compare with: uncalibrated, if their scores allow it, and the paper's.

    They do without views, as the paper does. Each comes with its `held_out_boxes`.
    """
    found = without_views(found)
    fitter = Fitter(dataset, found)
    paper = FusionSpec(members=tuple(sorted(found)), method="soft-nms", iou=0.3, calibrator="linear")
    recipes = {"Paper's ensemble": paper}
    if all(are_fractions(member.boxes.scores) for member in fitter.found.values()):
        recipes = {"Uncalibrated ensemble": paper.but(calibrator="none"), **recipes}
    plain = EnsembleConfig(method="paper", false_alarms=config.false_alarms)
    held_out = {name: fitter.held_out(one) for name, one in recipes.items()}
    return {
        name: (_finish(fitter, fitter.fit(one), held_out[name], plain), held_out[name])
        for name, one in recipes.items()
    }


def cross_validated(dataset: Dataset, found: Found, fusion: Fusion) -> list[Detections]:
    """The fused boxes of the images that `fusion` was fitted on, each from a fit that left its fold out."""
    return fusion.recalibrate(held_out_boxes(dataset, found, fusion)).split()


def held_out_boxes(dataset: Dataset, found: Found, fusion: Fusion) -> Stack:
    """`cross_validated`, before the fused scores are calibrated."""
    fitter = Fitter(dataset, {name: found[name] for name in fusion.members}, fusion.weights, fusion.floors)
    return fitter.held_out(fusion.recipe)


def _check(fitter: Fitter, config: EnsembleConfig) -> None:
    if not fitter.counts.any():
        raise UserError("The images to fit the fusion on have no objects to find. Give some that do.")
    config.check_members(dict.fromkeys([*views_by_member(fitter.found), *fitter.found]))
    for name, boxes in fitter.found.items():
        scores, targets = boxes.boxes.scores, np.nan_to_num(fitter.targets[name])
        if config.calibrator == "none":
            if not are_fractions(scores):
                raise UserError(f"{name}: scores outside 0 to 1 cannot be fused raw. Use a calibrator.")
        elif len(scores) < MIN_DETECTIONS:
            log.warning("%s: %d detections are too few to calibrate. Its scores stay raw.", name, len(scores))
        elif (scores - scores.mean()) @ targets < -1e-9:
            fix = "Train it for longer, or check their sign."
            log.warning("%s: its higher scores are no better than its lower ones. %s", name, fix)


def _no_worse(
    fitter: Fitter, fusion: Fusion, held_out: Stack, member: Fusion, config: EnsembleConfig
) -> Fusion:
    """`fusion`, unless on val it clearly trails the best `member`.

    The search compares folds' fits with each other. Whatever spoils them all, or sets them apart from the
    final fit, only shows here.
    """
    bar = Standing.of(fitter, member, config)
    if fitter.areas(held_out, [0.5]).mean() >= bar.map50 - FOLDS_UNDERSTATE:
        if not Standing.of(fitter, fusion, config).trails(bar):
            return fusion
        # The member's thresholds come from its final scores, so give the fusion's the same chance.
        fusion = _in_sample(fitter, fusion.recipe, config)
        if not Standing.of(fitter, fusion, config).trails(bar):
            return fusion
    return member


def _in_sample(fitter: Fitter, recipe: FusionSpec, config: EnsembleConfig) -> Fusion:
    """A whole fusion, calibrated and thresholded on the boxes of its own fit."""
    fusion = fitter.fit(recipe)
    return _finish(fitter, fusion, fitter.merged(fusion), config)


def _finish(fitter: Fitter, fusion: Fusion, merged: Stack, config: EnsembleConfig) -> Fusion:
    """Calibrate the scores of `merged`, and choose the thresholds on the result."""
    kind = config.fused_calibrator or ("none" if is_fixed(config) else "auto")
    alone = fusion.recipe.method == "alone"
    fusion = fusion.model_copy(update={"fused": _fused_calibration(fitter, merged, kind, alone)})
    matches = fitter.match(fusion.recalibrate(merged))
    if config.false_alarms is None:
        thresholds = lasting_thresholds(matches, fitter.counts, fusion.classes)
    else:
        # The budget holds both for the folds' fits and for the final one.
        final, allowed = (
            fitter.match(fusion.recalibrate(fitter.merged(fusion))),
            config.false_alarms * merged.count,
        )
        thresholds = dict.fromkeys(
            fusion.classes, max(budget_threshold(one, allowed) for one in (matches, final))
        )
    return fusion.model_copy(update={"thresholds": thresholds})


def _fused_calibration(fitter: Fitter, merged: Stack, kind: str, alone: bool) -> Calibration:
    """With `auto`, the kind whose squared error on the folds that it did not see is least.

    A member `alone` keeps one scale for all classes, so a pooled threshold keeps the same boxes as before.
    """
    targets, classes = fitter.match(merged).row_targets(), fitter.dataset.classes
    folds = fitter.blocks.folds[merged.images]

    if kind != "auto":
        return Calibration.fit(kind, merged.boxes, targets)

    choices = [
        (name, classes if per_class else ())
        for name, per_class in FUSED_CALIBRATORS
        if not (alone and per_class)
    ]
    errors = np.zeros(len(choices))
    for fold in fitter.folds:
        inside = folds == fold
        seen, seen_targets, unseen = merged.boxes[~inside], targets[~inside], merged.boxes[inside]
        for row, (name, own) in enumerate(choices):
            scores = Calibration.fit(name, seen, seen_targets, own)(unseen, classes)
            errors[row] += np.nansum((scores - targets[inside]) ** 2)
    name, own = choices[errors.argmin()]
    return Calibration.fit(name, merged.boxes, targets, own)
