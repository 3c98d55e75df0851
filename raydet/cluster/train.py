"""Each member on its own Ray Train worker group, side by side as far as resources allow."""

import tempfile
from collections.abc import Sequence

import ray
import torch

from raydet.cluster.board import Board
from raydet.cluster.resources import Share, allocate, cluster_nodes, fit_together
from raydet.errors import UserError
from raydet.training.job import Job

ATTEMPTS = 4


def train_members(jobs: Sequence[Job]) -> None:
    """Run prepared jobs to their end, starting them in order. Ray must be connected."""
    nodes = cluster_nodes()
    shares = allocate({job.name: job.resources for job in jobs}, nodes)
    here = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
    launcher = ray.remote(num_cpus=0, max_concurrency=len(jobs), label_selector=here)(Launcher).remote()
    waiting, running = list(jobs), dict[ray.ObjectRef, Job]()
    try:
        with Board(jobs) as board:
            while waiting or running:
                # Ray would queue them too, but every queued trainer holds several processes.
                for job in list(waiting):
                    if fit_together([shares[other.name] for other in [*running.values(), job]], nodes):
                        waiting.remove(job)
                        board.start(job, shares[job.name])
                        running[launcher.fit.remote(job, shares[job.name])] = job
                for ended in ray.wait(list(running), timeout=1)[0]:
                    if mistake := ray.get(ended):
                        raise mistake
                    board.finish(running.pop(ended))
                for job in running.values():
                    board.refresh(job)
    finally:
        ray.kill(launcher)


class Launcher:
    """`fit` blocks and cannot be cancelled. In an actor of its own, killing that stops every member."""

    def fit(self, job: Job, share: Share) -> UserError | None:
        """Dead workers are replaced, and go on from the checkpoint. An exception would only come again."""
        from ray.train import RunConfig, ScalingConfig, WorkerGroupError
        from ray.train.torch import TorchTrainer
        from ray.train.v2._internal.exceptions import WorkerHealthCheckFailedError

        resources = {"CPU": share.cpus, "GPU": share.gpus}
        scaling = ScalingConfig(
            num_workers=share.workers, use_gpu=share.gpus > 0, resources_per_worker=resources
        )
        for attempt in range(1, ATTEMPTS + 1):
            # The loop keeps its own checkpoint, so Ray's records are of no use afterwards.
            with tempfile.TemporaryDirectory(
                dir=job.folder, prefix=".ray-", ignore_cleanup_errors=True
            ) as records:
                run = RunConfig(name=job.name, storage_path=records)
                try:
                    TorchTrainer(
                        lambda: _on_each_worker(job, share), scaling_config=scaling, run_config=run
                    ).fit()
                    break
                except WorkerGroupError as error:
                    failures = error.worker_failures.values()
                    if mistakes := [failure for failure in failures if isinstance(failure, UserError)]:
                        return mistakes[0]
                    died = any(isinstance(failure, WorkerHealthCheckFailedError) for failure in failures)
                    if not died:
                        raise
                    if attempt == ATTEMPTS:
                        return UserError(
                            f"{job.name}: its workers died {ATTEMPTS} times; perhaps memory ran out. "
                            f"Lower members.{job.name}.train.batch_size, or run again to continue."
                        )
        return None


def _on_each_worker(job: Job, share: Share) -> None:
    from ray.train.torch import get_device

    from raydet.training.loop import work

    torch.set_num_threads(share.cpus)
    work(job, get_device())
