"""The ingress's line to one member: a call that ends soon, whatever has become of the member."""

import asyncio
import logging
import time

import ray
from ray.serve.handle import DeploymentHandle

from raydet.boxes import Detections
from raydet.serving.telemetry import Telemetry

log = logging.getLogger("ray.serve")

RETRIES = 2


class Link:
    def __init__(self, name: str, handle: DeploymentHandle, deadline: float, telemetry: Telemetry) -> None:
        self.name, self.handle, self.deadline, self.telemetry = name, handle, deadline, telemetry
        self.down = asyncio.Event()  # set while it has no running replica
        self.calls, self.pace = 0, 0.0  # those in progress; recent seconds for each image in its queue

    async def ask(self, image: ray.ObjectRef) -> Detections | None:
        """The member's boxes, or None if it is down, late or failing."""
        if self.down.is_set():
            self._failed("down")
            return None
        self.calls += 1
        started, queue = time.monotonic(), self.calls
        call, down = asyncio.create_task(self._call(image)), asyncio.create_task(self.down.wait())
        try:
            done, _ = await asyncio.wait(
                [call, down], timeout=self.deadline, return_when=asyncio.FIRST_COMPLETED
            )
        finally:
            self.calls -= 1
            call.cancel()
            down.cancel()
        if call not in done:
            self._failed("down" if done else "deadline")
        elif call.cancelled() or call.exception():
            log.error("%s failed: %r", self.name, call.cancelled() or call.exception())
            self._failed("error")
        else:
            seconds = time.monotonic() - started
            self.pace += 0.2 * (seconds / queue - self.pace)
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
