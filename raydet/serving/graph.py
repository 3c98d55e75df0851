"""One bundle's members, each a Serve application of its own, so that two bundles can run side by side."""

import asyncio
import hashlib
import math
import re
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from types import ModuleType
from typing import Any, Self

import ray
from fastapi import HTTPException
from ray import cloudpickle, serve

from raydet.boxes import Detections
from raydet.cluster.resources import cluster_nodes, possible_nodes
from raydet.data.pixels.images import Pixels
from raydet.errors import UserError
from raydet.files import sha256
from raydet.inference.manifest import read_manifest
from raydet.serving.guards import unavailable
from raydet.serving.link import Link
from raydet.serving.pace import Pace, Size
from raydet.serving.placement import check_room, seats, settings_for
from raydet.serving.replica import Replica, Vault
from raydet.serving.telemetry import Telemetry

QUIET = {"log_level": "ERROR", "enable_access_log": False}
START_SECONDS = 900  # long enough for a cluster to add nodes

# Serve marks a module, pickles it and unmarks it whenever it makes a config, without a lock. The ingress
# calls it from several threads, and the second to unmark would fail. The mark is moot: every node has Ray.
_unmark = cloudpickle.unregister_pickle_by_value


def _unmark_if_marked(module: ModuleType) -> None:
    with suppress(KeyError, ValueError):
        _unmark(module)


cloudpickle.unregister_pickle_by_value = _unmark_if_marked


class Graph:
    """Constructing, `start` and `stop` block, so the ingress calls them in a thread."""

    def __init__(self, bundle: Path, overrides: Sequence[str], prefix: str, telemetry: Telemetry) -> None:
        self.bundle, self.telemetry = bundle.resolve(), telemetry  # a link may move on while this loads
        self.manifest = read_manifest(self.bundle)
        self.checksum = sha256(self.bundle / "manifest.json")
        self.settings = settings_for(self.manifest, overrides)
        self.id = f"{prefix}{uuid.uuid4().hex[:6]}"
        self.apps = {name: f"{self.id}-{name}" for name in self.manifest.members}
        self.members: dict[str, Link] = {}
        self.users = 0
        self.vault: Any = None

    def start(self, can_grow: bool) -> None:
        """Return once every member answers. On a cluster that `can_grow`, wait for room."""
        nodes = possible_nodes() if can_grow else cluster_nodes()
        if not can_grow:
            check_room(self.settings, nodes, ray.available_resources())
        files = {name: self._files(name) for name in self.apps}
        here = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
        self.vault = (
            ray.remote(num_cpus=0, max_restarts=-1, label_selector=here)(Vault)
            .options(name=self.id)
            .remote(files)
        )
        targets = []
        for name, seat in seats(self.settings, nodes).items():
            wanted = self.settings.members[name]
            scaling: dict[str, Any] = {"num_replicas": wanted.replicas}
            if wanted.max_replicas:
                limits = {"min_replicas": wanted.replicas, "max_replicas": wanted.max_replicas}
                scaling = {
                    "autoscaling_config": limits
                    | {"target_ongoing_requests": wanted.max_batch, "upscale_delay_s": 5}
                }
            deployment = serve.deployment(
                Replica,
                name=name,
                ray_actor_options={"num_cpus": seat.cpus, "num_gpus": seat.gpus},
                max_ongoing_requests=2 * wanted.max_batch,
                max_constructor_retry_count=1,
                health_check_period_s=1,
                **scaling,
            )
            app = deployment.bind(self.id, self.manifest, name, seat.threads, wanted.max_batch)
            targets.append(serve.RunTarget(app, self.apps[name], route_prefix=None, logging_config=QUIET))
        handles = serve.run_many(targets, wait_for_applications_running=False)
        for name, handle in zip(self.apps, handles, strict=True):
            wanted = self.settings.members[name]
            spec = self.manifest.members[name].spec
            pace = Pace(spec.tiling, spec.resize, wanted.max_replicas or wanted.replicas)
            self.members[name] = Link(name, handle, pace, self.settings.deadline, self.telemetry)
        self._wait_until_running()

    def _files(self, name: str) -> dict[str, bytes]:
        checksums = self.manifest.files(self.bundle, name)
        contents = {file.name: file.read_bytes() for file in checksums}
        if [hashlib.sha256(one).hexdigest() for one in contents.values()] != list(checksums.values()):
            raise UserError(f"{self.bundle}: changed while it was being read. Offer it again.")
        return contents

    def _wait_until_running(self) -> None:
        deadline = time.monotonic() + START_SECONDS
        while True:
            applications = serve.status().applications
            states = [applications[app] for app in self.apps.values()]
            if all(state.status == "RUNNING" for state in states):
                return
            messages = "\n".join(one.message for state in states for one in state.deployments.values())
            if any(state.status == "DEPLOY_FAILED" for state in states) or time.monotonic() > deadline:
                raise UserError(
                    f"{self.bundle}: {refusal(messages) or f'its members did not start: {messages}'}"
                )
            time.sleep(0.5)

    def stop(self) -> None:
        for member in self.members.values():
            member.handle.shutdown()
        for app in self.apps.values():
            serve.delete(app)
        if self.vault:
            ray.kill(self.vault)

    async def check_replicas(self) -> None:
        applications = (await asyncio.to_thread(serve.status)).applications
        for name, member in self.members.items():
            app = applications.get(self.apps[name])
            running = (
                sum(one.replica_states.get("RUNNING", 0) for one in app.deployments.values()) if app else 0
            )
            self.telemetry.replicas.labels(name).set(running)
            member.down.clear() if running else member.down.set()

    @contextmanager
    def admit(self, sizes: Sequence[Size]) -> Iterator[Self]:
        """Take on a request's images, or refuse them if they would miss the deadline.

        A request keeps to the graph that it began with, and that graph outlives it.
        """
        up = [link for link in self.members.values() if not link.down.is_set()]
        deadline = self.settings.deadline
        seconds = max((link.pace.at_best(sizes) for link in up), default=0)
        if seconds > deadline:
            for link in up:
                link.time_again()  # the machine may have been busy before
            raise HTTPException(
                413,
                f"So many tiles would take about {math.ceil(seconds)} s, and the deadline is {deadline:g} s. "
                "Send smaller or fewer images, raise serve.deadline, or use `raydet predict`.",
            )
        if self.users and any(link.pace.at_present(sizes) > 0.75 * deadline for link in up):
            raise unavailable("The server is full.")
        with ExitStack() as stack:
            for link in self.members.values():
                stack.enter_context(link.pace.counting(sizes))
            self.users += 1
            try:
                yield self
            finally:
                self.users -= 1

    async def ask(self, image: Pixels) -> dict[str, Detections]:
        """The boxes of the members that answer, for an image that has been admitted."""
        shared, size = await asyncio.to_thread(ray.put, image), (image.shape[1], image.shape[0])
        answers = await asyncio.gather(*(member.ask(shared, size) for member in self.members.values()))
        found = {name: boxes for name, boxes in zip(self.members, answers, strict=True) if boxes is not None}
        if 0 < len(found) < len(self.members):
            self.telemetry.partial.inc()
        return found


def refusal(report: str) -> str | None:
    """The message of a `UserError` in a replica: Serve passes on exceptions at start-up only as text."""
    found = re.findall(r"raydet\.errors\.UserError: (.*)", report)
    return found[-1] if found else None
