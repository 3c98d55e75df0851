"""The study as Ray Tune's searcher and scheduler see it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any

from optuna.trial import FrozenTrial
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search import Searcher

from raydet.config import EnsembleConfig
from raydet.errors import StorageError, UserError
from raydet.training.checkpoints import remove_checkpoints
from raydet.training.job import Job
from raydet.tuning.study import OptunaStudy

RESTARTS = 2  # of a trial whose process died


@dataclass(frozen=True)
class TrialSpec:
    job: Job
    ensemble: EnsembleConfig

    def shares_training(self, other: "TrialSpec") -> bool:
        """Whether they differ only in how they predict or fuse."""
        return self.job.folder.path == other.job.folder.path


class Asha(ASHAScheduler):
    """It remembers the trials of earlier starts, and lets the first finish, as the mark for the others."""

    def __init__(self, grace_percent: int, earlier: list[FrozenTrial]) -> None:
        super().__init__("percent", "score", "max", max_t=100, grace_period=grace_percent, reduction_factor=2)
        for trial in earlier:
            stand_in = SimpleNamespace(trial_id=trial.number)
            self.on_trial_add(None, stand_in)
            for percent, score in sorted(trial.intermediate_values.items()):
                super().on_trial_result(None, stand_in, {"percent": percent, "score": score})

    def on_trial_result(self, controller: Any, trial: Any, result: dict[str, Any]) -> str:
        decision = super().on_trial_result(controller, trial, result)
        return decision if trial.config["number"] else self.CONTINUE


class StudySearcher(Searcher):
    """Gives Tune the study's trials, and the study Tune's results."""

    def __init__(self, study: OptunaStudy, spec_for: Callable[[FrozenTrial], TrialSpec]) -> None:
        super().__init__("score", "max")
        self.study, self.spec_for = study, spec_for
        self.running: dict[str, tuple[FrozenTrial, TrialSpec]] = {}
        self.ready: tuple[FrozenTrial, TrialSpec] | None = None
        self.stopped_by = ""  # a fault that is no trial's, such as a full disk: the sweep can go on later

    def suggest(self, trial_id: str) -> dict[str, Any] | str | None:
        while not (self.ready or self.stopped_by) and (trial := self.study.begin()):
            try:
                self.ready = trial, self.spec_for(trial)
            except StorageError as error:
                self.stopped_by = str(error)
            except UserError as error:
                self.study.fail(trial, str(error))
        if self.stopped_by or not self.ready:
            return self.FINISHED
        trial, spec = self.ready
        if any(spec.shares_training(other) for _, other in self.running.values()):
            return None  # it waits, and then has little to do
        self.running[trial_id], self.ready = self.ready, None
        light = replace(spec.job, dataset=replace(spec.job.dataset, samples=()))
        return {"number": trial.number, "spec": replace(spec, job=light)}

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        if "percent" in result:
            self.study.passed(self.running[trial_id][0], result["percent"], result["score"])

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        if error or not result:
            result = {"cause": f"its process died {RESTARTS + 1} times; perhaps memory ran out."}
        self.on_trial_result(trial_id, result)
        trial, spec = self.running.pop(trial_id)
        if "stop" in result:
            self.stopped_by = result["stop"]
            return
        if "final" in result:
            self.study.complete(trial, result["final"])
        elif "cause" in result:
            self.study.fail(trial, result["cause"])
        else:
            self.study.prune(trial)
        if "final" in result or not (self.ready and spec.shares_training(self.ready[1])):
            folder = spec.job.folder
            remove_checkpoints(folder)
            folder.store.remove(folder.checkpoint, folder.initial)

    def __getstate__(self) -> dict[str, Any]:
        """Tune pickles its searcher into the sweep folder, where the database's password must not go."""
        return {}

    def save_to_dir(self, *_: object, **__: object) -> None:
        """The study is the record."""
