"""The stages of `raydet tune`."""

import logging
import uuid
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from optuna.trial import FrozenTrial
from sqlalchemy import URL

from raydet.cluster.resources import allocate, local_node
from raydet.cluster.start import connected, is_embedded
from raydet.cluster.tune import Common, Task, pauses, run_trials, trial_share
from raydet.cluster.visibility import check_lasting, check_visible
from raydet.config import Config, Settings, as_config
from raydet.errors import UserError
from raydet.files import write_text
from raydet.pipeline import folder
from raydet.pipeline.plan import REVISION
from raydet.pipeline.sweep import Sweep
from raydet.safe_yaml import as_yaml
from raydet.storage import Location, Store
from raydet.training.prepare import prepare
from raydet.tuning import results
from raydet.tuning.ledger import Ledger
from raydet.tuning.space import Grid

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Tuned:
    objective: str
    trials: list[results.Outcome]
    rows: list[results.Row]  # of an ablation
    best: Settings  # the changes to the recipe that best.yaml holds


def tune(config: Config | Location, data: Location, out: Location, address: str | None = None) -> Tuned:
    """Run the recipe's `tune` section. Called again it continues, also with more trials or seeds."""
    config = as_config(config)
    check_lasting(out)
    with Store.at(out) as store:
        sweep = Sweep(config, data, store)
        if is_embedded(address):
            allocate({sweep.member: sweep.job.resources}, [local_node()])
        with folder.held(store, "tune") as record:
            ledger = _open_ledger(sweep, record)
            if ledger.has_work():
                _run(sweep, ledger, address)
            return _conclude(sweep, ledger)


def _open_ledger(sweep: Sweep, record: dict[str, Any] | None) -> Ledger:
    store, own_file = sweep.store, sweep.tune.storage is None
    if not record or not record["fingerprint"]:
        # Until its weights are fetched and its database is open, the folder stays free for other settings.
        folder.write_record(store, "tune", "")
        prepare(sweep.job)
        name, revision = _new_name(sweep), REVISION
    elif (record["fingerprint"], record["own_file"]) == (sweep.fingerprint, own_file):
        name, revision = record["study"], record.get("revision", 1)
    else:
        raise UserError(
            f"{store}: holds a sweep with other settings or data. Only tune.trials, tune.seeds, "
            "tune.concurrent and the resources may change: choose a new folder for this one."
        )
    url = sweep.tune.storage or URL.create("sqlite", database=str(store.path / "study.db")).render_as_string()
    ledger = Ledger(url, name, sweep.space, partial(_record, sweep))
    if revision != REVISION and sweep.tune.partners:  # the score is the fusion's, so it has changed
        log.info("The earlier trials are scored again, as this raydet fuses differently.")
        ledger.rescore(name := _new_name(sweep), partial(_saved_score, sweep))
    folder.write_record(store, "tune", sweep.fingerprint, study=name, own_file=own_file, revision=REVISION)
    write_text(store.path / "config.yaml", as_yaml(sweep.config.model_dump(mode="json", exclude_unset=True)))
    return ledger


def _new_name(sweep: Sweep) -> str:
    return f"{sweep.member}-{uuid.uuid4().hex[:6]}"  # sweeps may share a database


def _saved_score(sweep: Sweep, trial: FrozenTrial, percent: int) -> float:
    """From the boxes that a trial saved at that share of its training."""
    plan = sweep.plan(trial.user_attrs["settings"])
    job = replace(sweep.job_of(plan), folder=sweep.store.path / trial.user_attrs["folder"])
    sweep.store.pull(job.folder)
    epoch = pauses(job.train, sweep.tune.grace_percent).get(percent)
    files = job.folder.glob(replace(job, pause=epoch).pause_file.name if epoch else f"val-{'?' * 12}.csv")
    if not (file := min(files, default=None)):
        raise UserError(
            f"{sweep.store.locate(job.folder)}: trial {trial.number}'s val predictions are gone, so it "
            "cannot be scored as new trials are. Put them back, or choose a new folder."
        )
    return sweep.objective(file, plan.config.ensemble)


def _run(sweep: Sweep, ledger: Ledger, address: str | None) -> None:
    def task_for(trial: FrozenTrial) -> Task:
        plan = sweep.plan(trial.user_attrs["settings"])
        job = sweep.job_of(plan)
        ledger.note(trial, "folder", job.folder.relative_to(sweep.store.path).as_posix())
        sweep.store.pull(job.folder)
        prepare(job)
        return Task(job, plan.config.ensemble)

    with connected(address):
        check_visible(sweep.job.shared_files())
        share, at_once = trial_share(sweep.member, sweep.job.resources, sweep.tune.concurrent)
        grace = 100 if isinstance(sweep.space, Grid) else sweep.tune.grace_percent
        run_trials(ledger, task_for, Common(sweep.job.dataset, sweep.objective, share, grace), at_once)


def _record(sweep: Sweep, ended: list[FrozenTrial]) -> list[results.Outcome]:
    trials = [results.Outcome.of(trial, sweep.own) for trial in ended]
    results.write_trials(sweep.store.path / "trials.csv", trials)
    sweep.store.push()
    return trials


def _conclude(sweep: Sweep, ledger: Ledger) -> Tuned:
    out, ended = sweep.store.path, ledger.ended()
    trials = _record(sweep, ended)
    if not (scores := results.completed(trials)):
        raise UserError(
            f"No trial completed; see {sweep.store.locate(out / 'trials.csv')}. {trials[0].cause}"
        )
    results.plot_history(out / "history.png", trials, str(sweep.objective))
    results.plot_importance(out / "importance.png", results.importances(ended))
    if isinstance(sweep.space, Grid):
        rows = results.ablation(sweep.space, trials)
        results.write_ablation(out / "ablation.csv", rows)
        best = max((row for row in rows if row.scores), key=lambda row: row.mean or 0).settings
    else:
        rows, best = (
            [],
            max((one for one in trials if one.number in scores), key=lambda one: scores[one.number]).settings,
        )
    write_text(out / "best.yaml", as_yaml(sweep.recipe(best)))
    return Tuned(str(sweep.objective), trials, rows, best)
