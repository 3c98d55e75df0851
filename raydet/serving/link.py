"""The ingress's line to one member: a call that ends soon, whatever has become of the member."""

import asyncio
import logging
import time
from contextlib import suppress

import ray
from ray.serve.handle import DeploymentHandle

from raydet.boxes import Detections
from raydet.serving.pace import Pace, Size
from raydet.serving.telemetry import Telemetry

log = logging.getLogger("ray.serve")

RETRIES = 2
TIMING_SECONDS = 120


class Link:
    def __init__(
        self, name: str, handle: DeploymentHandle, pace: Pace, deadline: float, telemetry: Telemetry
    ) -> None:
        self.name, self.handle, self.deadline, self.telemetry = name, handle, deadline, telemetry
        self.down = asyncio.Event()  # set while it has no running replica
        self.pace = pace
        self.timing: asyncio.Task[None] | None = None

    async def time_tile(self) -> None:
        """If the member cuts images up, have a replica time a tile, and keep the best time yet."""
        if self.pace.tiling:
            with suppress(ray.exceptions.RayError, TimeoutError):  # answers will show what ails it
                async with asyncio.timeout(TIMING_SECONDS):
                    seconds = await self.handle.time_tile.remote(self.pace.tiling.size)
                self.pace.best = min(self.pace.best or seconds, seconds)

    def time_again(self) -> None:
        """Time a tile in the background, unless that is under way."""
        if not self.timing or self.timing.done():
            self.timing = asyncio.create_task(self.time_tile())

    async def ask(self, image: ray.ObjectRef, size: Size) -> Detections | None:
        """The member's boxes, or None if it is down, late or failing."""
        if self.down.is_set():
            self._failed("down")
            return None
        started, turns = time.monotonic(), self.pace.turns(self.pace.work(size))
        call, down = asyncio.create_task(self._call(image)), asyncio.create_task(self.down.wait())
        try:
            done, _ = await asyncio.wait(
                [call, down], timeout=self.deadline, return_when=asyncio.FIRST_COMPLETED
            )
        finally:
            call.cancel()
            down.cancel()
        if call not in done:
            self._failed("down" if done else "deadline")
        elif call.cancelled() or call.exception():
            if call.cancelled():  # when a client leaves, Ray may cancel this call just before its request
                await asyncio.sleep(1)
            log.error("%s failed: %r", self.name, call.cancelled() or call.exception())
            self._failed("error")
        else:
            seconds = time.monotonic() - started
            self.pace.note(seconds, turns)
            self.telemetry.latency.labels(self.name).observe(seconds)
            return call.result()
        return None

    async def _call(self, image: ray.ObjectRef, retries: int = RETRIES) -> Detections:
        response = self.handle.remote(image)
        try:
            return await response
        except ray.exceptions.RayActorError:
            if not retries:
                raise
            self.telemetry.retries.labels(self.name).inc()
            return await self._call(image, retries - 1)
        except asyncio.CancelledError:
            response.cancel()
            raise

    def _failed(self, cause: str) -> None:
        self.telemetry.failures.labels(self.name, cause).inc()
