"""The forward and backward passes of one step: a batch goes through in as many parts as memory demands."""

import gc
import math
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from raydet.boxes import Detections
from raydet.config import TrainConfig
from raydet.detectors.protocol import Detector
from raydet.training import group
from raydet.training.replay import Replay, has_room
from raydet.training.sync_norm import SyncedNorms

STEADY_STEPS = 10
ONE_BUCKET_MB = 1 << 20


class Passes:
    """`micro_batch` is the most images in a pass. It halves when a lone worker runs out of GPU memory."""

    def __init__(self, detector: Detector, config: TrainConfig, device: torch.device) -> None:
        self.detector, self.micro_batch = detector, config.micro_batch
        # Several workers average their gradients through hooks, which a replay would pass by.
        self._replayable = detector.replayable() if device.type == "cuda" and group.size() == 1 else None
        self._replay: Replay | None = None
        self._shapes: Counter[torch.Size] = Counter()
        self._parallel = None
        if group.size() > 1:
            self._parallel = DistributedDataParallel(
                SyncedNorms(detector) if config.sync_norm else detector,
                find_unused_parameters=True,  # a batch without objects leaves the box layers unused
                # An earlier bucket would be sent between two norms' exchanges, and not on every worker alike.
                bucket_cap_mb=ONE_BUCKET_MB if config.sync_norm else None,
            )

    def run(
        self, images: Tensor, targets: Sequence[Detections], scale: Callable[[Tensor], Tensor], settled: bool
    ) -> dict[str, Tensor]:
        """Add the gradients of the `scale`d loss to the parameters' empty ones, and return the losses.

        `settled` says that the layers' settings will change no more. Several workers cannot try again after
        running out of memory, as the others wait in the middle of a pass: they get PyTorch's error.
        """
        while True:
            try:
                self._record_when_steady(images, settled)
                return self._accumulate(images, targets, scale)
            except torch.OutOfMemoryError:
                if self._parallel or not (self._replay or self.halved(len(images))):
                    raise
            # Out here, the error no longer holds the failed pass's tensors.
            if self._replay and self._replayable:
                self._replayable.forward, self._replay = self._replay.eager, None
            else:
                self.micro_batch = self.halved(len(images))
            self._replayable = None
            self.detector.zero_grad()
            self.detector.forget_step()
            gc.collect()
            torch.cuda.empty_cache()

    def halved(self, batch: int) -> int | None:
        """The next `micro_batch` to try for so many images, or None if they go one at a time already."""
        largest = math.ceil(batch / self._parts(batch))
        return math.ceil(largest / 2) if largest > 1 else None

    def _parts(self, batch: int) -> int:
        return math.ceil(batch / (self.micro_batch or batch))

    def _accumulate(
        self, images: Tensor, targets: Sequence[Detections], scale: Callable[[Tensor], Tensor]
    ) -> dict[str, Tensor]:
        batch, parts, network = len(images), self._parts(len(images)), self._parallel or self.detector
        shares = []
        for start, end in pairwise(batch * part // parts for part in range(parts + 1)):
            with self._parallel.no_sync() if self._parallel and end < batch else nullcontext():
                losses = network(images[start:end], targets[start:end])
                share = torch.stack(list(losses.values())) * ((end - start) / batch)
                scale(share.sum()).backward()
            shares.append(share.detach())
        return dict(zip(losses, sum(shares[1:], shares[0]), strict=True))

    def _record_when_steady(self, images: Tensor, settled: bool) -> None:
        """Replay the network if most batches have this shape, and go through whole: a replay cannot add."""
        part: nn.Module | None = self._replayable
        if part is None or self._replay:
            return
        self._shapes[images.shape] += 1
        if settled and self._shapes[images.shape] > max(STEADY_STEPS, self._shapes.total() / 2):
            if self._parts(len(images)) == 1 and has_room(images.device):
                with suppress(torch.OutOfMemoryError):  # the batch has fitted without graphs
                    part.forward = self._replay = Replay(part, images)
            if not self._replay:
                self._replayable = None
                self.detector.zero_grad()
