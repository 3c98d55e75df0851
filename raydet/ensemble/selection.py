"""Choosing the members, the method and the calibrator by cross-validation inside val."""

import logging
from collections.abc import Iterable, Mapping

import numpy as np

from raydet.config import EnsembleConfig
from raydet.data.faults import listing
from raydet.ensemble.folds import Fitter
from raydet.ensemble.spec import Candidate, FusionSpec, Selection
from raydet.errors import UserError
from raydet.metrics.matching import match_stacks
from raydet.views import is_view, split_key, views_by_member

log = logging.getLogger(__name__)

# Each method's overlaps, the usual one first. `auto` tries those of the first three, and the paper's recipe.
OVERLAPS = {
    "learned": (0.55, 0.4),
    "wbf": (0.55, 0.4),
    "voting": (0.3,),
    "soft-nms": (0.3,),
    "gaussian-nms": (0.0,),
    "nms": (0.5,),
}
CALIBRATORS = (("isotonic", False), ("platt", False), ("linear", False), ("platt", True))
USELESS = 0.05  # of the best member's mAP50: a member under this in every class is not tried
COPY_IOU, COPY_SHARE = 0.9, 0.98  # a copy has this share of its boxes this close to the original's
MOST_SUBSETS = 10
MARGIN = 0.002  # in merit: a smaller gain from another calibrator or from fewer members is taken for noise
VIEW_PRICE = 0.004  # in merit: what a view must add, times its share of the ensemble's latency


class Selector:
    """One choice at a time, in a fixed order: few trials keep it quick, and keep it from fitting noise."""

    def __init__(self, fitter: Fitter, config: EnsembleConfig, latency_ms: Mapping[str, float]) -> None:
        self.fitter, self.config, self.latency_ms = fitter, config, latency_ms
        self.left_out: dict[str, str] = {}
        self.trials: dict[FusionSpec, Candidate] = {}
        self.ap50 = {name: fitter.areas(boxes, [0.5])[:, 0] for name, boxes in fitter.found.items()}

    def run(self) -> tuple[FusionSpec, FusionSpec]:
        """The best recipe, and that of the best member alone."""
        config, auto = self.config, self.config.method == "auto"
        members = self._affordable(list(self.fitter.found))
        # The order given settles only which of two copies stays.
        members = sorted(self._useful(members) if auto else members)
        recipes = self._methods(tuple(members))
        subset = self._best(recipes[0].but(members=subset) for subset in self._subsets(members)).members
        best = self._best(recipe.but(members=subset) for recipe in recipes)
        best = self._improved(best, (best.but(**calibrator) for calibrator in self._calibrators()))
        if auto or config.latency_ms:
            best = self._pruned(best)
        if not is_fixed(config):
            best = self._with_earning_views(best)
        for name in members:
            if name not in subset:
                self.left_out[name] = "the best result on val within the latency budget is without it"
        alone = FusionSpec.alone(
            max(members, key=lambda name: self.ap50[name].mean() - VIEW_PRICE * is_view(name))
        )
        if auto:
            alone = alone if config.calibrator == "auto" else alone.but(calibrator=config.calibrator)
            best = self._best([alone, best])
        elif (fused := self.trials[best].map50) < (own := self.fitter.trial(alone).map50) - 1e-3:
            message = "Cross-validated, this fusion's mAP50 is %.4f, but %s alone has %.4f. Try method auto."
            log.warning(message, fused, alone.members[0], own)
        return best, alone

    def record(self, chosen: FusionSpec) -> Selection:
        """How `chosen`, which is one of `run`'s two, came to be."""
        trials = sorted(self.trials.values(), key=lambda trial: (trial.recipe != chosen, -trial.merit))
        left_out = {
            name: self.left_out.get(name, "the best result on val is without it")
            for name in sorted(self.fitter.found)
            if name not in chosen.members
        }
        return Selection(
            recipe=chosen, blocks=self.fitter.blocks.description, trials=tuple(trials), left_out=left_out
        )

    def _best(self, recipes: Iterable[FusionSpec]) -> FusionSpec:
        """Of equals, the first."""
        recipes = list(recipes)
        for recipe in recipes:
            if recipe not in self.trials:
                self.trials[recipe] = self.fitter.trial(recipe)
        return max(recipes, key=lambda recipe: round(self.trials[recipe].merit, 9))

    def _improved(self, best: FusionSpec, others: Iterable[FusionSpec]) -> FusionSpec:
        other = self._best(others)
        return other if self.trials[other].merit > self.trials[best].merit + MARGIN else best

    def _calibrators(self) -> list[dict[str, object]]:
        kind, per_class = self.config.calibrator, self.config.per_class
        if kind != "auto" or self.config.method == "paper":
            return [{"calibrator": "linear" if kind == "auto" else kind, "per_class": bool(per_class)}]
        return [
            {"calibrator": kind, "per_class": own if per_class is None else per_class}
            for kind, own in CALIBRATORS
        ]

    def _methods(self, members: tuple[str, ...]) -> list[FusionSpec]:
        config = self.config
        names = {"auto": ["learned", "wbf", "voting"], "paper": ["soft-nms"]}.get(
            config.method, [config.method]
        )
        paper = FusionSpec(members=members, method="soft-nms", iou=config.iou or 0.3, calibrator="linear")
        recipes = [
            paper.but(method=name, iou=iou, **self._calibrators()[0])
            for name in names
            for iou in ([config.iou] if config.iou else OVERLAPS[name])
        ]
        if is_fixed(config):
            return recipes[:1]
        with_paper = (
            config.method == "auto" and config.calibrator in ("auto", "linear") and not config.per_class
        )
        return [*recipes, paper] if with_paper else recipes

    def _pruned(self, best: FusionSpec) -> FusionSpec:
        """Drop one member at a time, with its views, for as long as that helps."""
        while len(names := views_by_member(best.members)) > 1:
            fewer = (
                best.but(members=[key for key in best.members if split_key(key)[0] != name])
                for name in reversed(names)
            )
            if (winner := self._improved(best, fewer)) == best:
                break
            best = winner
        return best

    def _with_earning_views(self, best: FusionSpec) -> FusionSpec:
        """Drop the views that do not earn their latency, the weakest first.

        Each is tried once: taking the worst of several trials again and again would mostly follow noise.
        A plain view goes only if the member's other views do clearly better without it.
        """
        for key in sorted(best.members, key=lambda key: (not is_view(key), self.ap50[key].mean())):
            rest = [other for other in best.members if other != key]
            if not rest or not (is_view(key) or key in views_by_member(rest)):
                continue
            without = best.but(members=rest)
            if not is_view(key):
                best = self._improved(best, [without])
            elif self._gain(best, without) <= VIEW_PRICE * self._share(key, best):
                self.left_out[key] = "it adds too little on val for its latency"
                best = without
        return best

    def _gain(self, recipe: FusionSpec, over: FusionSpec) -> float:
        self._best([recipe, over])
        return self.trials[recipe].merit - self.trials[over].merit

    def _share(self, key: str, recipe: FusionSpec) -> float:
        """Of the recipe's latency. If some are unknown, all count alike."""
        if all(self.latency_ms.get(name) for name in recipe.members):
            return self.latency_ms[key] / sum(self.latency_ms[name] for name in recipe.members)
        return 1 / len(recipe.members)

    def _affordable(self, members: list[str]) -> list[str]:
        if (budget := self.config.latency_ms) is None:
            return members
        if unknown := [name for name in members if name not in self.latency_ms]:
            raise UserError(
                f"A latency budget needs the latency of {listing(unknown)}. Give --latency NAME=MS."
            )
        fastest = min(members, key=self.latency_ms.__getitem__)
        if self.latency_ms[fastest] > budget:
            raise UserError(
                f"No member fits the latency budget of {budget:g} ms: the fastest, {fastest}, takes "
                f"{self.latency_ms[fastest]:.1f} ms. Raise ensemble.latency_ms (--latency-budget)."
            )
        for name in members:
            if self.latency_ms[name] > budget:
                self.left_out[name] = "it is slower than the whole latency budget"
        return [name for name in members if name not in self.left_out]

    def _useful(self, members: list[str]) -> list[str]:
        """Without copies and members that find nothing, which could only add noise to the choices."""
        ranked = sorted(members, key=lambda name: (-self.ap50[name].mean(), self.latency_ms.get(name, 0)))
        kept: list[str] = []
        for name in ranked:
            if self.ap50[name].max() < USELESS * self.ap50[ranked[0]].mean():
                self.left_out[name] = "it finds next to nothing on val"
            elif original := next((other for other in kept if self._copies(name, other)), None):
                self.left_out[name] = f"its boxes are those of {original}"
            else:
                kept.append(name)
        return kept

    def _copies(self, name: str, original: str) -> bool:
        """Even if rounded, rescored or cut at a threshold. Unlike views are never copies, however alike."""
        if split_key(name)[1] != split_key(original)[1]:
            return False
        overlaps = match_stacks(self.fitter.found[original], self.fitter.found[name]).overlaps
        return bool(np.count_nonzero(overlaps >= COPY_IOU) >= COPY_SHARE * len(overlaps))

    def _subsets(self, members: list[str]) -> list[tuple[str, ...]]:
        """Those that fit the budget and leave no room for another member, the most promising first."""
        if (budget := self.config.latency_ms) is None:
            return [tuple(members)]
        fitting: list[tuple[tuple[str, ...], float]] = [((), budget)]
        for name in members:
            cost = self.latency_ms[name]
            fitting += [((*subset, name), room - cost) for subset, room in fitting if cost <= room + 1e-9]
        full = [
            subset
            for subset, room in fitting
            if all(name in subset or self.latency_ms[name] > room + 1e-9 for name in members)
        ]
        full.sort(key=lambda subset: sorted((self.ap50[name].mean() for name in subset), reverse=True))
        return full[::-1][:MOST_SUBSETS]


def is_fixed(config: EnsembleConfig) -> bool:
    """Whether the settings name a whole recipe, which is then fitted as it stands."""
    return config.method == "paper" or "auto" not in (config.method, config.calibrator)
