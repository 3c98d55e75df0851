"""A sweep's trials on Ray Tune, with ASHA to stop the poor ones."""

import logging
import math
import uuid
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import ray
from optuna.trial import FrozenTrial
from ray import tune
from ray.util.queue import Queue

from raydet import remote
from raydet.cluster.messages import receiving, result_of
from raydet.cluster.resources import Scaling, assigned_device
from raydet.cluster.start import environment
from raydet.config import EnsembleConfig, TrainConfig
from raydet.data.dataset import Dataset
from raydet.data.io.predictions import read_predictions
from raydet.errors import MemberError, UserError
from raydet.storage import Store
from raydet.training.checkpoints import new_name, storage_options
from raydet.training.job import Job
from raydet.training.workers import fit, work_here
from raydet.tuning.objective import Objective
from raydet.tuning.search import RESTARTS, Asha, StudySearcher, TrialSpec
from raydet.tuning.study import OptunaStudy

ENVIRONMENT = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",  # the loop writes its own
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",  # only a rung's report has a score
    "RAY_AIR_NEW_OUTPUT": "0",  # or it prints a banner even when told to be silent
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
}


@dataclass(frozen=True)
class Common:
    """What all trials share. It travels once, through the object store."""

    dataset: Dataset
    objective: Objective
    scaling: Scaling
    grace_percent: int


def run_trials(
    study: OptunaStudy,
    spec_for: Callable[[FrozenTrial], TrialSpec],
    common: Common,
    at_once: int,
    store: Store,
    seconds: float | None = None,
) -> None:
    """Run trials until the study has no more to try, or for `seconds`. Ray must be connected."""
    scaling, searcher = common.scaling, StudySearcher(study, spec_for)
    # Several workers are Ray Train's to reserve. If the trial held CPUs too, they could wait for each other.
    bundle = {"CPU": scaling.cpus, "GPU": scaling.gpus} if scaling.workers == 1 else {"memory": 1 << 20}
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)  # the study reports each failure
    with receiving() as queue, environment(ENVIRONMENT):
        trainable = tune.with_parameters(_trial, common=common, queue=queue)
        tune.Tuner(
            tune.with_resources(trainable, tune.PlacementGroupFactory([bundle])),
            tune_config=tune.TuneConfig(
                search_alg=searcher,
                scheduler=Asha(common.grace_percent, study.ended()),
                num_samples=-1,
                time_budget_s=seconds,
                max_concurrent_trials=at_once,
                trial_dirname_creator=lambda trial: new_name(trial.config["spec"].job.folder),
            ),
            run_config=tune.RunConfig(
                name=f"tune-{uuid.uuid4().hex[:6]}",
                verbose=0,
                failure_config=tune.FailureConfig(max_failures=RESTARTS),
                checkpoint_config=tune.CheckpointConfig(num_to_keep=1),
                **storage_options(store),
            ),
        ).fit()
    if searcher.stopped_by:
        raise UserError(searcher.stopped_by)


def pauses(train: TrainConfig, grace_percent: int) -> dict[int, int]:
    """ASHA's rungs, in percent of the training, each with the first validated epoch at or after it."""
    rungs = (grace_percent << doubling for doubling in range(7))
    epochs = {
        rung: math.ceil(rung * train.epochs / 100 / train.val_every) * train.val_every for rung in rungs
    }
    return {rung: epoch for rung, epoch in epochs.items() if epoch < train.epochs}


def _trial(config: dict[str, Any], common: Common, queue: Queue) -> None:
    """Train to each rung and end there, so that a trial that is stopped leaves no worker behind."""
    spec: TrialSpec = config["spec"]
    job = replace(spec.job, dataset=common.dataset)
    if url := job.folder.store.url:
        remote.trust(url)
    try:
        for percent, epoch in pauses(job.train, common.grace_percent).items():
            score = _score_after(replace(job, pause=epoch), spec.ensemble, common, queue)
            if score is not None:
                tune.report({"score": score, "percent": percent})
        outcome: dict[str, Any] = {"final": _score_after(job, spec.ensemble, common, queue)}
    except MemberError as error:  # these would only come again, so Tune must not restart the trial
        outcome = {"cause": str(error)}
    except UserError as error:
        outcome = {"stop": str(error)}
    except Exception as error:
        outcome = {"cause": f"{type(error).__name__}: {error}"}
    tune.report(outcome | {"done": True})


def _score_after(job: Job, ensemble: EnsembleConfig, common: Common, queue: Queue) -> float | None:
    """The score at the job's pause or end. None if a training that trials share is past the pause."""
    with Store.at(str(job.folder.store)) as store:
        folder = replace(job.folder, store=store)
        file = folder.val_after(job.pause) if job.pause else folder.predictions["val"]
        store.pull(file)
        if not file.exists():
            if common.scaling.workers == 1:
                work_here(job, common.scaling, assigned_device(), tune, queue)
            else:
                fit(job, common.scaling, queue)
            store.pull(file)
        if not file.exists():
            return None
        boxes = read_predictions(file, common.objective.val)
    try:
        if common.scaling.workers == 1:
            return common.objective.of_boxes(boxes, ensemble)
        # This process holds no CPU, so it may be on the head.
        score = ray.remote(scheduling_strategy="DEFAULT")(Objective.of_boxes)
        return result_of(score.remote(common.objective, boxes, ensemble))
    except UserError as error:  # the trial's own fusion cannot be fitted
        raise MemberError(str(error)) from None
