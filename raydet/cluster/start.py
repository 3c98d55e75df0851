"""Starting a private Ray on this machine, or joining a cluster."""

import logging
import os
import secrets
import signal
import socket
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil
import ray

from raydet.cluster.private import in_ray_job, local_cpus, settings_read_again, start_options
from raydet.devices import pick_gpus
from raydet.errors import UserError
from raydet.storage import Location, is_remote

OBJECT_STORE_BYTES = 1 << 30  # it carries only label lists and the images in flight


def is_embedded(address: str | None) -> bool:
    return not (address or ray.is_initialized() or in_ray_job())


def check_lasting(out: Location) -> None:
    """Refuse an output that would not outlast the Ray job that writes it."""
    if in_ray_job() and not is_remote(out) and "working_dir_files" in Path(out).resolve().parts:
        raise UserError(
            f"{out}: lies in the job's working directory, which Ray deletes. "
            "Give an absolute path on shared storage, or a URL such as s3://."
        )


@contextmanager
def connected(address: str | None = None, device: str = "auto") -> Iterator[None]:
    """Ray for the length of the block: the caller's, the one at `address`, the job's, or an embedded one.

    An embedded one has the GPUs that `device` allows and PyTorch can use.
    """
    if ray.is_initialized():
        yield
    elif is_embedded(address):
        with _embedded(pick_gpus(device)):
            yield
    else:
        _join(address or "auto")
        try:
            yield
        finally:
            ray.shutdown()


def _join(address: str) -> None:
    advice = "Run this on a node of the cluster with --address auto, or through jobs/submit.sh."
    if "://" in address:
        raise UserError(f"{address}: not the HOST:PORT of a cluster's head. {advice}")
    try:
        if address != "auto":  # Ray itself would keep trying for many minutes
            host, _, port = address.rpartition(":")
            socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
        _init(address)
    except (OSError, OverflowError, ValueError, ray.exceptions.AuthenticationError) as error:
        raise UserError(f"cannot join Ray at {address}: {error}. {advice}") from error


@contextmanager
def _embedded(gpus: Sequence[int]) -> Iterator[None]:
    with isolated() as private:
        home = str(Path.home())
        with environment({"HOME": private, **only_visible(gpus)}):
            _init(
                "local",
                num_cpus=local_cpus(),
                num_gpus=len(gpus),
                object_store_memory=OBJECT_STORE_BYTES,
                include_dashboard=False,
                runtime_env={"env_vars": {"HOME": home}},
                **start_options(private),
            )
        yield


def only_visible(gpus: Sequence[int]) -> dict[str, str]:
    """The environment in which Ray hands out these GPUs, of those that this process sees."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    names = [visible.split(",")[number] if visible else str(number) for number in gpus]
    return {"CUDA_VISIBLE_DEVICES": ",".join(names)} if gpus else {}


@contextmanager
def isolated() -> Iterator[str]:
    """A Ray started in the block talks to no other machine, asks for a fresh token, and leaves no trace.

    Yields the folder to give it as its home and its temporary folder.
    """
    settings = {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on Linux too, this makes 127.0.0.1 the node's address
        "RAY_AUTH_MODE": "token",  # some of its ports open on every interface even so
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
        "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",  # a process for each member, of use only in a cloud
        "RAY_TRAIN_ENABLE_STATE_TRACKING": "0",  # another, for a dashboard that is not started
        "RAY_worker_niceness": "0",  # at Ray's own 15, any other work takes 95% of a worker's core
        "GLOO_SOCKET_IFNAME": _loopback_interface(),  # or torch looks up this machine's name
        "NCCL_SOCKET_IFNAME": _loopback_interface(),
    }
    with ExitStack() as stack:
        # Ray's socket paths must be short, which macOS's own temporary folder is not.
        private = stack.enter_context(
            tempfile.TemporaryDirectory(prefix="raydet-", dir="/tmp", ignore_cleanup_errors=True)
        )
        stack.enter_context(environment(settings))
        stack.enter_context(settings_read_again())
        stack.callback(_shut_down, private)
        # Ray asks cloud metadata addresses where it runs, unless it finds this file in the home folder.
        Path(private, "ray_bootstrap_config.yaml").write_text("{}")
        yield private


@contextmanager
def environment(settings: dict[str, str]) -> Iterator[None]:
    """Set these variables for the length of the block. What the block does to any others stays."""
    before = {name: os.environ[name] for name in settings if name in os.environ}
    os.environ.update(settings)
    try:
        yield
    finally:
        for name in settings:
            os.environ.pop(name, None)
        os.environ.update(before)


def _init(address: str, **options: Any) -> None:
    """Quietly, and leaving SIGTERM to the caller: Ray's handler prints a stack dump."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR, **options)
    finally:
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)


def _loopback_interface() -> str:
    return next(
        name for name, found in psutil.net_if_addrs().items() if any(a.address == "127.0.0.1" for a in found)
    )


def _shut_down(private: str) -> None:
    """`ray.shutdown` returns while workers are still exiting, and misses any that hang."""
    family = []
    for child in psutil.Process().children():
        with suppress(psutil.Error):
            if any(private in argument for argument in child.cmdline()):  # the caller's own are left alone
                family += [child, *child.children(recursive=True)]
    ray.shutdown()
    for process in family:
        with suppress(psutil.Error):
            process.kill()
    psutil.wait_procs(family, timeout=3)
