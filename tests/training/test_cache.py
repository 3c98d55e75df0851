import os
import resource
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch

from raydet.config import AugmentConfig, TrainConfig
from raydet.data.io.labels import read_dataset
from raydet.data.pixels.images import read_image
from raydet.data.pixels.resize import Resize
from raydet.data.pixels.scenes import write_scenes
from raydet.data.pixels.tiles import Tiling
from raydet.training import batches, cache
from raydet.training.batches import Epoch
from raydet.training.cache import Cache, Decoded


@pytest.fixture
def dataset(tmp_path, monkeypatch):
    monkeypatch.setenv("RAYDET_CACHE", str(tmp_path / "cache"))
    write_scenes(tmp_path / "scenes", {"train": 3}, size=224)
    read = read_dataset(tmp_path / "scenes")
    return replace(read, samples=tuple(replace(sample, size=(224, 224)) for sample in read.samples))


@pytest.fixture
def decodings(monkeypatch):
    paths, read = [], batches.read_image
    monkeypatch.setattr(batches, "read_image", lambda path, levels: paths.append(path) or read(path, levels))
    return paths


def tiles(dataset, decoded=None):
    config, tiling = TrainConfig(augment=AugmentConfig(mosaic=0.5)), Tiling(size=96, overlap=0.25)
    epoch = Epoch(dataset, Resize(), config, 1, tiling=tiling, cache=Cache(room=0), decoded=decoded)
    return torch.cat([epoch[step][0] for step in range(len(epoch))])


def test_each_image_is_decoded_once_and_gives_the_same_tiles(dataset, decodings, tmp_path):
    found = tiles(dataset, Decoded(dataset.samples))
    assert len(decodings) == 3
    assert torch.equal(found, tiles(dataset))
    assert len(decodings) > 20
    assert not list((tmp_path / "cache").iterdir())


def test_a_forked_loader_fills_the_file_for_the_others(dataset, decodings):
    decoded = Decoded(dataset.samples)
    if (child := os.fork()) == 0:
        try:
            for sample in dataset.samples:
                decoded.tile(sample, np.array([0, 0, 1, 1]), partial(read_image, sample.path))
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    found = tiles(dataset, decoded)
    assert not decodings
    assert torch.equal(found, tiles(dataset))


@pytest.mark.parametrize("lack", ["space", "folder", "permission"])
def test_without_a_disk_to_use_tiles_are_decoded(dataset, decodings, monkeypatch, tmp_path, lack):
    if lack == "space":
        monkeypatch.setattr(cache, "DISK_SHARE", -1)
    elif lack == "permission":
        monkeypatch.setenv("RAYDET_TILE_CACHE_GB", "0")
    else:
        (tmp_path / "cache").write_text("a file")
    found = tiles(dataset, Decoded(dataset.samples))
    assert len(decodings) > 20
    assert torch.equal(found, tiles(dataset))


def test_the_file_keeps_to_its_limit(dataset, monkeypatch):
    limit = 1.5 * 3 * np.prod(dataset.samples[0].size)
    monkeypatch.setenv("RAYDET_TILE_CACHE_GB", str(limit / 1e9))
    decoded = Decoded(dataset.samples)
    assert torch.equal(tiles(dataset, decoded), tiles(dataset))
    assert limit / 2 < os.fstat(decoded.file.fileno()).st_size <= limit


def test_a_failed_write_gives_all_the_space_back(dataset):
    decoded, limits = Decoded(dataset.samples), resource.getrlimit(resource.RLIMIT_FSIZE)
    right, first = tiles(dataset), dataset.samples[0]
    decoded.tile(first, np.array([0, 0, 1, 1]), partial(read_image, first.path))
    resource.setrlimit(resource.RLIMIT_FSIZE, (os.fstat(decoded.file.fileno()).st_size + 100, limits[1]))
    try:
        found = tiles(dataset, decoded)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert torch.equal(found, right)
    assert os.fstat(decoded.file.fileno()).st_size == 1
