"""The stages of `raydet tune`."""

import logging
import time
import uuid
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import PurePosixPath
from typing import Any

from optuna.trial import FrozenTrial, TrialState
from sqlalchemy import URL

from raydet.cluster.resources import Node, Scaling, allocate, counted, offered_nodes, say_if_waiting
from raydet.cluster.start import check_lasting, connected, is_embedded
from raydet.config import Config, Settings, as_config
from raydet.durations import seconds_in
from raydet.errors import NoTrialError, UserError
from raydet.files import write_text
from raydet.planning.inputs import Inputs
from raydet.planning.plan import REVISION
from raydet.planning.record import locked, write_record
from raydet.safe_yaml import as_yaml
from raydet.storage import Location, Store
from raydet.tracking import Tracker
from raydet.training.checkpoints import remove_all_checkpoints
from raydet.training.prepare import prepare
from raydet.tuning import results
from raydet.tuning.search import TrialSpec
from raydet.tuning.space import Grid
from raydet.tuning.study import OptunaStudy
from raydet.tuning.sweep import Sweep
from raydet.tuning.track import sweep_entry
from raydet.tuning.trials import Common, pauses, run_trials

log = logging.getLogger(__name__)

CLOSING_SECONDS = 5  # to stop Ray, and to draw the plots
SIDE_BY_SIDE = 4  # trials, or a quarter of a search if that is more: the rest have results to learn from


@dataclass(frozen=True)
class Tuned:
    objective: str
    trials: list[results.Outcome]
    rows: list[results.Row]  # of an ablation
    best: Settings  # the changes to the recipe that best.yaml holds


def tune(
    config: Config | Location,
    data: Location | Inputs,
    out: Location,
    address: str | None = None,
    *,
    device: str = "auto",
) -> Tuned:
    """Run the recipe's `tune` section. Called again it continues, also with more trials or seeds."""
    config = as_config(config)
    end = time.time() + seconds_in(config.time) - CLOSING_SECONDS if config.time else None
    check_lasting(out)
    tracker = config.mlflow and Tracker(config.mlflow)
    with ExitStack() as stack:
        if on_cluster := not is_embedded(address):
            stack.enter_context(connected(address))
        nodes, store = offered_nodes(on_cluster, device), stack.enter_context(Store.at(out))
        sweep = Sweep(config, data, store, spread=on_cluster)
        scaling, at_once = trials_at_once(sweep, nodes)
        study = _open_study(sweep, stack.enter_context(locked(store, "tune")))
        if study.has_work():
            _run(sweep, study, scaling, at_once, end, device)
        tuned = _conclude(sweep, study)
        if tracker:
            tracker.send(sweep_entry(sweep, study.ended()))
        return tuned


def trials_at_once(sweep: Sweep, nodes: list[Node]) -> tuple[Scaling, int]:
    """What each trial gets, and how many run side by side."""
    resources, settings = sweep.job.resources, sweep.tune
    if settings.concurrent:
        wanted = settings.concurrent
    elif resources.gpus == 0 or not any(node.gpus for node in nodes):
        wanted = SIDE_BY_SIDE
    elif isinstance(sweep.space, Grid):
        wanted = sum(node.cpus for node in nodes)
    else:
        wanted = max(SIDE_BY_SIDE, settings.trials // 4)
    scaling = allocate({sweep.member: resources}, nodes, wanted)[sweep.member]
    at_once = min(wanted, scaling.copies(nodes))
    if (
        settings.concurrent
        and not isinstance(sweep.space, Grid)
        and at_once > max(SIDE_BY_SIDE, settings.trials / 2)
    ):
        log.warning(
            "Most of these trials are drawn before any has ended, so at random. Lower tune.concurrent."
        )
    return scaling, at_once


def _open_study(sweep: Sweep, record: dict[str, Any] | None) -> OptunaStudy:
    store, own_file = sweep.store, sweep.tune.storage is None
    record_as = partial(write_record, store, "tune", naming=sweep.naming, carves_as_read=sweep.carves_as_read)
    if not record or not record["fingerprint"]:
        # Until its weights are fetched and its database is open, the folder stays free for other settings.
        record_as("")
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
    study = OptunaStudy(url, name, sweep.space, partial(_record, sweep))
    if revision != REVISION and sweep.tune.partners:  # the score is the fusion's, so it has changed
        log.info("The earlier trials are scored again, as this raydet fuses differently.")
        study.rescore(name := _new_name(sweep), partial(_saved_score, sweep))
    record_as(sweep.fingerprint, study=name, own_file=own_file, revision=REVISION)
    sweep.inputs.save_survey(store)
    write_text(store.path / "config.yaml", as_yaml(sweep.config.model_dump(mode="json", exclude_unset=True)))
    return study


def _new_name(sweep: Sweep) -> str:
    return f"{sweep.member}-{uuid.uuid4().hex[:6]}"  # sweeps may share a database


def _spec(sweep: Sweep, trial: FrozenTrial) -> TrialSpec:
    plan = sweep.plan(trial.user_attrs["settings"])
    job = sweep.job_of(plan)
    begun = PurePosixPath(trial.user_attrs.get("folder", job.folder.fingerprint)).name
    if begun != job.folder.fingerprint:  # format 1 gave a trial with other prediction settings its own folder
        job = replace(job, folder=replace(job.folder, fingerprint=begun, suffix=""))
    job.folder.pull()
    return TrialSpec(job, plan.config.ensemble)


def _saved_score(sweep: Sweep, trial: FrozenTrial, percent: int) -> float:
    """From the boxes that a trial saved at that share of its training."""
    spec = _spec(sweep, trial)
    folder, epoch = spec.job.folder, pauses(spec.job.train, sweep.tune.grace_percent).get(percent)
    files = folder.path.glob(folder.val_after(epoch).name if epoch else f"val-{'?' * 12}{folder.suffix}.csv")
    if not (file := min(files, default=None)):
        raise UserError(
            f"{sweep.store.locate(folder.path)}: trial {trial.number}'s val predictions are gone, so it "
            "cannot be scored as new trials are. Put them back, or choose a new folder."
        )
    return sweep.objective(file, spec.ensemble)


def _run(
    sweep: Sweep, study: OptunaStudy, scaling: Scaling, at_once: int, end: float | None, device: str
) -> None:
    def prepared(trial: FrozenTrial) -> TrialSpec:
        spec = _spec(sweep, trial)
        study.note(trial, "folder", spec.job.folder.path.relative_to(sweep.store.path).as_posix())
        prepare(spec.job)
        sweep.store.push()
        return spec

    with connected(device=device):
        log.info("Up to %s at once, each on %s", counted(at_once, "trial"), scaling)
        say_if_waiting(scaling)
        grace = 100 if isinstance(sweep.space, Grid) else sweep.tune.grace_percent
        common = Common(sweep.job.dataset, sweep.objective, scaling, grace)
        run_trials(study, prepared, common, at_once, sweep.store, end and max(end - time.time(), 1))
    if not study.running():  # those that time stopped go on in a later start
        remove_all_checkpoints(sweep.store)


def _record(sweep: Sweep, ended: list[FrozenTrial]) -> list[results.Outcome]:
    trials = [results.Outcome.of(trial, sweep.own) for trial in ended]
    results.write_trials(sweep.store.path / "trials.csv", trials)
    sweep.store.push()
    return trials


def _conclude(sweep: Sweep, study: OptunaStudy) -> Tuned:
    out, ended = sweep.store.path, study.ended()
    if study.running() and not any(trial.state == TrialState.COMPLETE for trial in ended):
        raise NoTrialError(f"No trial of {sweep.store} completed in {sweep.config.time}.")
    trials = _record(sweep, ended)
    if not (scores := results.completed(trials)):
        raise NoTrialError(
            f"No trial completed; see {sweep.store.locate(out / 'trials.csv')}. {trials[0].cause}"
        )
    results.plot_history(out / "history.png", trials, str(sweep.objective))
    results.plot_importance(out / "importance.png", results.importances(ended))
    if isinstance(sweep.space, Grid):
        rows = results.ablation(sweep.space, trials)
        results.write_ablation(out / "ablation.csv", rows)
        best = max((row for row in rows if row.scores), key=lambda row: row.mean or 0).settings
    else:
        winner = max((one for one in trials if one.number in scores), key=lambda one: scores[one.number])
        rows, best = [], winner.settings
    write_text(out / "best.yaml", as_yaml(sweep.recipe(best)))
    return Tuned(str(sweep.objective), trials, rows, best)
