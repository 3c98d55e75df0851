from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from raydet.boxes import Detections
from raydet.config import TrainConfig
from raydet.data.dataset import Dataset, Sample
from raydet.data.pixels.resize import Resize
from raydet.training import loop
from raydet.training.batches import Epoch, steps_per_epoch

MISTAKE = Detections.of([40, 440, 20, 20, 0], scores=0.9)


@pytest.fixture
def mostly_empty(tmp_path):
    """Black images with one white patch, where `MISTAKE` is. Four of the 44 have an object elsewhere."""
    image = np.zeros((480, 480, 3), dtype=np.uint8)
    image[430:450, 30:50] = 255
    Image.fromarray(image).save(path := tmp_path / "image.png")
    objects = [Detections.of([300, 100, 30, 20, 0])] * 4 + [Detections.of()] * 40
    return Dataset(
        ("a",), tuple(Sample(str(i), one, path, (480, 480)) for i, one in enumerate(objects)), False
    )


def test_an_epoch_shows_every_object_and_most_often_the_mistakes(mostly_empty):
    config, shown = TrainConfig(empty_share=0.5), Counter()
    for number in range(50):
        epoch = Epoch(mostly_empty, Resize(), config, number, mistakes={"7": MISTAKE})
        assert len(epoch) == steps_per_epoch(mostly_empty, config) == 2
        shown.update(sample.name for sample, _ in epoch.items)
    assert [shown[name] for name in "0123"] == [50] * 4
    assert shown["7"] > 40
    assert 0 < max(shown[str(name)] for name in range(8, 44)) < 15


def test_crops_seek_out_a_mistake_and_do_not_label_it(mostly_empty):
    one = replace(mostly_empty, samples=mostly_empty.samples[7:8])
    config = TrainConfig(augment={"crop": 96, "near_objects": 1, "brightness": 0})
    for number in range(5):
        images, targets = Epoch(one, Resize(), config, number, mistakes={"7": MISTAKE})[0]
        assert (images.flatten(1).max(dim=1).values == 255).all()
        assert not any(map(len, targets))


def test_the_loop_looks_for_mistakes_and_keeps_them_over_a_restart(make_job, monkeypatch):
    job = make_job("rcnn", "train.epochs=3", "train.empty_share=0.25")
    empty = [one.name for one in job.dataset.split("train").samples[3:]]
    samples = (
        replace(one, objects=Detections.of()) if one.name in empty else one for one in job.dataset.samples
    )
    job, given = replace(job, dataset=replace(job.dataset, samples=tuple(samples))), {}

    def epoch(*arguments, **options):
        given[arguments[3]] = sorted(name for name, found in options["mistakes"].items() if len(found))
        return Epoch(*arguments, **options)

    monkeypatch.setattr(loop, "Epoch", epoch)
    loop.work(replace(job, pause=1), torch.device("cpu"))
    loop.work(job, torch.device("cpu"))
    assert given == {1: [], 2: sorted(empty), 3: sorted(empty)}
