"""A member as a Serve deployment. One call answers for all its views."""

import asyncio
import tempfile
import time
import timeit
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import ray
from ray import serve

from raydet.boxes import Detections
from raydet.bundle import probe
from raydet.bundle.folder import load_member
from raydet.bundle.manifest import Manifest
from raydet.data.pixels.images import Pixels
from raydet.data.pixels.tiles import cut, windows
from raydet.views import view_key, views_by_member

PROBE_SECONDS = 60  # between two health checks that run the model

Found = dict[str, Detections]  # an image's boxes, by the fusion's name for each view
T = TypeVar("T")


class MemberDeployment:
    def __init__(
        self,
        node: str,
        folder: Path,
        manifest: Manifest,
        name: str,
        threads: int,
        batch: int,
        half: bool = False,
    ) -> None:
        """Load the member `name` from a bundle's `folder` on the Ray node whose ID is `node`."""
        with tempfile.TemporaryDirectory() as scratch:
            if node != ray.get_runtime_context().get_node_id():
                read = ray.remote(num_cpus=0, label_selector={"ray.io/node-id": node})(_read_files)
                for file, content in ray.get(read.remote(list(manifest.files(folder, name)))).items():
                    Path(scratch, file).write_bytes(content)
                folder = Path(scratch)
            device = "auto" if ray.get_gpu_ids() else "cpu"  # one that was given none still sees them all
            self.member = load_member(folder, manifest, name, device, half, threads)
        views = views_by_member(manifest.fusion.members)[name]
        self.views = {view_key(name, view): self.member.viewed(view) for view in views}
        self.thread = ThreadPoolExecutor(1)
        self.thread.submit(
            self._predict_views, [np.zeros((64, 64, 3), np.uint8)]
        ).result()  # compiles kernels
        first_answer = self.thread.submit(probe.record, self.member).result()
        self.answers_as_at_first = partial(probe.agrees, self.member, first_answer, probe.HALF)
        self.next_probe = time.monotonic() + PROBE_SECONDS
        self.batched.set_max_batch_size(batch)

    async def __call__(self, image: Pixels) -> Found:
        # A tile at a time, so that images take turns, and a cancelled call leaves no work behind.
        grid = windows(self.member.spec.tiling, image.shape[1], image.shape[0])
        found = [await self._predict(cut(image, window)) for window in grid]
        if len(found) == 1:
            return found[0]
        return {
            key: await asyncio.to_thread(self.member.join_tiles, [tile[key] for tile in found], grid)
            for key in self.views
        }

    async def check_health(self) -> None:
        """Run the model on the probe image. Serve replaces a replica in which this fails or times out."""
        if time.monotonic() >= self.next_probe:
            if not await self._on_model_thread(self.answers_as_at_first):
                raise RuntimeError("The model no longer gives the answers that it started with.")
            self.next_probe = time.monotonic() + PROBE_SECONDS

    async def time_tile(self) -> float:
        """The seconds that a blank tile takes in all views: the better of two tries, as the first is slow."""
        assert self.member.spec.tiling
        side = self.member.spec.tiling.size
        predict = partial(self._predict_views, [np.zeros((side, side, 3), np.uint8)])
        return min(await self._on_model_thread(partial(timeit.repeat, predict, repeat=2, number=1)))

    async def _predict(self, tile: Pixels) -> Found:
        result = await self.batched(tile)
        if isinstance(result, Exception):
            self.next_probe = 0  # the fault may be the model's, not the image's
            raise result
        return result

    @serve.batch(batch_wait_timeout_s=0)  # a batch is whatever came while the last one ran
    async def batched(self, images: list[Pixels]) -> Sequence[Found | Exception]:
        return await self._on_model_thread(partial(each_on_its_own, self._predict_views, images))

    def _predict_views(self, images: list[Pixels]) -> list[Found]:
        by_view = [view.predict_batch(images) for view in self.views.values()]
        return [dict(zip(self.views, found, strict=True)) for found in zip(*by_view, strict=True)]

    async def _on_model_thread(self, work: Callable[[], Any]) -> Any:
        return await asyncio.wrap_future(self.thread.submit(work))


def _read_files(files: list[Path]) -> dict[str, bytes]:
    return {file.name: file.read_bytes() for file in files}


def each_on_its_own(
    predict: Callable[[list[Pixels]], list[T]], images: list[Pixels]
) -> Sequence[T | Exception]:
    """Predict a batch. An exception is returned in the slot of its image, and fails no other."""
    try:
        return predict(images)
    except Exception as error:
        return [error] if len(images) == 1 else [each_on_its_own(predict, [image])[0] for image in images]
