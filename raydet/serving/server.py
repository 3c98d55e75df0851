"""The endpoint of `raydet serve`: starting it, offering it a new bundle, and stopping it."""

import io
import logging
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from dataclasses import dataclass
from pathlib import Path

import ray.serve
from ray.serve.handle import DeploymentHandle

from raydet.api_token import api_token
from raydet.bundle.manifest import read_manifest
from raydet.cluster.private import in_ray_job
from raydet.cluster.start import connected, is_embedded
from raydet.errors import UserError
from raydet.serving import ingress
from raydet.serving.access import check_exposure
from raydet.serving.application import DECODING_SECONDS, QUIET, refusal
from raydet.serving.placement import place, settings_for
from raydet.storage import Location, fetch, is_remote, list_remote

log = logging.getLogger(__name__)

APP = "raydet"


@dataclass(frozen=True)
class Server:
    url: str
    bundle: Location
    handle: DeploymentHandle
    started_with: object

    def reload(self) -> None:
        """Change to the bundle that is now at the same path, without failing a request.

        If it is unfit, raise `UserError` and go on serving the old one.
        """
        try:
            cause = self.handle.reload.remote().result()
        except ray.exceptions.RayActorError:
            cause = "The ingress died while it loaded the bundle. Serve is starting it again."
        if cause:
            raise UserError(cause)

    def watch(self, interval: float = 2) -> None:
        """For ever, reload when the bundle's files have changed and then stayed the same for `interval`."""
        offered = before = self.started_with
        while True:
            time.sleep(interval)
            now = _signature(self.bundle)
            if now and now == before != offered:
                offered = now
                log.info("%s has changed: loading it", self.bundle)
                try:
                    self.reload()
                    log.info("Serving the new bundle")
                except UserError as error:
                    log.error("Still serving the old bundle. %s", error)
            before = now


def _signature(bundle: Location) -> object:
    try:
        if is_remote(bundle):
            return list_remote(str(bundle))
        return {
            file.resolve(): (file.stat().st_size, file.stat().st_mtime_ns) for file in Path(bundle).iterdir()
        }
    except (OSError, UserError):  # it is being replaced
        return None


@contextmanager
def serve(
    bundle: Location,
    host: str = "127.0.0.1",
    port: int = 8000,
    overrides: Sequence[str] = (),
    address: str | None = None,
    device: str = "auto",
) -> Iterator[Server]:
    """Serve a bundle for the length of the block. Port 0 takes any free port.

    Leaving the block, also by Ctrl-C or SIGTERM, waits for the answers to the requests in progress.

    `overrides` change the recipe's `serve` section, as in `serve.members.yolo.replicas=2`.
    `address` names a Ray cluster to serve on, from its head. It is given time to add the nodes.
    `device` is "auto", "cpu", "cuda" or "cuda:N", for this machine alone.
    """
    if device != "auto" and not is_embedded(address):
        raise UserError("--device is for one machine. On a cluster, set serve.members.NAME.gpus.")
    bundle = bundle if is_remote(bundle) else Path(bundle).absolute()
    signature, manifest = _signature(bundle), read_manifest(fetch(bundle))
    settings = settings_for(manifest, overrides)
    check_exposure(host)
    try:
        reserved = socket.create_server((host, port))
    except OSError as error:
        raise UserError(
            f"cannot listen on {host}:{port}: {error.strerror}. Choose another --host or --port."
        ) from None

    port = reserved.getsockname()[1]
    log.info("Loading %s", ", ".join(manifest.members))
    can_grow = bool(address) or in_ray_job()
    source = {"bundle": str(bundle), "overrides": list(overrides), "can_grow": can_grow}
    with ExitStack() as stack:
        stack.enter_context(_exiting_on_sigterm())
        with reserved, _children_deaf_to_sigterm():  # or one of Ray's processes might take the port
            stack.enter_context(connected(address, device))
        if ray.serve.status().proxies:  # its address would silently win over ours
            raise UserError(
                "Ray Serve is running here already. Stop it, or use `serve deploy` (`raydet docs serving`)."
            )
        place(settings, can_grow)  # as the ingress will, but here the user sees what it waits for
        stack.callback(_stop_serve)
        logging.getLogger("ray.serve").addFilter(_is_error)  # Serve would reset a level
        ray.serve.start(
            proxy_location="HeadOnly", http_options={"host": host, "port": port}, logging_config=QUIET
        )
        try:
            app = ingress.deployment.options(user_config=source).bind(api_token())
            handle = ray.serve.run(app, name=APP, logging_config=QUIET)
        except RuntimeError as error:
            if cause := refusal(str(error)):
                raise UserError(cause) from None
            raise
        stack.callback(_drain, handle, settings.deadline)
        yield Server(f"http://{host}:{port}", bundle, handle, signature)


def _is_error(record: logging.LogRecord) -> bool:
    return record.levelno >= logging.ERROR


@contextmanager
def _exiting_on_sigterm() -> Iterator[None]:
    """By default SIGTERM ends Python without leaving any block. A handler of the caller's own stays."""
    unhandled = signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
    with ExitStack() as stack:
        if unhandled and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
            stack.callback(signal.signal, signal.SIGTERM, signal.SIG_DFL)
        yield


@contextmanager
def _children_deaf_to_sigterm() -> Iterator[None]:
    """systemd and `timeout` signal every process at once, but Ray's must outlast the requests.

    Ray does the same for Ctrl-C. Only on Linux does the kernel end its processes if this one is killed.
    """
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM] if sys.platform == "linux" else [])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _drain(handle: DeploymentHandle, deadline: float) -> None:
    """`serve.shutdown` would stop the proxy and the members at once, with requests still on them."""
    log.info("Stopping, once the requests in progress are answered")
    with suppress(ray.exceptions.RayError, TimeoutError):  # a dead or hung ingress answers nothing more
        handle.drain.remote().result(timeout_s=ingress.UPLOAD_GRACE_SECONDS + deadline + DECODING_SECONDS)
        ray.serve.delete(APP)  # waits until the last answers have left the ingress


def _stop_serve() -> None:
    # Serve's controller ends by killing itself, which Ray would report on stdout as a failure.
    with redirect_stdout(io.StringIO()):
        ray.serve.shutdown()
        time.sleep(0.5)
