"""A sweep's tables and plots."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import optuna
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from optuna.trial import FrozenTrial, TrialState

from raydet.config import Settings
from raydet.data.io.table import as_text, write_table
from raydet.files import atomic
from raydet.report.plots import BLUE, GREY, INK, style
from raydet.tuning.space import Grid, short

STATES = {TrialState.COMPLETE: "complete", TrialState.PRUNED: "pruned", TrialState.FAIL: "failed"}


@dataclass(frozen=True)
class Outcome:
    number: int
    state: str
    score: float | None  # a pruned trial's is its last
    percent: int  # of its training that it got through
    params: dict[str, Any]
    settings: Settings
    folder: str
    cause: str  # of a failure

    @classmethod
    def of(cls, trial: FrozenTrial, own: Settings) -> "Outcome":
        notes = trial.user_attrs
        return cls(
            trial.number,
            STATES[trial.state],
            trial.value,
            trial.last_step or 0,
            own | trial.params,
            notes["settings"],
            notes.get("folder", ""),
            notes.get("cause", ""),
        )


@dataclass(frozen=True)
class Row:
    """One line of an ablation table, over the seeds that completed."""

    name: str
    settings: Settings
    scores: list[float]

    @property
    def mean(self) -> float | None:
        return statistics.mean(self.scores) if self.scores else None

    @property
    def spread(self) -> float | None:
        return statistics.stdev(self.scores) if len(self.scores) > 1 else None


def completed(trials: Sequence[Outcome]) -> dict[int, float]:
    return {one.number: one.score for one in trials if one.state == "complete" and one.score is not None}


def ablation(grid: Grid, trials: Sequence[Outcome]) -> list[Row]:
    return [
        Row(name, settings, list(completed([one for one in trials if one.params["row"] == name]).values()))
        for name, settings in grid.rows.items()
    ]


def write_trials(path: Path, trials: Sequence[Outcome]) -> None:
    keys = list(trials[0].params)
    rows = (
        [one.number, one.state, one.score, one.percent, *map(one.params.get, keys), one.folder, one.cause]
        for one in trials
    )
    cells = ([as_text(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
    write_table(path, ["trial", "state", "score", "percent_trained", *keys, "folder", "cause"], cells)


def write_ablation(path: Path, rows: Sequence[Row]) -> None:
    cells = ([as_text(row.name), len(row.scores), row.mean, row.spread] for row in rows)
    write_table(path, ["row", "seeds", "mean", "standard_deviation"], cells)


def importances(trials: Sequence[FrozenTrial]) -> dict[str, float]:
    """By PED-ANOVA, which uses only ranks. Pruned trials count, below those that trained for longer."""
    searched = max(len(trial.params) for trial in trials)  # the recipe's own values may lie outside the space
    ranked = optuna.create_study(direction="maximize")
    for trial in trials:
        if trial.value is not None and len(trial.params) == searched:
            value = (trial.last_step or 0) + trial.value
            ranked.add_trial(
                optuna.create_trial(params=trial.params, distributions=trial.distributions, value=value)
            )
    values = sorted((trial.value or 0 for trial in ranked.trials), reverse=True)
    # Its default is the best tenth of the trials, which in a small sweep is too few to tell anything from.
    best = max(3, math.ceil(len(values) / 10))
    if len(values) <= best or values[best - 1] == values[-1]:  # no trial is worse than the best ones
        return {}
    evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=(best - 0.5) / len(values))
    return optuna.importance.get_param_importances(ranked, evaluator=evaluator)


def plot_history(path: Path, trials: Sequence[Outcome], objective: str) -> None:
    with style():
        figure = Figure(figsize=(6, 3.4), layout="constrained")
        axes = figure.add_subplot(xlabel="Trial", ylabel=objective)
        for state, marker, colour in (("complete", "o", BLUE), ("pruned", "o", GREY), ("failed", "x", INK)):
            if points := [(one.number, one.score or 0) for one in trials if one.state == state]:
                axes.plot(*np.transpose(points), marker, color=colour, label=state)
        if scores := completed(trials):
            best = np.maximum.accumulate(list(scores.values()))
            axes.step(
                [*scores, trials[-1].number],
                [*best, best[-1]],
                where="post",
                color=BLUE,
                linewidth=1,
                label="best so far",
            )
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        figure.legend(loc="outside upper center", ncols=4)
        _save(figure, path)


def plot_importance(path: Path, shares: dict[str, float]) -> None:
    with style():
        figure = Figure(figsize=(6, 1.2 + 0.35 * len(shares)), layout="constrained")
        axes = figure.add_subplot(
            xlim=(0, 1), xlabel="Importance" if shares else "Too few different scores to tell"
        )
        axes.barh([short(key) for key in reversed(shares)], list(reversed(shares.values())), color=BLUE)
        _save(figure, path)


def _save(figure: Figure, path: Path) -> None:
    with atomic(path) as scratch:
        figure.savefig(scratch, dpi=150)
