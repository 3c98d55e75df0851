"""A member as a Serve deployment."""

import asyncio
import tempfile
import time
import timeit
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import ray
from ray import serve

from raydet.boxes import Detections
from raydet.bundle.manifest import Manifest
from raydet.cluster.resources import assigned_device
from raydet.data.pixels.images import Pixels
from raydet.data.pixels.tiles import cut, windows

PROBE_SECONDS = 60  # between two health checks that run the model


class MemberDeployment:
    def __init__(
        self, node: str, folder: Path, manifest: Manifest, name: str, threads: int, batch: int
    ) -> None:
        """Load the member `name` from a bundle's `folder` on the Ray node whose ID is `node`."""
        import torch  # here, so that only members load it

        from raydet.bundle import probe
        from raydet.bundle.folder import load_member

        with tempfile.TemporaryDirectory() as scratch:
            if node != ray.get_runtime_context().get_node_id():
                read = ray.remote(num_cpus=0, label_selector={"ray.io/node-id": node})(_read_files)
                for file, content in ray.get(read.remote(list(manifest.files(folder, name)))).items():
                    Path(scratch, file).write_bytes(content)
                folder = Path(scratch)
            self.member = load_member(folder, manifest, name, assigned_device())
        self.thread = ThreadPoolExecutor(1, initializer=torch.set_num_threads, initargs=(threads,))
        self.thread.submit(self.member.predict, np.zeros((64, 64, 3), np.uint8)).result()  # compiles kernels
        first_answer = self.thread.submit(probe.record, self.member).result()
        self.answers_as_at_first = partial(probe.agrees, self.member, first_answer, half=True)
        self.next_probe = time.monotonic() + PROBE_SECONDS
        self.batched.set_max_batch_size(batch)

    async def __call__(self, image: Pixels) -> Detections:
        # A tile at a time, so that images take turns, and a cancelled call leaves no work behind.
        grid = windows(self.member.spec.tiling, image.shape[1], image.shape[0])
        found = [await self._predict(cut(image, window)) for window in grid]
        if len(found) == 1:
            return found[0]
        return await asyncio.to_thread(self.member.join_tiles, found, grid)

    async def check_health(self) -> None:
        """Run the model on the probe image. Serve replaces a replica in which this fails or times out."""
        if time.monotonic() >= self.next_probe:
            if not await self._on_model_thread(self.answers_as_at_first):
                raise RuntimeError("The model no longer gives the answers that it started with.")
            self.next_probe = time.monotonic() + PROBE_SECONDS

    async def time_tile(self) -> float:
        """The seconds that a blank tile takes: the better of two tries, as the first is slow."""
        assert self.member.spec.tiling
        side = self.member.spec.tiling.size
        predict = partial(self.member.predict, np.zeros((side, side, 3), np.uint8))
        return min(await self._on_model_thread(partial(timeit.repeat, predict, repeat=2, number=1)))

    async def _predict(self, tile: Pixels) -> Detections:
        result = await self.batched(tile)
        if isinstance(result, Exception):
            self.next_probe = 0  # the fault may be the model's, not the image's
            raise result
        return result

    @serve.batch(batch_wait_timeout_s=0)  # a batch is whatever came while the last one ran
    async def batched(self, images: list[Pixels]) -> Sequence[Detections | Exception]:
        return await self._on_model_thread(partial(each_on_its_own, self.member.predict_batch, images))

    async def _on_model_thread(self, work: Callable[[], Any]) -> Any:
        return await asyncio.wrap_future(self.thread.submit(work))


def _read_files(files: list[Path]) -> dict[str, bytes]:
    return {file.name: file.read_bytes() for file in files}


def each_on_its_own(
    predict: Callable[[list[Pixels]], list[Detections]], images: list[Pixels]
) -> Sequence[Detections | Exception]:
    """Predict a batch. An exception is returned in the slot of its image, and fails no other."""
    try:
        return predict(images)
    except Exception as error:
        return [error] if len(images) == 1 else [each_on_its_own(predict, [image])[0] for image in images]
