"""A bundle as one Serve application, so that a new one can start beside the old."""

import asyncio
import re
import shutil
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Self

import ray
from fastapi import HTTPException
from ray import serve
from ray.serve.exceptions import RequestCancelledError

from raydet.bundle.manifest import Manifest, read_manifest
from raydet.config import ScalingConfig, Section, ServeConfig
from raydet.errors import UserError
from raydet.files import sha256
from raydet.serving.admission import CLIENT_LEFT, Pace, Size, bad_image, check_deadline, unavailable
from raydet.serving.calls import Call, applications, serve_api
from raydet.serving.fusion import DecodeDeployment, FusionDeployment, Reply
from raydet.serving.member import MemberDeployment
from raydet.serving.placement import ReplicaResources, deployment_name, place
from raydet.serving.schemas import Options, Upload

QUIET = {"log_level": "ERROR", "enable_access_log": False}
START_SECONDS = 900  # long enough for a cluster to add nodes
DECODING_SECONDS = 30  # ample for what a request does before and after it waits for the members
FUSION_TARGET = 8  # requests in a replica, from which Serve adds another; most only wait for the members
DECODE_TARGET = 2


class Release(Section):
    """A bundle with its settings. The ingress keeps this on disk for the one that it serves."""

    folder: Path  # a copy on the ingress's node, named after the application
    manifest: Manifest
    checksum: str
    settings: ServeConfig
    code_version: str | None  # the ingress's, which changes with the `runtime_env` that replicas inherit

    def same_as(self, other: Self) -> bool:
        return self == other.model_copy(update={"folder": self.folder})

    def copy_from(self, bundle: Path) -> None:
        """Fill `folder`, so that a replica can start even once the bundle has been replaced."""
        self.folder.mkdir(parents=True)
        files = [file for name in self.manifest.members for file in self.manifest.files(bundle, name)]
        with suppress(FileNotFoundError, UserError):
            for file in [bundle / "manifest.json", *files]:
                shutil.copyfile(file, self.folder / file.name)
            if read_manifest(self.folder) == self.manifest and (
                sha256(self.folder / "manifest.json") == self.checksum
            ):
                return
        raise UserError("changed while it was being read. Offer it again.")


def bind(release: Release, resources: dict[str, ReplicaResources]) -> serve.Application:
    """The graph: decode, the members side by side, then calibration and fusion."""
    manifest, settings = release.manifest, release.settings
    node = ray.get_runtime_context().get_node_id()

    def deployment(kind: type, name: str, scaling: ScalingConfig, target: int, most: int) -> serve.Deployment:
        return serve.deployment(
            kind,
            name=name,
            ray_actor_options={"num_cpus": resources[name].cpus, "num_gpus": resources[name].gpus},
            max_ongoing_requests=most,
            max_constructor_retry_count=1,
            health_check_period_s=1,  # this is also how Serve learns that a replica has died
            health_check_timeout_s=max(settings.deadline, 10),
            graceful_shutdown_wait_loop_s=0.2,
            **_replicas(scaling, target),
        )

    decode = deployment(DecodeDeployment, "decode", settings.decode, DECODE_TARGET, settings.max_pending)
    members = {}
    for name, wanted in settings.members.items():
        batch, threads = wanted.max_batch, resources[deployment_name(name)].threads
        member = deployment(MemberDeployment, deployment_name(name), wanted, batch, 2 * batch)
        members[name] = member.bind(node, release.folder, manifest, name, threads, batch, settings.half)
    fusion = deployment(FusionDeployment, "fusion", settings.fusion, FUSION_TARGET, 10_000)
    return fusion.bind(decode.bind(manifest), members, manifest, release.checksum, settings.deadline)


def _replicas(scaling: ScalingConfig, target: int) -> dict[str, Any]:
    if not scaling.max_replicas:
        return {"num_replicas": scaling.replicas}
    limits = {"min_replicas": scaling.replicas, "max_replicas": scaling.max_replicas}
    return {"autoscaling_config": limits | {"target_ongoing_requests": target, "upscale_delay_s": 5}}


class BundleApplication:
    """The ingress's side of a release's application."""

    def __init__(self, release: Release) -> None:
        self.release, self.name = release, release.folder.name
        self.handle = serve.get_deployment_handle("fusion", self.name)
        self.requests = 0  # in progress
        self.paces = {}
        for name, wanted in release.settings.members.items():
            spec = release.manifest.members[name].spec
            self.paces[name] = Pace(spec.tiling, spec.resize, wanted.max_replicas or wanted.replicas)
        self.timing: asyncio.Future[Any] | None = None

    @classmethod
    async def run(cls, release: Release, can_grow: bool) -> Self:
        """Deploy a release, and return once it answers. If the cluster `can_grow`, wait for room."""
        name, waiting_for = release.folder.name, "No node with CPUs joined the cluster."
        try:
            async with asyncio.timeout(START_SECONDS):
                resources = await asyncio.to_thread(place, release.settings, can_grow)
                graph = await serve_api(bind, release, resources)
                target = serve.RunTarget(graph, name, route_prefix=None, logging_config=QUIET)
                await serve_api(serve.run_many, [target], wait_for_applications_running=False)
                while (state := (await applications())[name]).status != "RUNNING":
                    waiting_for = "\n".join(one.message for one in state.deployments.values())
                    if state.status == "DEPLOY_FAILED":
                        raise UserError(refusal(waiting_for) or f"it did not start: {waiting_for}")
                    await asyncio.sleep(0.5)
                application = await serve_api(cls, release)
                await application.handle.broadcast("count_replicas").results_async()
        except TimeoutError:
            raise UserError(f"it did not start in {START_SECONDS // 60} minutes. {waiting_for}") from None
        await application.time_tiles()
        return application

    def time_tiles(self) -> asyncio.Future[Any]:
        """Have each member that cuts images up time a tile, unless that is under way."""
        if not self.timing or self.timing.done():
            tiled = [name for name, pace in self.paces.items() if pace.tiling]
            self.timing = asyncio.gather(*map(self._time_tile, tiled))  # together, as they work
        return self.timing

    async def _time_tile(self, member: str) -> None:
        with suppress(ray.exceptions.RayError):
            if seconds := await self.handle.time_tile.remote(member):
                pace = self.paces[member]
                pace.best = min(pace.best or seconds, seconds)

    async def running_replicas(self) -> tuple[int, dict[str, int]]:
        """The number that decode, and the number of each member's. All are 0 while the fusion is down."""
        with suppress(ray.exceptions.RayError, TimeoutError):
            async with asyncio.timeout(5):
                return await Call(self.handle.running_replicas).result()
        return 0, dict.fromkeys(self.paces, 0)

    async def detect(self, uploads: list[Upload], sizes: list[Size], options: Options) -> list[Reply]:
        """Send a request's images through the graph, or refuse them if they would miss the deadline."""
        deadline = self.release.settings.deadline
        try:
            check_deadline(self.paces.values(), sizes, deadline)
        except HTTPException as error:
            if error.status_code == 413:
                self.time_tiles()  # the machine may have been busy before
            raise
        with ExitStack() as stack:
            turns = {name: stack.enter_context(pace.counting(sizes)) for name, pace in self.paces.items()}
            replies = await self._call(uploads, options, deadline + DECODING_SECONDS)
        if isinstance(replies, dict):
            raise bad_image(uploads[min(replies)], replies[min(replies)])
        for index, reply in enumerate(replies):
            for name, outcome in reply.outcomes.items():
                if not outcome.failure:
                    self.paces[name].note(outcome.seconds, turns[name][index])
        return replies

    async def _call(self, uploads: list[Upload], options: Options, seconds: float) -> Any:
        self.requests += 1
        try:
            async with asyncio.timeout(seconds):
                return await Call(self.handle, uploads, options).result()
        except (
            RequestCancelledError,
            ray.exceptions.TaskCancelledError,
        ):
            raise HTTPException(CLIENT_LEFT, "The client left.") from None
        except (TimeoutError, ray.exceptions.RayActorError):
            raise unavailable("The replicas that decode or fuse are down.") from None
        finally:
            self.requests -= 1


def refusal(report: str) -> str | None:
    """The message of a `UserError` in a replica: Serve passes on exceptions at start-up only as text."""
    found = re.findall(r"raydet\.errors\.UserError: (.*)", report)
    return found[-1] if found else None
