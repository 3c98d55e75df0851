"""From a file to its answer: one deployment decodes it, and another asks the members and fuses."""

import asyncio
import io
import itertools
import logging
import time
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from typing import Literal

import numpy as np
import ray
from PIL import Image
from ray import serve
from ray.serve.handle import DeploymentHandle, DeploymentResponse

from raydet.boxes import Detections
from raydet.bundle.manifest import Manifest
from raydet.data.pixels.images import Pixels, stored_size
from raydet.errors import UserError
from raydet.findings.severity import Reading, judge, read_severities
from raydet.findings.temperatures import NoTemperatureError, has_flir_data, read_thermogram
from raydet.pages import data_url
from raydet.serving.calls import Call, applications
from raydet.serving.member import Found
from raydet.serving.schemas import Answer, Box, Options, Upload

log = logging.getLogger("ray.serve")

TIMING_SECONDS = 120


class DecodeDeployment:
    def __init__(self, manifest: Manifest) -> None:
        self.manifest = manifest

    async def __call__(self, content: bytes) -> Pixels | UserError:
        """A file's pixels. What is wrong with it is returned: Serve would log an exception as our fault."""
        try:
            return await asyncio.to_thread(self.manifest.read, content)
        except UserError as error:
            return error

    async def check_health(self) -> None:
        """Times out if every thread is stuck in a decoder."""
        await asyncio.to_thread(stored_size, _jpeg(np.zeros((8, 8, 3), np.uint8)))


@dataclass
class Outcome:
    """How the call to one member went, for one image."""

    failure: Literal["down", "deadline", "error"] | None = None
    seconds: float = 0
    retries: int = 0


@dataclass
class Reply:
    """What the ingress gets for one image."""

    answer: str | None = None  # an `Answer` as JSON; None if too few members answered
    outcomes: dict[str, Outcome] = field(default_factory=dict)  # by member

    @property
    def missing(self) -> list[str]:
        return [member for member, outcome in self.outcomes.items() if outcome.failure]


class FusionDeployment:
    """The application's entry: has images decoded, asks the members side by side, calibrates and fuses."""

    async def __init__(  # type: ignore[misc]  # Serve awaits it
        self,
        decode: DeploymentHandle,
        members: dict[str, DeploymentHandle],
        manifest: Manifest,
        checksum: str,
        deadline: float,
    ) -> None:
        self.decode, self.members = decode, members
        self.manifest, self.checksum, self.deadline = manifest, checksum, deadline
        self.down = {name: asyncio.Event() for name in members}  # set while it has no running replica
        self.answered = dict.fromkeys(members, 0.0)  # when each last did
        await self.count_replicas()
        self.watching = asyncio.create_task(self._watch_replicas())

    async def __call__(self, uploads: list[Upload], options: Options) -> list[Reply] | dict[int, UserError]:
        """A reply for each file, or else what is wrong with some of them, by their index."""
        calls = [Call(self.decode, upload.content) for upload in uploads]
        images = await asyncio.gather(*(call.result() for call in calls))
        if faults := {index: one for index, one in enumerate(images) if isinstance(one, UserError)}:
            return faults
        return await asyncio.gather(
            *(
                self._reply(upload, image, call.response, options)
                for upload, image, call in zip(uploads, images, calls, strict=True)
            )
        )

    async def check_health(self) -> None:
        """Fuse an image without boxes. This times out if every thread is stuck."""
        nothing = dict.fromkeys(self.manifest.fusion.members, Detections.of())
        await asyncio.to_thread(self.manifest.fusion.apply, nothing)

    async def time_tile(self, member: str) -> float | None:
        """The seconds that a member takes over a blank tile, or None if it does not say."""
        with suppress(ray.exceptions.RayError, TimeoutError):  # answers will show what ails it
            async with asyncio.timeout(TIMING_SECONDS):
                return await self.members[member].time_tile.remote()
        return None

    async def running_replicas(self) -> tuple[int, dict[str, int]]:
        """The number that decode, and the number of each member's."""
        return self.decoders, self.replicas

    async def count_replicas(self) -> None:
        """Learn which members are down. A handle would queue their calls until they are back."""
        application = (await applications())[serve.get_replica_context().app_name]
        running = {
            name: one.replica_states.get("RUNNING", 0) for name, one in application.deployments.items()
        }
        self.decoders = running.get(self.decode.deployment_name, 0)
        self.replicas = {name: running.get(one.deployment_name, 0) for name, one in self.members.items()}
        for name, count in self.replicas.items():
            if count:
                self.down[name].clear()
            else:
                self.down[name].set()

    async def _watch_replicas(self) -> None:
        """Every second, but only every tenth while all members answer: a look costs 40 ms of CPU."""
        for second in itertools.count():
            await asyncio.sleep(1)
            answering = time.monotonic() - min(self.answered.values()) < 2
            if answering and all(self.replicas.values()) and second % 10:
                continue
            try:
                await self.count_replicas()
            except Exception:  # the members outlive Serve's controller, so go on asking them
                log.exception("No word of the members' replicas")

    async def _reply(
        self, upload: Upload, image: Pixels, decoded: DeploymentResponse, options: Options
    ) -> Reply:
        asked = await asyncio.gather(*(self._ask(member, decoded) for member in self.members))
        reply, found = Reply(), {}
        for member, (boxes, outcome) in zip(self.members, asked, strict=True):
            reply.outcomes[member] = outcome
            if boxes is not None:
                found[member] = boxes
        reply.answer = await asyncio.to_thread(self._fuse, upload, image, found, options)
        return reply

    async def _ask(self, member: str, image: DeploymentResponse) -> tuple[Found | None, Outcome]:
        """A member's boxes in each of its views, or None if it is down, late or failing."""
        if self.down[member].is_set():
            return None, Outcome("down")
        started, call = time.monotonic(), Call(self.members[member], image)
        answer, down = asyncio.create_task(call.result()), asyncio.create_task(self.down[member].wait())
        try:
            done, _ = await asyncio.wait([answer, down], timeout=self.deadline, return_when="FIRST_COMPLETED")
        finally:
            answer.cancel()
            down.cancel()
        if answer not in done:
            return None, Outcome("down" if done else "deadline", retries=call.retries)
        if answer.cancelled() or answer.exception():
            if answer.cancelled():  # when a client leaves, Ray may cancel this call just before its request
                await asyncio.sleep(1)
            log.error("%s failed: %r", member, answer.cancelled() or answer.exception())
            return None, Outcome("error", retries=call.retries)
        self.answered[member] = time.monotonic()
        return answer.result(), Outcome(seconds=self.answered[member] - started, retries=call.retries)

    def _fuse(
        self, upload: Upload, image: Pixels, answered: dict[str, Found], options: Options
    ) -> str | None:
        if not (fusion := self.manifest.fusion_for(answered)):
            return None  # never an empty list, which reads as all clear
        found = {key: boxes for views in answered.values() for key, boxes in views.items()}
        fused = fusion.apply({key: found[key] for key in fusion.members})
        kept = fusion.operating(fused, options.min_score)
        missing = [member for member in self.members if member not in answered]
        answer = Answer(
            detections=Box.all_of(kept, fusion.classes),
            partial=bool(missing),
            missing=missing,
            thresholds=fusion.thresholds,
            width=image.shape[1],
            height=image.shape[0],
            bundle=self.checksum,
            image=upload.name,
        )
        if len(kept) and (options.units or has_flir_data(upload.content)):
            answer.detections = _with_temperatures(answer.detections, kept, upload.content, options)
        if options.members:
            answer.members = {
                key: Box.all_of(boxes[boxes.scores >= (options.min_score or 0)], fusion.classes)
                for key, boxes in found.items()
            }
        if options.preview:  # browsers cannot show a TIFF, nor a deep image as it was scaled
            answer.preview = data_url(_jpeg(image))
        return answer.model_dump_json(by_alias=True, exclude_none=True)


def _with_temperatures(boxes: list[Box], found: Detections, content: bytes, options: Options) -> list[Box]:
    try:
        thermogram = read_thermogram(content, options.units, options.emissivity)
        readings = judge(thermogram, found, read_severities(), options.air)
    except NoTemperatureError as cause:
        readings = [Reading(note=str(cause))] * len(boxes)
    added = (
        {key: value for key, value in asdict(one).items() if key != "rank" and value != ""}
        for one in readings
    )
    return [box.model_copy(update=more) for box, more in zip(boxes, added, strict=True)]


def _jpeg(image: Pixels) -> bytes:
    picture, file = Image.fromarray(image), io.BytesIO()
    picture.thumbnail((2048, 2048))
    picture.save(file, "JPEG", quality=90)
    return file.getvalue()
