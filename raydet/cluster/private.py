"""All that raydet takes from Ray's private names and habits, each with its reason.

tests/cluster/test_private.py and tests/training/test_workers.py tell whether a new Ray has changed any.
"""

import os
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import psutil
import ray
import yaml
from ray._private import ray_constants
from ray._private.runtime_env.constants import RAY_JOB_CONFIG_JSON_ENV_VAR
from ray._private.utils import get_num_cpus

HEAD = "node:__internal_head__"  # a resource of the head alone; no label tells it from the workers
POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


def in_ray_job() -> bool:
    """Whether `ray job submit` started this process. The runtime context cannot say before `ray.init`."""
    return RAY_JOB_CONFIG_JSON_ENV_VAR in os.environ


def local_cpus() -> int:
    """The CPUs that `ray.init` would count, within a container's limits, without starting Ray."""
    return max(get_num_cpus(override_docker_cpu_warning=True), 1)


def serve_host() -> str:
    """The address that Serve's proxies listen on. `serve.status()` leaves it out."""
    from ray.serve.context import _get_global_client

    return _get_global_client().http_config.host


def start_options(folder: str) -> dict[str, str]:
    """For `ray.init`, to keep its files in `folder`. RAY_TMPDIR would make its sockets' paths longer."""
    return {"_temp_dir": folder}


@contextmanager
def settings_read_again() -> Iterator[None]:
    """A block in which Ray obeys the environment's token and its limit to 127.0.0.1.

    Ray reads both once, when it is imported. raydet knows only later whether it starts Ray or joins one.
    """
    before = ray_constants.ENABLE_RAY_CLUSTER
    ray_constants.ENABLE_RAY_CLUSTER = ray_constants.env_bool("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", before)
    ray._raylet.AuthenticationTokenLoader.instance().reset_cache()
    ray._raylet.Config.initialize("")
    try:
        yield
    finally:
        ray_constants.ENABLE_RAY_CLUSTER = before


def autoscaler_config(session: str) -> dict[str, Any] | None:
    """What the autoscaler may launch, in the form of cluster.yaml, or None without one. Call it on the head.

    No autoscaler publishes its node types, so this reads them where the autoscaler does: in the file that
    `ray start --autoscaling-config` named, or in KubeRay's RayCluster.
    """
    for process in psutil.process_iter(["cmdline"]):
        options = dict(word.partition("=")[::2] for word in process.info["cmdline"] or ())
        if session in options.get("--logs-dir", "") and "--autoscaling-config" in options:
            file = Path(options["--autoscaling-config"]).expanduser()  # no shell expands a ~ after the =
            return yaml.safe_load(Path(process.cwd(), file).read_bytes())
    if name := os.environ.get("RAY_CLUSTER_NAME"):
        from ray.autoscaler._private.kuberay.node_provider import KubernetesHttpApiClient

        try:
            namespace = os.environ.get("RAY_CLUSTER_NAMESPACE") or POD_NAMESPACE.read_text()
            return kuberay_config(KubernetesHttpApiClient(namespace).get(f"rayclusters/{name}"))
        except OSError:  # KubeRay lets the head read this only if the cluster autoscales
            return None
    return None


def kuberay_config(cluster: dict[str, Any]) -> dict[str, Any] | None:
    """A RayCluster resource as its autoscaler sees it."""
    from ray.autoscaler._private.kuberay.autoscaling_config import _derive_autoscaling_config_from_ray_cr

    grows = cluster["spec"].get("enableInTreeAutoscaling")
    return _derive_autoscaling_config_from_ray_cr(cluster) if grows else None


def torch_config(device: Callable[[], Any]) -> Any:
    """A `TorchConfig` whose workers choose a backend by their `device`, and on one node meet in a file.

    Ray's own backend class has no option for either. A node may declare GPUs that PyTorch cannot use, where
    Ray would try NCCL for ever. PyTorch's port would have no password, and would ask DNS.
    """
    import torch
    from ray.train.torch import TorchConfig
    from ray.train.torch.config import _TorchBackend

    def look_around() -> tuple[str, str, str]:
        context = ray.get_runtime_context()
        return context.get_node_id(), context.get_temp_dir(), device().type

    class Backend(_TorchBackend):
        def on_start(self, worker_group: Any, config: TorchConfig) -> None:
            nodes, folders, devices = zip(*worker_group.execute(look_around), strict=True)
            backend = "gloo" if "cpu" in devices else "nccl"
            if len(set(nodes)) > 1:
                super().on_start(worker_group, replace(config, backend=backend))
                return
            file, size = f"file://{folders[0]}/meeting-{uuid.uuid4().hex}", len(worker_group)

            def join(rank: int) -> None:
                torch.distributed.init_process_group(backend, file, world_size=size, rank=rank)

            ray.get([worker_group.execute_single_async(rank, join, rank) for rank in range(size)])

    class Config(TorchConfig):
        backend_cls = Backend
        train_func_context = nullcontext  # Ray's would open a GPU for a worker that was given none

    return Config()
