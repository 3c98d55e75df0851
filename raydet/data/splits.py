"""Carving out the splits that a data set lacks, without parting images that are alike."""

import logging
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from raydet.boxes import Floats, Ints
from raydet.data.dataset import SPLITS, Dataset, Sample
from raydet.data.pixels.chains import chained
from raydet.data.pixels.similar import ALIKE, signatures
from raydet.data.pixels.survey import Survey
from raydet.errors import UserError

log = logging.getLogger(__name__)

SHARES = {"val": 0.15, "test": 0.15}
LIKENESS = (ALIKE, 0.7, 0.9, 0.98)  # where one view chains all images together, only closer ones are tied
COPIES = 0.999  # the last resort, as among very many frames of one view each has a close one by chance
MANY = 1000  # images
DRAWS = 300
ROBOFLOW_COPY = re.compile(r"\.rf\.[0-9a-f]+\.\w+$")  # augmented copies differ only in this


def carve(
    dataset: Dataset,
    source: Path,
    shares: Mapping[str, float] = SHARES,
    seed: int = 0,
    past: Mapping[str, str] = {},
    survey: Survey | None = None,
    as_read: Dataset | None = None,
) -> Dataset:
    """The data set with any missing val and test taken from train, or from the images in no split.

    An image in `past` goes to no later split than it names there, and holds back those that it is tied to.
    Otherwise the result depends only on the images, their labels and `seed`. `survey` has the images
    that were decoded before, and keeps those that are decoded here. `as_read` is the data set before its
    classes were changed: the splits follow its labels, so that such changes move no image.
    """
    wanted = {split: share for split, share in shares.items() if share and split not in dataset.splits}
    origin = "train" if "train" in dataset.splits else None
    pool = sorted((sample for sample in dataset.samples if sample.split == origin), key=lambda one: one.name)
    if not pool or (origin and not wanted):
        return dataset

    survey = survey or Survey()
    if as_read:
        objects = {sample.name: sample.objects for sample in as_read.samples}
        counted = [replace(sample, objects=objects[sample.name]) for sample in pool]
        dealer = _Dealer(counted, len(as_read.classes), survey, past, seed)
    else:
        dealer = _Dealer(pool, len(dataset.classes), survey, past, seed)
    for least, carved in _attempts(wanted, len(pool)):
        # With train and val of its own, a data set that cannot spare a test split stays as it is.
        chosen = {} if origin and not carved else dealer.choose(least, carved)
        if chosen is not None:
            break
    else:
        raise _no_val(source, bool(past))
    samples = (
        replace(one, split=chosen[one.name].split, group=chosen[one.name].group)
        if one.name in chosen
        else one
        for one in dataset.samples
    )
    result = replace(dataset, samples=tuple(samples))
    if as_read and not has_objects(result, ["train", *carved]):  # all of one split's are ignored
        return carve(dataset, source, shares, seed, past, survey)
    if carved != wanted:
        kind = "new" if past else "unlike"
        log.warning("%s: too few %s images to spare a test split, so there is none.", source, kind)
    if least != ALIKE:
        log.warning("%s: most images show one view, so the splits share it and flatter the scores.", source)
    if carved:
        counts = " and ".join(f"{len(result.split(split).samples)} {split}" for split in carved)
        log.info("%s: carved out %s images, keeping groups and near-duplicates together.", source, counts)
    return result


def has_objects(dataset: Dataset, splits: Collection[str]) -> bool:
    """Whether each of these splits, if it has images, has an object to find."""
    found = {sample.split for sample in dataset.samples if not sample.objects.difficult.all()}
    return all(split in found for split in dataset.splits if split in splits)


def deal_folds(
    dataset: Dataset, source: Path, count: int, seed: int = 0, survey: Survey | None = None
) -> list[set[str]]:
    """The names of the data set's images, in `count` like folds that part no group and no near-duplicates."""
    pool = sorted(dataset.samples, key=lambda one: one.name)
    dealer = _Dealer(pool, len(dataset.classes), survey or Survey(), {}, seed)
    for least, _ in _attempts({}, len(pool)):
        groups, totals = dealer.totals(least)
        places = _deal(totals, np.full(len(totals), count - 1), np.full(count, 1 / count), seed)
        if places is not None:
            return [
                {pool[row].name for row in np.flatnonzero(places[groups] == fold)} for fold in range(count)
            ]
    raise UserError(
        f"{source}: its images with objects are too few, or too much of one group, for {count} folds. "
        "Lower data.folds, or set it to null."
    )


def _attempts(wanted: dict[str, float], images: int) -> Iterator[tuple[float, dict[str, float]]]:
    """The likeness that ties images, and the splits to carve, from the best outcome to the worst."""
    without_test = {split: share for split, share in wanted.items() if split != "test"}
    for levels in (LIKENESS, [COPIES] if images >= MANY else []):
        for carved in [wanted, without_test] if "test" in wanted else [wanted]:
            for least in levels:
                yield least, carved


def _no_val(source: Path, inherited: bool) -> UserError:
    if inherited:
        return UserError(
            f"{source}: no val split can be carved out, as too few scenes are new to a member's starting "
            "weights. Add new ones, or the val images of the run that trained them."
        )
    return UserError(
        f"{source}: no val split can be carved out, as the images with objects are too few, or all of "
        "one group or near-duplicates. Add other scenes, or give your own splits."
    )


class _Dealer:
    """Deals a pool of images out to splits, in whole groups."""

    def __init__(
        self, pool: Sequence[Sample], classes: int, survey: Survey, past: Mapping[str, str], seed: int
    ) -> None:
        self.pool, self.seed = pool, seed
        objects = (sample.objects.labels[~sample.objects.difficult] for sample in pool)
        self.counts = np.array([[1, *np.bincount(labels, minlength=classes)] for labels in objects])
        self.latest = [SPLITS.index(past.get(sample.name, "test")) for sample in pool]
        self.stated = [
            _same([sample.group for sample in pool]),
            _same([ROBOFLOW_COPY.sub("", sample.name) for sample in pool]),
        ]
        self.signatures = signatures(pool, survey)
        self.alike: dict[float, Ints] = {0: np.zeros(len(pool), dtype=np.int64)}  # by likeness

    def choose(self, least: float, wanted: Mapping[str, float]) -> dict[str, Sample] | None:
        """The samples by name, with their splits and groups. None if no deal gives each split its share."""
        names, shares = ["train", *wanted], np.array([1 - sum(wanted.values()), *wanted.values()])
        groups, totals = self.totals(least)
        own_limits = np.searchsorted([SPLITS.index(name) for name in names], self.latest, side="right") - 1
        limits = np.full(len(totals), len(wanted))
        np.minimum.at(limits, groups, own_limits)
        if (places := _deal(totals, limits, shares, self.seed)) is None:
            return None
        dealt = zip(self.pool, places[groups], _group_names(self.pool, groups), strict=True)
        return {
            sample.name: replace(sample, split=names[place], group=group) for sample, place, group in dealt
        }

    def totals(self, least: float) -> tuple[Ints, Floats]:
        """Each image's group, and a row for each group: its images, then its objects of each class."""
        groups = self._groups(least)
        totals = np.zeros((groups.max() + 1, self.counts.shape[1]))
        np.add.at(totals, groups, self.counts)
        return groups, totals

    def _groups(self, least: float) -> Ints:
        if least not in self.alike:
            looser = max(level for level in self.alike if level < least)
            self.alike[least] = chained(self.signatures, least, within=self.alike[looser])
        return _components([*self.stated, self.alike[least]])


def _same(keys: Sequence[str | None]) -> Ints:
    """For each row, the first row with its key."""
    first: dict[str, int] = {}
    return np.array([first.setdefault(key, row) if key else row for row, key in enumerate(keys)])


def _components(ties: Sequence[Ints]) -> Ints:
    """Each row's group, numbered in the order of their first rows. Each of `ties` ties every row to one."""
    count, others = len(ties[0]), np.concatenate(ties)
    rows = np.tile(np.arange(count), len(ties))
    graph = coo_array((np.ones(len(rows), dtype=bool), (rows, others)), (count, count))
    return connected_components(graph, directed=False)[1]


def _group_names(pool: Sequence[Sample], groups: Ints) -> list[str | None]:
    """Each sample's group, called after its first sample. One that is alone keeps what it had."""
    _, firsts, sizes = np.unique(groups, return_index=True, return_counts=True)
    names = [
        (pool[first].group or pool[first].name) if size > 1 else pool[first].group
        for first, size in zip(firsts, sizes, strict=True)
    ]
    return [names[group] for group in groups]


def _deal(totals: Floats, limits: Ints, shares: Floats, seed: int) -> Ints | None:
    """Each group's split: of many draws, the one whose images and classes come nearest to `shares`.

    `totals` has a row for each group: its images, then its objects of each class. `limits` has the
    last split that each may go to.
    """
    present = totals.any(axis=0)
    parts = totals[:, present] / totals.sum(axis=0)[present]
    rng, best, least = np.random.default_rng(seed), None, np.inf
    for _ in range(DRAWS):
        places = _draw(parts[:, 0], limits, shares, rng)
        is_in_split = places == np.arange(len(shares))[:, None]
        if (cost := _cost(is_in_split @ parts, shares)) < least:
            best, least = places, cost
    return best


def _draw(sizes: Floats, limits: Ints, shares: Floats, rng: np.random.Generator) -> Ints:
    """Line the groups up at random, those that are held back first, and cut the line at the shares."""
    order = rng.permutation(len(sizes))
    order = order[limits[order].argsort(kind="stable")]
    middles = sizes[order].cumsum() - sizes[order] / 2
    by_share = np.searchsorted(shares.cumsum()[:-1], middles)
    at_least = np.arange(len(order)) - len(order) + len(shares)  # the last groups go one to each later split
    places = np.empty_like(order)
    places[order] = np.maximum(by_share, at_least)
    return np.minimum(places, limits)


def _cost(got: Floats, shares: Floats) -> float:
    """How far a draw is from `shares`, or infinity if it will not do.

    `got` has a row for each split, train first: its part of the images, then of each class's objects.
    """
    images, objects = got[:, 0], got[:, 1:]
    if not objects.any(axis=1).all() or (images < shares / 4).any() or images[0] < shares[0] / 2:
        return np.inf
    images_off = abs(images - shares).sum()
    objects_off = abs(objects - shares[:, None]).mean(axis=1).sum()
    absent = objects == 0
    return images_off + objects_off + absent.mean() + absent[0].sum()  # worst of all, a class is not in train
