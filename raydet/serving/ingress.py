"""The front door: the deployment that faces HTTP, and changes from one bundle's application to the next."""

import asyncio
import logging
import os
import shutil
import uuid
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import ray
from fastapi import FastAPI
from pydantic import ValidationError
from ray import serve

from raydet.api_token import TOKEN_VARIABLE
from raydet.bundle.manifest import read_manifest
from raydet.cluster.private import HEAD, serve_host
from raydet.config import Section
from raydet.errors import UserError
from raydet.files import sha256, write_text
from raydet.serving.access import check_exposure
from raydet.serving.admission import unavailable
from raydet.serving.api import make_api
from raydet.serving.application import BundleApplication, Release
from raydet.serving.calls import applications, serve_api
from raydet.serving.metrics import Metrics
from raydet.serving.placement import settings_for
from raydet.serving.uploads import Uploads
from raydet.storage import fetch

log = logging.getLogger("ray.serve")

UPLOAD_GRACE_SECONDS = 10  # for uploads to finish once the server is stopping
LAST_GOOD = "last-good.json"


class Source(Section):
    """The ingress's `user_config`. Serve applies a change to it without a restart."""

    bundle: str  # a path, or an s3:// URL
    overrides: tuple[str, ...] = ()
    can_grow: bool = True


class Ingress:
    application: BundleApplication

    def __init__(self, token: str = "") -> None:
        """`token` is that of `raydet serve`, whose environment a cluster's nodes do not share."""
        if token:
            os.environ[TOKEN_VARIABLE] = token
        check_exposure(serve_host())
        progress = logging.getLogger("raydet")  # what it waits for belongs in the replica's log
        progress.handlers = log.handlers
        progress.setLevel(logging.INFO)
        self.context, session = serve.get_replica_context(), ray.get_runtime_context()
        self.prefix = f"{self.context.app_name}-bundle-"
        self.folder = Path(session.get_temp_dir(), session.get_session_name(), f"{self.prefix}copies")
        self.metrics = Metrics()
        self.refused: str | None = None
        self.rolling = asyncio.Lock()
        self.tasks: set[asyncio.Task[Any]] = set()
        self.uploads, self.requests, self.stopping = Uploads(), 0, False

    def __serve_build_asgi_app__(self) -> FastAPI:
        return make_api(self)

    @property
    def release(self) -> Release:
        return self.application.release

    async def reconfigure(self, config: dict[str, Any]) -> None:
        self.config = config
        if hasattr(self, "application") or await self._resume():
            self._in_background(self.reload())  # an exception here would make Serve stop this replica
        else:
            await self._in_background(self._roll_in())

    async def reload(self) -> str | None:
        """Change to what is now at the bundle's path, or go on as before and return why not."""
        async with self.rolling:
            old = self.application
            try:
                await self._roll_in()
            except Exception as error:  # whatever the cause, the old one must go on
                log.error("The new bundle is refused: %s", error)
                self.refused = str(error)
                self.metrics.rollouts.labels("refused").inc()
                return self.refused
            self.refused = None
            if self.application is not old:
                self.metrics.rollouts.labels("taken").inc()
                while old.requests:
                    await asyncio.sleep(0.1)
                await old.handle.shutdown_async()
                await self._delete_others()
            return None

    def check_open(self) -> None:
        if self.stopping:
            raise unavailable("The server is stopping.")

    @contextmanager
    def request(self) -> Iterator[None]:
        """Count a request as in progress, or refuse it if the server is stopping."""
        self.check_open()
        self.requests += 1
        try:
            yield
        finally:
            self.requests -= 1

    async def drain(self) -> None:
        """Refuse new requests, and return when those in progress have their answers."""
        self.stopping = True
        asyncio.get_running_loop().call_later(UPLOAD_GRACE_SECONDS, self.uploads.end_all)
        while self.requests:
            await asyncio.sleep(0.1)

    async def _resume(self) -> bool:
        """Take over the last good bundle's application, which outlives an ingress that dies."""
        with suppress(FileNotFoundError, ValidationError):
            release = Release.model_validate_json((self.folder / LAST_GOOD).read_bytes())
            if await _is_deployed(release.folder.name):
                self.application = await serve_api(BundleApplication, release)
                self.application.time_tiles()
        return hasattr(self, "application")

    async def _roll_in(self) -> None:
        """Start the bundle that `user_config` names and change to it, unless that is being served."""
        await self._delete_others()  # an ingress may have died in a rollout
        source = Source.model_validate(self.config)
        bundle, release = await asyncio.to_thread(self._read, source)
        serving = hasattr(self, "application") and await _is_deployed(self.application.name)
        if serving and release.same_as(self.release):
            return
        try:
            await asyncio.to_thread(release.copy_from, bundle)
            application = await BundleApplication.run(release, source.can_grow)
            write_text(self.folder / LAST_GOOD, release.model_dump_json())
        except Exception as error:
            await self._delete_others()
            if isinstance(error, UserError):
                raise UserError(f"{bundle}: {error}") from None
            raise
        self.application = application

    def _read(self, source: Source) -> tuple[Path, Release]:
        bundle = fetch(source.bundle).resolve()  # a link may move on while this loads
        manifest = read_manifest(bundle)
        return bundle, Release(
            folder=self.folder / f"{self.prefix}{uuid.uuid4().hex[:6]}",
            manifest=manifest,
            checksum=sha256(bundle / "manifest.json"),
            settings=settings_for(manifest, source.overrides),
            code_version=self.context.code_version,
        )

    async def _delete_others(self) -> None:
        await self._delete(keep=self.application.name if hasattr(self, "application") else None)

    async def _delete(self, keep: str | None) -> None:
        """Delete the bundles' applications, and their copies."""
        for name, application in (await applications()).items():
            # `serve shutdown` marks them all, and goes on only once the ingress has ended.
            if name.startswith(self.prefix) and name != keep and application.status != "DELETING":
                await serve_api(serve.delete, name)
        for copy in self.folder.glob(f"{self.prefix}*"):
            if copy.name != keep:
                shutil.rmtree(copy, ignore_errors=True)

    def _in_background(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        task = asyncio.create_task(work)
        self.tasks.add(task)
        task.add_done_callback(self.tasks.discard)
        return task

    async def __del__(self) -> None:
        """Serve awaits this when it stops the replica. The bundle stays if another replica will follow."""
        if hasattr(self, "tasks"):
            for task in self.tasks:
                task.cancel()
            if not await _is_deployed(self.context.app_name):
                await self._delete(keep=None)


async def _is_deployed(name: str) -> bool:
    application = (await applications()).get(name)
    return application is not None and application.status != "DELETING"


# One replica, which turns excess requests away itself: Serve's own queue would answer them in plain text.
# It stays on the head, where it keeps no worker from leaving, and where it finds its copies after a restart.
deployment = serve.deployment(
    serve.ingress()(Ingress),
    name="ingress",
    ray_actor_options={"num_cpus": 0, "resources": {HEAD: 0.001}},
    max_ongoing_requests=10_000,
    max_constructor_retry_count=1,
    health_check_period_s=1,  # this is how Serve learns that the replica has died
    graceful_shutdown_timeout_s=300,  # Serve's 20 would cut requests short of their deadline
    graceful_shutdown_wait_loop_s=0.2,
)
app = deployment.bind()
