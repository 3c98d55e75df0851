"""One member on a Ray Train worker group."""

import json
import logging
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from types import ModuleType
from typing import Any

import ray.train
import torch
from ray.train import CheckpointConfig, FailureConfig, RunConfig, ScalingConfig
from ray.train.torch import TorchTrainer, get_device
from ray.util.queue import Queue

from raydet.cluster.messages import on_a_worker
from raydet.cluster.private import torch_config
from raydet.cluster.resources import Scaling, assigned_device
from raydet.errors import GpuFullError, MemberError, UserError, needing_space
from raydet.files import write_text
from raydet.training import group
from raydet.training.checkpoints import RaySession, new_name, storage_options
from raydet.training.job import Job, on_this_node
from raydet.training.memory import keep_freed_memory

log = logging.getLogger(__name__)

RESTARTS = 3
DEFAULTS = {
    "RAY_TRAIN_ENABLE_STATE_TRACKING": "1",  # the dashboard's Train page
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.25",  # `report` waits for it: 2 s would outlast a short epoch
}


def fit(job: Job, scaling: Scaling, queue: Queue) -> None:
    """Train and predict. Ray replaces workers that fail, and the new ones go on from the last checkpoint."""
    os.environ.update(DEFAULTS | os.environ)
    try:
        _fit(job, scaling, queue)
    except GpuFullError as error:
        if not error.micro_batch:
            raise
        with on_a_worker(queue):
            log.warning("%s Its workers start again from their last checkpoint.", error)
        train = job.train.model_copy(update={"micro_batch": error.micro_batch})
        fit(replace(job, train=train), scaling, queue)


def _fit(job: Job, scaling: Scaling, queue: Queue) -> None:
    with _blaming(job.name), needing_space(job.folder.store):
        trainer = TorchTrainer(
            lambda: _on_each_worker(job, scaling, queue),
            torch_config=torch_config(assigned_device),
            scaling_config=ScalingConfig(
                num_workers=scaling.workers,
                use_gpu=scaling.gpus > 0,
                resources_per_worker={"CPU": scaling.cpus, "GPU": scaling.gpus},
            ),
            run_config=RunConfig(
                name=new_name(job.folder),
                failure_config=FailureConfig(max_failures=RESTARTS),
                checkpoint_config=CheckpointConfig(num_to_keep=1),
                callbacks=[_StopOnMistake()],
                **storage_options(job.folder.store),
            ),
        )
        try:
            trainer.fit()
        except ray.train.ControllerError as error:
            raise error.controller_failure from None
        except ray.train.WorkerGroupError as error:
            raise _kept_failing(job.name, error) from None


@contextmanager
def _blaming(name: str) -> Iterator[None]:
    """A fault of this member's trainer need not stop the others."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        raise MemberError(f"{name}: its trainer failed ({_first_line(error)}). Run this again.") from error


def _first_line(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".splitlines()[0].rstrip(".")


def _kept_failing(name: str, error: ray.train.WorkerGroupError) -> MemberError:
    cause = _first_line(next(iter(error.worker_failures.values()), error))
    failure = MemberError(
        f"{name}: its workers failed {RESTARTS + 1} times ({cause}). If memory ran out, lower "
        f"members.{name}.train.batch_size. Otherwise run this again, and it continues."
    )
    failure.add_note(str(error))  # the workers' tracebacks
    return failure


class _StopOnMistake(ray.train.UserCallback):
    """New workers would only meet it again."""

    def after_exception(self, run_context: Any, worker_exceptions: dict[int, Exception]) -> None:
        for error in worker_exceptions.values():
            if isinstance(error, UserError):
                raise error


def _on_each_worker(job: Job, scaling: Scaling, queue: Queue) -> None:
    device = get_device() if torch.distributed.get_backend() == "nccl" else torch.device("cpu")
    work_here(job, scaling, device, ray.train, queue)


def work_here(job: Job, scaling: Scaling, device: torch.device, library: ModuleType, queue: Queue) -> None:
    """Run the loop in this worker of `library`, which is `ray.train` or `ray.tune`."""
    from raydet.training.loop import work

    torch.set_num_threads(scaling.cpus)
    keep_freed_memory()
    if device.index is not None:
        torch.cuda.set_device(device)
    with on_a_worker(queue), needing_space(job.folder.store), on_this_node(job) as here:
        _record_places(here, device)
        work(here, device, RaySession(here.folder, library, queue))
        here.folder.store.push()


def _record_places(job: Job, device: torch.device) -> None:
    node, gpus = ray.get_runtime_context().get_node_id(), [str(gpu) for gpu in ray.get_gpu_ids()]
    host, file = socket.gethostname(), job.folder.path / "workers.json"
    places = group.gather({"host": host, "node": node, "gpus": gpus, "device": str(device)})
    if group.rank() == 0:
        if gpus and device.type == "cpu" and not file.exists():
            log.warning("%s: PyTorch cannot use the GPU on %s, so it trains on CPUs.", job.name, host)
        write_text(file, json.dumps(places, indent=1))
        job.folder.store.push()
