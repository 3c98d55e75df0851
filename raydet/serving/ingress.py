"""The deployment that faces HTTP. It starts the members, and changes from one bundle to the next."""

import asyncio
import logging
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager
from typing import Any

from fastapi import FastAPI
from ray import serve
from ray.serve.context import _get_global_client

from raydet.config import Section
from raydet.serving.api import make_api
from raydet.serving.graph import Graph
from raydet.serving.guards import check_exposure, unavailable
from raydet.serving.telemetry import Telemetry
from raydet.serving.uploads import Uploads
from raydet.storage import fetch

log = logging.getLogger("ray.serve")

UPLOAD_GRACE_SECONDS = 10  # for uploads to finish once the server is stopping


class Source(Section):
    """The ingress's `user_config`. Serve applies a change to it without a restart."""

    bundle: str  # a path, or an s3:// URL
    overrides: tuple[str, ...] = ()
    can_grow: bool = True


class Ingress:
    graph: Graph

    def __init__(self) -> None:
        check_exposure(_get_global_client().http_config.host)
        self.telemetry = Telemetry()
        self.prefix = f"{serve.get_replica_context().app_name}-member-"
        self.refused: str | None = None
        self.rolling = asyncio.Lock()
        self.tasks: set[asyncio.Task[Any]] = set()
        self.uploads, self.requests, self.stopping = Uploads(), 0, False

    def __serve_build_asgi_app__(self) -> FastAPI:
        return make_api(self)

    async def reconfigure(self, config: dict[str, Any]) -> None:
        self.config = config
        if self.tasks:  # serving already: an exception here would make Serve stop this replica
            self._in_background(self.reload())
            return
        await asyncio.to_thread(self._delete_members, wait=True)  # left by an ingress that died
        self.graph = await self._load()
        self._in_background(self._watch_replicas())

    async def reload(self) -> str | None:
        """Change to what is now at the bundle's path, or go on as before and return why not."""
        async with self.rolling:
            try:
                new = await self._load()
            except Exception as error:  # whatever the cause, the old one must go on
                log.error("The new bundle is refused: %s", error)
                self.refused = str(error)
                self.telemetry.rollouts.labels("refused").inc()
                return self.refused
            old, self.graph, self.refused = self.graph, new, None
            self.telemetry.rollouts.labels("taken").inc()
            while old.users:
                await asyncio.sleep(0.1)
            await asyncio.to_thread(old.stop)
            self.telemetry.replicas.clear()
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

    async def _load(self) -> Graph:
        graph = await asyncio.to_thread(self._start)
        await asyncio.gather(*(link.time_tile() for link in graph.members.values()))  # together, as they work
        return graph

    def _start(self) -> Graph:
        source = Source.model_validate(self.config)
        graph = Graph(fetch(source.bundle), source.overrides, self.prefix, self.telemetry)
        try:
            graph.start(source.can_grow)
        except BaseException:
            graph.stop()
            raise
        return graph

    def _delete_members(self, wait: bool) -> None:
        """Those of every bundle: during a rollout there are two."""
        for app in serve.status().applications:
            if app.startswith(self.prefix):
                serve.delete(app, _blocking=wait)

    async def _watch_replicas(self) -> None:
        while True:
            try:
                await self.graph.check_replicas()
            except Exception:  # the members outlive Serve's controller, so go on asking them
                log.exception("No word of the members' replicas")
            await asyncio.sleep(1)

    def _in_background(self, work: Coroutine[Any, Any, Any]) -> None:
        task = asyncio.create_task(work)
        self.tasks.add(task)
        task.add_done_callback(self.tasks.discard)

    async def __del__(self) -> None:
        """Serve awaits this when it removes the ingress."""
        if getattr(self, "tasks", None):
            for task in self.tasks:
                task.cancel()
            self.tasks = set()
            await asyncio.to_thread(self._delete_members, wait=False)


# One replica, which turns excess requests away itself: Serve's own queue would answer them in plain text.
deployment = serve.deployment(
    serve.ingress()(Ingress),
    name="ingress",
    ray_actor_options={"num_cpus": 0},
    max_ongoing_requests=10_000,
    max_constructor_retry_count=1,
    graceful_shutdown_timeout_s=300,  # Serve's 20 would cut requests short of their deadline
    graceful_shutdown_wait_loop_s=0.2,
)
app = deployment.bind()
