"""What the workers of a training predict: val, test, and the empty images that they get wrong."""

import statistics
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import torch

from raydet.boxes import Detections
from raydet.data.dataset import Dataset, Sample
from raydet.data.pixels.images import Pixels, read_image
from raydet.detectors.protocol import Detector
from raydet.inference.member import Member
from raydet.training import group
from raydet.training.batches import Mistakes

AT_ONCE = {"cpu": 1, "cuda": 4}  # images
TIMED_IMAGES, TIMED_SECONDS = 8, 0.5  # whichever comes first
MISTAKES_KEPT = 3  # of an image


def predict(member: Member, samples: Sequence[Sample]) -> list[Detections]:
    """Each worker predicts a share of the images, and all get the boxes of all."""
    return group.share_out(lambda share: _predict_here(member, share), samples)


def seconds_an_image(member: Member, samples: Sequence[Sample]) -> float:
    """From a few of the images, with all workers at it. The median passes over any warming up."""
    seconds: list[float] = []
    for sample in samples[:: max(len(samples) // TIMED_IMAGES, 1)]:
        started = time.monotonic()
        _predict_here(member, [sample])
        seconds.append(time.monotonic() - started)
        if len(seconds) > 1 and sum(seconds[1:]) > TIMED_SECONDS:
            break
    return statistics.median_low(seconds) / group.size()


def find_mistakes(member: Member, train: Dataset, most: int, seed: int) -> Mistakes:
    """The highest-scored boxes on at most `most` of the images that have no object."""
    empty = [sample for sample in train.samples if not len(sample.objects)]
    drawn = [empty[index] for index in np.random.default_rng(seed).permutation(len(empty))[:most]]
    return {
        sample.name: found[:MISTAKES_KEPT]
        for sample, found in zip(drawn, predict(member, drawn), strict=True)
    }


def _predict_here(member: Member, samples: Sequence[Sample]) -> list[Detections]:
    """A GPU takes several images at once, while the next are decoded."""
    at_once = AT_ONCE[next(member.detector.parameters()).device.type]

    def read(sample: Sample) -> Pixels:
        assert sample.path, "checked before training"
        return read_image(sample.path, member.spec.levels)

    found: list[Detections] = []
    with ThreadPoolExecutor(at_once) as decoders:
        ahead = decoders.map(read, samples[:at_once])
        for end in range(at_once, len(samples) + at_once, at_once):
            images, ahead = list(ahead), decoders.map(read, samples[end : end + at_once])
            found += _in_memory(member, images)
    return found


def _in_memory(member: Member[Detector], images: list[Pixels]) -> list[Detections]:
    """Images that do not fit on the GPU together go one at a time."""
    if len(images) > 1:
        with suppress(torch.OutOfMemoryError):
            return member.predict_batch(images)
    return [member.predict(image) for image in images]
