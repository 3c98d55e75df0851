"""The endpoint on this machine: starting it, offering it a new bundle, and stopping it."""

import io
import logging
import socket
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout
from dataclasses import dataclass
from pathlib import Path

import ray.serve
from ray.serve.handle import DeploymentHandle

from raydet.cluster.start import connected
from raydet.errors import UserError
from raydet.inference.manifest import read_manifest
from raydet.serving import ingress
from raydet.serving.graph import QUIET, refusal
from raydet.serving.guards import check_exposure
from raydet.serving.placement import settings_for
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
    bundle: Location, host: str = "127.0.0.1", port: int = 8000, overrides: Sequence[str] = ()
) -> Iterator[Server]:
    """Serve a bundle for the length of the block. Port 0 takes any free port.

    `overrides` change the recipe's `serve` section, as in `serve.members.yolo.replicas=2`.
    """
    bundle = bundle if is_remote(bundle) else Path(bundle).absolute()
    signature, manifest = _signature(bundle), read_manifest(fetch(bundle))
    settings_for(manifest, overrides)
    check_exposure(host)
    try:
        with socket.create_server((host, port)) as trial:
            port = trial.getsockname()[1]
    except OSError as error:
        raise UserError(
            f"cannot listen on {host}:{port}: {error.strerror}. Choose another --host or --port."
        ) from None

    log.info("Loading %s", ", ".join(manifest.members))
    source = {"bundle": str(bundle), "overrides": list(overrides), "can_grow": False}
    with ExitStack() as stack:
        stack.enter_context(connected())
        if ray.serve.status().proxies:  # its address would silently win over ours
            raise UserError(
                "Ray Serve is running here already. Stop it, or use `serve deploy` (`raydet docs serving`)."
            )
        stack.callback(_stop_serve)
        logging.getLogger("ray.serve").addFilter(_is_error)  # Serve would reset a level
        ray.serve.start(http_options={"host": host, "port": port}, logging_config=QUIET)
        try:
            app = ingress.deployment.options(user_config=source).bind()
            handle = ray.serve.run(app, name=APP, logging_config=QUIET)
        except RuntimeError as error:
            if cause := refusal(str(error)):
                raise UserError(cause) from None
            raise
        yield Server(f"http://{host}:{port}", bundle, handle, signature)


def _is_error(record: logging.LogRecord) -> bool:
    return record.levelno >= logging.ERROR


def _stop_serve() -> None:
    # Serve's controller ends by killing itself, which Ray would report on stdout as a failure.
    with redirect_stdout(io.StringIO()):
        ray.serve.shutdown()
        time.sleep(0.5)
