"""The Optuna study, which is a sweep's only record of its trials."""

import logging
from collections.abc import Callable

import optuna
from optuna.trial import FrozenTrial, TrialState
from sqlalchemy.exc import SQLAlchemyError

from raydet.errors import UserError
from raydet.tuning.space import Grid, Search, describe

log = logging.getLogger(__name__)


class OptunaStudy:
    """Each change is one transaction, so a kill leaves every trial either ended or ready to go on."""

    def __init__(
        self, url: str, name: str, space: Search | Grid, on_end: Callable[[list[FrozenTrial]], object]
    ) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        try:
            self.storage = optuna.storages.RDBStorage(url)
        except (ImportError, SQLAlchemyError, ValueError) as error:
            cause = str(error.__cause__ or error).splitlines()[0].replace(url, "the URL")
            raise UserError(
                f"tune.storage: cannot be opened ({cause}). Check the URL and its driver."
            ) from None
        self.optuna = optuna.create_study(
            storage=self.storage, study_name=name, direction="maximize", load_if_exists=True
        )
        self.space, self.on_end = space, on_end
        self.unfinished = self.running()

    def rescore(self, name: str, score: Callable[[FrozenTrial, int], float]) -> None:
        """Go on in a copy of the study, with `score` of each trial and percent: results cannot change."""
        trials = self.optuna.get_trials()
        for trial in trials:
            trial.intermediate_values = {step: score(trial, step) for step in trial.intermediate_values}
            if trial.value is not None and trial.last_step:
                trial.value = trial.intermediate_values[trial.last_step]
        self.optuna = optuna.create_study(storage=self.storage, study_name=name, direction="maximize")
        self.optuna.add_trials(trials)
        self.unfinished = self.running()

    def running(self) -> list[FrozenTrial]:
        return self.optuna.get_trials(states=[TrialState.RUNNING])

    def ended(self) -> list[FrozenTrial]:
        return [trial for trial in self.optuna.get_trials() if trial.state.is_finished()]

    def has_work(self) -> bool:
        return bool(self.unfinished or self.space.next(self.optuna))

    def begin(self) -> FrozenTrial | None:
        """A trial that an earlier start left unfinished, else a new one, else None."""
        if self.unfinished:
            trial, verb = self.unfinished.pop(0), "continuing"
        elif point := self.space.next(self.optuna):
            self.optuna.add_trial(
                optuna.create_trial(
                    state=TrialState.RUNNING,
                    params=point.params,
                    distributions={key: self.space.distributions[key] for key in point.params},
                    user_attrs={"settings": point.settings},
                )
            )
            trial, verb = self.optuna.get_trials()[-1], "starting"
        else:
            return None
        log.info("Trial %d: %s %s", trial.number, verb, describe(trial.user_attrs["settings"]))
        return trial

    def note(self, trial: FrozenTrial, key: str, value: str) -> None:
        self.storage.set_trial_user_attr(trial._trial_id, key, value)

    def passed(self, trial: FrozenTrial, percent: int, score: float) -> None:
        self.storage.set_trial_intermediate_value(trial._trial_id, percent, score)
        log.info("Trial %d: %.4f after %d%% of its training", trial.number, score, percent)

    def complete(self, trial: FrozenTrial, score: float) -> None:
        self.storage.set_trial_intermediate_value(trial._trial_id, 100, score)
        self._end(trial, TrialState.COMPLETE, f"done: {score:.4f}", score)

    def prune(self, trial: FrozenTrial) -> None:
        self._end(trial, TrialState.PRUNED, "stopped early")

    def fail(self, trial: FrozenTrial, cause: str) -> None:
        self.note(trial, "cause", cause)
        self._end(trial, TrialState.FAIL, f"failed: {cause}")

    def _end(self, trial: FrozenTrial, state: TrialState, words: str, score: float | None = None) -> None:
        self.optuna.tell(trial.number, score, state)
        log.info("Trial %d: %s", trial.number, words)
        self.on_end(self.ended())
