"""A member as a Serve deployment."""

import asyncio
import tempfile
import timeit
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import ray
from ray import serve

from raydet.boxes import Detections
from raydet.data.pixels.images import Pixels
from raydet.data.pixels.tiles import cut, windows
from raydet.inference.manifest import Manifest


class Vault:
    """Holds a bundle's files, so that a replica can start on any node, even once the folder is gone."""

    def __init__(self, files: dict[str, dict[str, bytes]]) -> None:
        self.files = files

    def get(self, member: str) -> dict[str, bytes]:
        return self.files[member]


class Replica:
    def __init__(self, vault: str, manifest: Manifest, name: str, threads: int, max_batch: int) -> None:
        import torch  # here, so that the ingress never loads it

        from raydet.inference.bundle import load_member

        with tempfile.TemporaryDirectory() as folder:
            for file, content in ray.get(ray.get_actor(vault).get.remote(name)).items():
                Path(folder, file).write_bytes(content)
            self.member = load_member(Path(folder), manifest, name)
        self.thread = ThreadPoolExecutor(1, initializer=torch.set_num_threads, initargs=(threads,))
        self.thread.submit(
            self.member.predict, np.zeros((64, 64, 3), np.uint8)
        ).result()  # compiles the kernels
        self.batched.set_max_batch_size(max_batch)

    async def __call__(self, image: Pixels) -> Detections:
        # A tile at a time, so that images take turns, and a cancelled call leaves no work behind.
        grid = windows(self.member.spec.tiling, image.shape[1], image.shape[0])
        found = [await self._predict(cut(image, window)) for window in grid]
        if len(found) == 1:
            return found[0]
        return await asyncio.to_thread(self.member.join_tiles, found, grid)

    async def time_tile(self, side: int) -> float:
        """The seconds that a blank square takes: the better of two tries, as the first is slow."""
        predict = partial(self.member.predict, np.zeros((side, side, 3), np.uint8))
        return min(await asyncio.wrap_future(self.thread.submit(timeit.repeat, predict, repeat=2, number=1)))

    async def _predict(self, tile: Pixels) -> Detections:
        result = await self.batched(tile)
        if isinstance(result, Exception):
            raise result
        return result

    @serve.batch(batch_wait_timeout_s=0)  # a batch is whatever came while the last one ran
    async def batched(self, images: list[Pixels]) -> Sequence[Detections | Exception]:
        return await asyncio.wrap_future(
            self.thread.submit(each_on_its_own, self.member.predict_batch, images)
        )


def each_on_its_own(
    predict: Callable[[list[Pixels]], list[Detections]], images: list[Pixels]
) -> Sequence[Detections | Exception]:
    """An exception would fail the whole batch, so it is returned in the slot of the image that caused it."""
    try:
        return predict(images)
    except Exception as error:
        return [error] if len(images) == 1 else [each_on_its_own(predict, [image])[0] for image in images]
