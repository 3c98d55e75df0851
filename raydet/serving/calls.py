"""Calling Serve from a replica: another deployment through its handle, or the controller."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import ray
from ray import serve
from ray.serve.handle import DeploymentHandle

RETRIES = 2

# Serve marks a module, pickles it and unmarks it whenever it makes a config. Two threads at once would fail.
_one_thread = ThreadPoolExecutor(1)


async def serve_api(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Run a blocking function of Serve's API, such as `serve.delete`, off the event loop."""
    return await asyncio.wrap_future(_one_thread.submit(partial(function, *args, **kwargs)))


async def applications() -> dict[str, Any]:
    """The status of each of Serve's applications, by name."""
    return (await serve_api(serve.status)).applications


class Call:
    """A call through a handle. Unlike Serve's own, it is sent again if its replica dies under it."""

    def __init__(self, handle: DeploymentHandle, *args: Any) -> None:
        self.handle, self.args, self.retries = handle, args, 0

    async def result(self) -> Any:
        while True:
            self.response = self.handle.remote(*self.args)
            try:
                return await self.response
            except ray.exceptions.RayActorError:
                if self.retries == RETRIES:
                    raise
                self.retries += 1
            except asyncio.CancelledError:
                self.response.cancel()
                raise
