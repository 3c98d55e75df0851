"""A sweep as MLflow is to have it: a run, with a child for each trial that has ended."""

from collections.abc import Sequence

from optuna.trial import FrozenTrial

from raydet.planning.inputs import digest
from raydet.tracking import Entry
from raydet.training.folder import History
from raydet.tuning.results import Outcome
from raydet.tuning.sweep import Sweep

STATUSES = {"complete": "FINISHED", "pruned": "KILLED", "failed": "FAILED"}


def sweep_entry(sweep: Sweep, trials: Sequence[FrozenTrial]) -> Entry:
    store, key = sweep.store, digest([str(sweep.store), sweep.fingerprint])

    def child(trial: FrozenTrial) -> Entry:
        outcome, curves = Outcome.of(trial, sweep.own), {"score": trial.intermediate_values}
        store.pull(file := store.path / outcome.folder / "history.json")
        if file.exists():
            history = History.model_validate_json(file.read_bytes())
            curves |= {"loss": dict(enumerate(history.loss, 1)), "val_map50": history.val_map50}
        name, status = f"trial {trial.number}", STATUSES[outcome.state]
        return Entry(name, digest([key, trial.number]), outcome.params, curves, status=status)

    return Entry(
        name=str(store).rpartition("/")[2],
        key=key,
        settings=sweep.config.model_dump(mode="json", exclude={"mlflow"}),
        curves={},
        files=[store.path / name for name in ("trials.csv", "best.yaml", "history.png", "importance.png")],
        children=list(map(child, trials)),
    )
