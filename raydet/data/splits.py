"""Carving out the splits that a data set lacks, without parting images that are alike."""

import logging
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from raydet.boxes import Floats, Ints
from raydet.data.dataset import SPLITS, Dataset, Sample
from raydet.data.pixels.similar import ALIKE, alike_pairs, signatures
from raydet.errors import UserError

log = logging.getLogger(__name__)

SHARES = {"val": 0.15, "test": 0.15}
LIKENESS = (ALIKE, 0.7, 0.9, 0.98)  # where one view chains all images together, only closer ones are tied
DRAWS = 300
ROBOFLOW_COPY = re.compile(r"\.rf\.[0-9a-f]+\.\w+$")  # augmented copies differ only in this


def carve(
    dataset: Dataset,
    source: Path,
    shares: Mapping[str, float] = SHARES,
    seed: int = 0,
    past: Mapping[str, str] = {},
) -> Dataset:
    """The data set with any missing val and test taken from train, or from the images in no split.

    An image in `past` goes to no later split than it names there, and holds back those that it is tied to.
    Otherwise the result depends only on the images, their labels and `seed`.
    """
    wanted = {split: share for split, share in shares.items() if share and split not in dataset.splits}
    origin = "train" if "train" in dataset.splits else None
    pool = sorted((sample for sample in dataset.samples if sample.split == origin), key=lambda one: one.name)
    if not pool or (origin and not wanted):
        return dataset
    chosen = _choose(pool, len(dataset.classes), wanted, seed, source, past)
    if chosen is None and "test" in wanted:
        kind = "new" if past else "unlike"
        log.warning("%s: too few %s images to spare a test split, so there is none.", source, kind)
        return carve(dataset, source, {**shares, "test": 0}, seed, past)
    if chosen is None and past:
        raise UserError(
            f"{source}: no val split can be carved out, as too few scenes are new to a member's starting "
            "weights. Add new ones, or the val images of the run that trained them."
        )
    if chosen is None:
        raise UserError(
            f"{source}: no val split can be carved out, as the images with objects are too few, or all of "
            "one group or near-duplicates. Add other scenes, or give your own splits."
        )
    dataset = replace(dataset, samples=tuple(chosen.get(sample.name, sample) for sample in dataset.samples))
    if wanted:
        counts = " and ".join(f"{len(dataset.split(split).samples)} {split}" for split in wanted)
        log.info("%s: carved out %s images, keeping groups and near-duplicates together.", source, counts)
    return dataset


def _choose(
    pool: Sequence[Sample],
    classes: int,
    wanted: Mapping[str, float],
    seed: int,
    source: Path,
    past: Mapping[str, str],
) -> dict[str, Sample] | None:
    found = signatures(pool)
    stated = [
        _same([sample.group for sample in pool]),
        _same([ROBOFLOW_COPY.sub("", one.name) for one in pool]),
    ]
    objects = (sample.objects[~sample.objects.difficult] for sample in pool)
    counts = np.array([[1, *np.bincount(one.labels, minlength=classes)] for one in objects])
    names = ["train", *wanted]
    ranks = [SPLITS.index(past.get(sample.name, "test")) for sample in pool]
    latest = np.searchsorted([SPLITS.index(name) for name in names], ranks, side="right") - 1
    for least in LIKENESS:
        groups = _components(len(pool), chain(stated, alike_pairs(found, least)))
        totals = np.zeros((groups.max() + 1, 1 + classes))
        np.add.at(totals, groups, counts)
        limits = np.full(len(totals), len(wanted))
        np.minimum.at(limits, groups, latest)
        places = _deal(totals, limits, np.array([1 - sum(wanted.values()), *wanted.values()]), seed)
        if places is None:
            continue
        if least != ALIKE:
            log.warning(
                "%s: most images show one view, so the splits share it and flatter the scores.", source
            )
        _, firsts, sizes = np.unique(groups, return_index=True, return_counts=True)
        return {
            sample.name: replace(
                sample,
                split=names[places[group]],
                group=pool[firsts[group]].group or pool[firsts[group]].name
                if sizes[group] > 1
                else sample.group,
            )
            for sample, group in zip(pool, groups, strict=True)
        }
    return None


def _same(keys: Sequence[str | None]) -> tuple[Ints, Ints]:
    """Each row, and the first row with its key."""
    first: dict[str, int] = {}
    return np.arange(len(keys)), np.array(
        [first.setdefault(key, i) if key else i for i, key in enumerate(keys)]
    )


def _components(count: int, links: Iterable[tuple[Ints, Ints]]) -> Ints:
    """Each row's group. Links are folded in as they come, since a fixed camera gives N * N of them."""
    groups = np.arange(count)
    for first, second in links:
        graph = coo_array((np.ones(len(first), dtype=bool), (groups[first], groups[second])), (count, count))
        groups = connected_components(graph, directed=False)[1][groups]
    return np.unique(groups, return_inverse=True)[1]


def _deal(totals: Floats, limits: Ints, shares: Floats, seed: int) -> Ints | None:
    """Each group's split: of many draws, the one whose images and classes come nearest to `shares`.

    `totals` has a row for each group: its images, then its objects of each class. `limits` has the
    last split that each may go to.
    """
    totals = totals[:, totals.any(axis=0)] / totals.sum(axis=0)[totals.any(axis=0)]
    rng, best, least = np.random.default_rng(seed), None, np.inf
    for _ in range(DRAWS):
        order = rng.permutation(len(totals))
        order = order[limits[order].argsort(kind="stable")]
        middles = totals[order, 0].cumsum() - totals[order, 0] / 2
        places = np.empty_like(order)
        last = np.arange(len(order)) - len(order) + len(shares)  # the last groups go one to each later split
        places[order] = np.maximum(np.searchsorted(shares.cumsum()[:-1], middles), last)
        places = np.minimum(places, limits)
        got = (places == np.arange(len(shares))[:, None]) @ totals
        if not got[:, 1:].any(axis=1).all() or (got[:, 0] < shares / 4).any() or got[0, 0] < shares[0] / 2:
            continue
        off, absent = abs(got - shares[:, None]), got[:, 1:] == 0
        cost = off[:, 0].sum() + off[:, 1:].mean(axis=1).sum() + absent.mean() + absent[0].sum()
        if cost < least:
            best, least = places, cost
    return best
