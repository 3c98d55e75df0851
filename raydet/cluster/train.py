"""Each member on its own Ray Train worker group, side by side as far as resources allow."""

import threading
import uuid
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait

import ray.train
import ray.train.torch
import torch
from ray.train.v2._internal.exceptions import WorkerHealthCheckFailedError

from raydet.cluster.board import Board
from raydet.cluster.resources import Share, allocate, cluster_nodes, fit_together
from raydet.errors import UserError
from raydet.training.job import Job
from raydet.training.loop import work

ATTEMPTS = 4


def train_members(jobs: Sequence[Job]) -> None:
    """Run prepared jobs to their end, starting them in order. Ray must be connected."""
    nodes = cluster_nodes()
    shares = allocate({job.name: job.resources for job in jobs}, nodes)
    waiting, running = list(jobs), dict[Future[None], Job]()
    with Board(jobs) as board:
        while waiting or running:
            # Ray would queue them too, but every queued trainer holds two processes.
            for job in list(waiting):
                if fit_together([shares[other.name] for other in [*running.values(), job]], nodes):
                    waiting.remove(job)
                    board.start(job, shares[job.name])
                    running[_in_background(job, shares[job.name])] = job
            ended, _ = wait(running, timeout=1, return_when=FIRST_COMPLETED)
            for future in ended:
                future.result()
                board.finish(running.pop(future))
            for job in running.values():
                board.refresh(job)


def _in_background(job: Job, share: Share) -> Future[None]:
    """A daemon thread, because an executor's would hold up the exit after Ctrl-C."""
    future = Future[None]()

    def run() -> None:
        try:
            _fit(job, share)
            future.set_result(None)
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def _fit(job: Job, share: Share) -> None:
    """Workers that die are replaced, and go on from the checkpoint. An exception would only come again."""
    for attempt in range(1, ATTEMPTS + 1):
        try:
            _trainer(job, share).fit()
            return
        except ray.train.WorkerGroupError as error:
            failures = list(error.worker_failures.values())
            for failure in failures:
                if isinstance(failure, UserError):
                    raise failure from None
            if attempt == ATTEMPTS or not any(
                isinstance(failure, WorkerHealthCheckFailedError) for failure in failures
            ):
                raise


def _trainer(job: Job, share: Share) -> ray.train.torch.TorchTrainer:
    def on_each_worker() -> None:
        torch.set_num_threads(share.cpus)
        work(job, ray.train.torch.get_device())

    return ray.train.torch.TorchTrainer(
        on_each_worker,
        scaling_config=ray.train.ScalingConfig(
            num_workers=share.workers,
            use_gpu=share.gpus > 0,
            resources_per_worker={"CPU": share.cpus, "GPU": share.gpus},
        ),
        # The loop keeps its own checkpoint; under a reused name Ray would resume from its records instead.
        run_config=ray.train.RunConfig(
            name=f"{job.name}-{uuid.uuid4().hex[:8]}", storage_path=str(job.folder / "ray")
        ),
    )
