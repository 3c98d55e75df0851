"""One member on one Ray Train worker group."""

import socket
import tempfile
import uuid
from dataclasses import replace
from typing import Any

import ray
import torch
from ray.train import RunConfig, ScalingConfig, WorkerGroupError
from ray.train.torch import TorchConfig, TorchTrainer, get_device
from ray.train.torch.config import _setup_torch_process_group, _TorchBackend
from ray.train.v2._internal.exceptions import WorkerHealthCheckFailedError

from raydet.cluster.resources import Share
from raydet.cluster.visibility import unseen
from raydet.errors import UserError, needing_space
from raydet.training import group
from raydet.training.job import Job, Place

ATTEMPTS = 4


def fit(job: Job, share: Share) -> None:
    """Dead workers are replaced, and go on from the checkpoint."""
    resources = {"CPU": share.cpus, "GPU": share.gpus}
    scaling = ScalingConfig(num_workers=share.workers, use_gpu=share.gpus > 0, resources_per_worker=resources)
    for attempt in range(1, ATTEMPTS + 1):
        # The loop keeps its own checkpoint, so Ray's records are of no use afterwards.
        with tempfile.TemporaryDirectory(prefix="raydet-", ignore_cleanup_errors=True) as records:
            run = RunConfig(name=job.name, storage_path=records)
            try:
                TorchTrainer(
                    lambda: _on_each_worker(job, share),
                    torch_config=_Config(),
                    scaling_config=scaling,
                    run_config=run,
                ).fit()
                return
            except WorkerGroupError as error:
                failures = error.worker_failures.values()
                if mistakes := [failure for failure in failures if isinstance(failure, UserError)]:
                    raise mistakes[0] from None
                died = any(isinstance(failure, WorkerHealthCheckFailedError) for failure in failures)
                # An exception would only come again, unless it is a survivor's, cut off from a dead worker.
                if not died and (share.workers == 1 or attempt == ATTEMPTS):
                    raise
    raise UserError(
        f"{job.name}: its workers died {ATTEMPTS} times; perhaps memory ran out. "
        f"Lower members.{job.name}.train.batch_size, or run again to continue."
    )


class _Config(TorchConfig):
    @property
    def backend_cls(self) -> type:
        return _Backend


class _Backend(_TorchBackend):
    def on_start(self, worker_group: Any, config: TorchConfig) -> None:
        nodes, folders, usable = zip(*worker_group.execute(_look_around), strict=True)
        # A node may declare GPUs that PyTorch cannot use. Ray would try NCCL there for ever.
        backend = "nccl" if all(usable) else "gloo"
        if len(set(nodes)) > 1:
            super().on_start(worker_group, replace(config, backend=backend))
            return
        # On one node the workers meet in a file. PyTorch's port would have no password, and would ask DNS.
        file, size = f"file://{folders[0]}/meeting-{uuid.uuid4().hex}", len(worker_group)
        joining = [
            worker_group.execute_single_async(rank, _setup_torch_process_group, backend, rank, size, file)
            for rank in range(size)
        ]
        ray.get(joining)


def _look_around() -> tuple[str, str, bool]:
    context = ray.get_runtime_context()
    return (
        context.get_node_id(),
        context.get_temp_dir(),
        bool(ray.get_gpu_ids()) and torch.cuda.is_available(),
    )


def _on_each_worker(job: Job, share: Share) -> None:
    work_here(job, share, get_device() if torch.distributed.get_backend() == "nccl" else torch.device("cpu"))


def work_here(job: Job, share: Share, device: torch.device) -> None:
    from raydet.training.loop import work

    if mistake := unseen(job.shared_files()):
        raise mistake
    torch.set_num_threads(share.cpus)
    node, gpus = ray.get_runtime_context().get_node_id(), [str(gpu) for gpu in ray.get_gpu_ids()]
    places = group.gather(Place(host=socket.gethostname(), node=node, gpus=gpus, device=str(device)))
    with needing_space(job.store), job.on_this_node() as here:
        if group.rank() == 0:
            here.record_places(places)
        work(here, device)
