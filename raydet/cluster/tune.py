"""A sweep's trials on Ray Tune, with ASHA to stop the poor ones."""

import logging
import math
import os
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

from optuna.trial import FrozenTrial
from ray import tune
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search import Searcher

from raydet.cluster.resources import Share, allocate, cluster_nodes, counted, possible_nodes
from raydet.cluster.workers import fit, work_here
from raydet.config import EnsembleConfig, Resources, TrainConfig
from raydet.data.dataset import Dataset
from raydet.errors import NoSpaceError, UserError
from raydet.inference.member import default_device
from raydet.storage import Store
from raydet.training.job import Job
from raydet.tuning.ledger import Ledger
from raydet.tuning.objective import Objective

log = logging.getLogger(__name__)

SIDE_BY_SIDE = 4  # trials, without GPUs: more would leave the search nothing to learn from
RESTARTS = 2  # of a trial whose process died
ENVIRONMENT = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",  # the loop writes its own
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "RAY_AIR_NEW_OUTPUT": "0",  # or it prints a banner even when told to be silent
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
}


@dataclass(frozen=True)
class Task:
    job: Job
    ensemble: EnsembleConfig


@dataclass(frozen=True)
class Common:
    """What all trials share. It travels once, through the object store."""

    dataset: Dataset
    objective: Objective
    share: Share
    grace_percent: int


def trial_share(member: str, resources: Resources, concurrent: int | None) -> tuple[Share, int]:
    """What each trial gets, and how many run at once."""
    nodes = possible_nodes()
    on_gpus = resources.gpus != 0 and any(node.gpus for node in nodes)
    wanted = concurrent or (sum(node.cpus for node in nodes) if on_gpus else SIDE_BY_SIDE)
    share = allocate({member: resources}, nodes, wanted)[member]
    at_once = min(wanted, share.copies(nodes))
    log.info("Up to %s at once, each on %s", counted(at_once, "trial"), share)
    if not share.copies(cluster_nodes()):
        log.info("Waiting for the cluster to offer %s", share)
    return share, at_once


def run_trials(ledger: Ledger, task_for: Callable[[FrozenTrial], Task], common: Common, at_once: int) -> None:
    """Until the ledger has no more to try. Ray must be connected."""
    share = common.share
    # Several workers are Ray Train's to reserve. If the trial held CPUs too, they could wait for each other.
    bundle = {"CPU": share.cpus, "GPU": share.gpus} if share.workers == 1 else {"memory": 1 << 20}
    trainable = tune.with_resources(
        tune.with_parameters(Trial, common=common), tune.PlacementGroupFactory([bundle])
    )
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)  # the ledger reports each failure
    searcher = FromLedger(ledger, task_for)
    # The ledger and the loop keep their own records, so Ray's are of no use afterwards.
    with (
        tempfile.TemporaryDirectory(prefix="raydet-", ignore_cleanup_errors=True) as records,
        patch.dict(os.environ, ENVIRONMENT),
    ):
        tune.Tuner(
            trainable,
            tune_config=tune.TuneConfig(
                search_alg=searcher,
                scheduler=Asha(common.grace_percent, ledger.ended()),
                num_samples=-1,
                max_concurrent_trials=at_once,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                storage_path=records,
                verbose=0,
                failure_config=tune.FailureConfig(max_failures=RESTARTS),
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        ).fit()
    if searcher.no_space:
        raise NoSpaceError(searcher.no_space)


def pauses(train: TrainConfig, grace_percent: int) -> dict[int, int]:
    """ASHA's rungs, in percent of the training, each with the first validated epoch at or after it."""
    rungs = (grace_percent << doubling for doubling in range(7))
    epochs = {
        rung: math.ceil(rung * train.epochs / 100 / train.val_every) * train.val_every for rung in rungs
    }
    return {rung: epoch for rung, epoch in epochs.items() if epoch < train.epochs}


class Trial(tune.Trainable):
    """Each step trains to the next rung and ends there, so a stopped trial leaves no worker behind."""

    def setup(self, config: dict[str, Any], common: Common) -> None:
        self.results = _results(config["task"], common)

    def step(self) -> dict[str, Any]:
        try:
            return next(self.results)
        except NoSpaceError as error:
            return {"done": True, "no_space": str(error)}
        except Exception as error:  # it would only come again, so Tune must not restart the trial
            cause = str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
            return {"done": True, "cause": cause}

    def save_checkpoint(self, _: str) -> None:
        """The loop has saved its own."""

    def load_checkpoint(self, _: object) -> None:
        """The loop finds its own."""


def _results(task: Task, common: Common) -> Iterator[dict[str, Any]]:
    whole, share = replace(task.job, dataset=common.dataset), common.share
    for percent, epoch in [*pauses(whole.train, common.grace_percent).items(), (100, None)]:
        job = replace(whole, pause=epoch)
        with Store.at(str(job.store)) as store:
            file = job.pause_file if epoch else job.predictions["val"]
            file = store.path / file.relative_to(job.store.path)
            store.pull(file)
            if not file.exists():
                work_here(job, share, default_device()) if share.workers == 1 else fit(job, share)
                store.pull(file)
            score = common.objective(file, task.ensemble)
        yield {"score": score, "percent": percent} if epoch else {"final": score, "done": True}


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


class FromLedger(Searcher):
    """Gives Tune the ledger's trials, and the ledger Tune's results."""

    def __init__(self, ledger: Ledger, task_for: Callable[[FrozenTrial], Task]) -> None:
        super().__init__("score", "max")
        self.ledger, self.task_for = ledger, task_for
        self.running: dict[str, tuple[FrozenTrial, Task]] = {}
        self.ready: tuple[FrozenTrial, Task] | None = None
        self.no_space = ""  # no trial is to blame for a full disk: the sweep stops, and can go on later

    def suggest(self, trial_id: str) -> dict[str, Any] | str | None:
        if self.no_space:
            return self.FINISHED
        while not self.ready:
            if not (trial := self.ledger.begin()):
                return self.FINISHED
            try:
                self.ready = trial, self.task_for(trial)
            except NoSpaceError as error:
                self.no_space = str(error)
                return self.FINISHED
            except UserError as error:
                self.ledger.fail(trial, str(error))
        trial, task = self.ready
        if any(other.job.folder == task.job.folder for _, other in self.running.values()):
            return None  # it differs from a running trial only in its fusion, and can use that one's training
        self.running[trial_id], self.ready = self.ready, None
        light = replace(task.job, dataset=replace(task.job.dataset, samples=()))
        return {"number": trial.number, "task": replace(task, job=light)}

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        if "percent" in result:
            self.ledger.passed(self.running[trial_id][0], result["percent"], result["score"])

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        if error or not result:
            result = {"cause": f"its process died {RESTARTS + 1} times; perhaps memory ran out."}
        self.on_trial_result(trial_id, result)
        trial, task = self.running.pop(trial_id)
        if "no_space" in result:
            self.no_space = result["no_space"]
            return
        if "final" in result:
            self.ledger.complete(trial, result["final"])
            return
        self.ledger.fail(trial, result["cause"]) if "cause" in result else self.ledger.prune(trial)
        if not (self.ready and self.ready[1].job.folder == task.job.folder):
            task.job.store.remove(task.job.checkpoint, task.job.initial)

    def save_to_dir(self, *_: object, **__: object) -> None:
        """The ledger is the record."""
