"""`raydet data check`: what a data set holds, and what is wrong with it."""

from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np
from pydantic import BaseModel

from raydet.boxes import Detections, as_written, from_xyxy, intersection, nms
from raydet.data.classes import lookalikes
from raydet.data.dataset import UNSPLIT, Dataset, Sample
from raydet.data.faults import listing
from raydet.data.io.groups import leaking_groups
from raydet.data.pixels.similar import with_twins
from raydet.data.pixels.survey import Survey
from raydet.errors import UserError

DOUBLED = 0.95  # IoU

Spread = tuple[float, float, float]  # the 5th, 50th and 95th percentiles


class ClassSummary(BaseModel):
    boxes: int
    difficult: int
    long_side: Spread
    short_side: Spread
    angle_deg: Spread


class SplitSummary(BaseModel):
    images: int
    empty_images: int
    leaking_images: int = 0  # near-duplicates of an earlier split's, or of a group that is in one too
    boxes: int
    image_sizes: dict[str, int]  # such as "640x512", the commonest first
    classes: dict[str, ClassSummary]


class Problem(BaseModel):
    kind: str
    image: str | None = None
    detail: str


class Check(BaseModel):
    classes: list[str]
    oriented: bool
    splits: dict[str, SplitSummary]
    problems: list[Problem]


def check_dataset(dataset: Dataset) -> Check:
    """Summarise a data set and list its problems. Each image is decoded once."""
    survey, problems = Survey(), []
    sizes = {sample.name: sample.size for sample in dataset.samples}
    for sample, image in zip(dataset.samples, survey.of(dataset.samples), strict=True):
        if image is None:
            problems.append(
                Problem(kind="missing image", image=sample.name, detail="has labels but no image file")
            )
        elif isinstance(image, UserError):
            detail = str(image).removeprefix(f"{sample.path}: ")
            problems.append(Problem(kind="unreadable image", image=sample.name, detail=detail))
        else:
            sizes[sample.name] = image.size
            if sample.size not in (None, image.size):
                detail = size_mismatch(sample, image.size)
                problems.append(Problem(kind="wrong size", image=sample.name, detail=detail))
    by_split = defaultdict(list)
    for sample in dataset.samples:
        by_split[sample.split or UNSPLIT].append(sample)
        problems += _box_problems(sample, sizes[sample.name], dataset.classes)
    splits = {
        name: _summary(by_split[name], sizes, dataset.classes)
        for name in (*dataset.splits, UNSPLIT)
        if name in by_split
    }
    twinned = with_twins(dataset, survey)
    for split, count in _leaking(twinned).items():
        splits[split].leaking_images = count
    if not any(split.boxes for split in splits.values()):
        problems.append(
            Problem(kind="no boxes", detail="no image has a box. Check the labels' folder and --format")
        )
    problems += [*_class_problems(dataset, splits), *_split_problems(twinned)]
    problems += [Problem(kind="note", detail=note) for note in dataset.notes]
    return Check(classes=list(dataset.classes), oriented=dataset.oriented, splits=splits, problems=problems)


def size_mismatch(sample: Sample, size: tuple[int, int]) -> str:
    assert sample.size
    turned = " (it has an EXIF rotation, or was turned)" if sample.size == size[::-1] else ""
    return "is {}x{}{}, but its labels are for {}x{}".format(*size, turned, *sample.size)


def _box_problems(
    sample: Sample, size: tuple[int, int] | None, classes: tuple[str, ...]
) -> Iterator[Problem]:
    objects = sample.objects
    flat, doubled = objects.boxes[:, 3] < 1, np.ones(len(objects), dtype=bool)
    doubled[nms(objects.boxes, objects.scores, DOUBLED)] = False
    outside = np.zeros_like(flat)
    if size:
        outside = ~flat & (intersection(objects.boxes, from_xyxy([0, 0, *size]))[:, 0] == 0)
    for kind, rows, cause in [
        ("degenerate box", flat, "is under a pixel wide"),
        ("doubled box", doubled, "lies on an earlier box"),
        ("box outside image", outside, "is wholly outside the image"),
    ]:
        for row in np.flatnonzero(rows):
            cx, cy, w, h, _ = objects.boxes[row]
            box = f"the {w:.4g}x{h:.4g} {classes[objects.labels[row]]!r} at ({cx:.0f}, {cy:.0f})"
            yield Problem(kind=kind, image=sample.name, detail=f"{box} {cause}")


def _class_problems(dataset: Dataset, splits: dict[str, SplitSummary]) -> Iterator[Problem]:
    for names in lookalikes(dataset.classes):
        yield Problem(
            kind="similar class names", detail=f"{listing(names)} differ only in case or punctuation"
        )
    for split in dataset.splits:
        for name in dataset.classes:
            own = splits[split].classes.get(name)
            if own is None or own.boxes == own.difficult:
                yield Problem(kind=f"class absent from {split}", detail=repr(name))


def _split_problems(dataset: Dataset) -> Iterator[Problem]:
    split_of = {sample.name: sample.split for sample in dataset.samples}
    for sample in dataset.samples:
        if sample.twin:
            detail = f"in {sample.split}, is a near-duplicate of {sample.twin!r} in {split_of[sample.twin]}"
            yield Problem(kind="duplicate across splits", image=sample.name, detail=detail)
        if dataset.splits and not sample.split:
            yield Problem(kind="image in no split", image=sample.name, detail="is in no split")
    for group in leaking_groups(dataset):
        yield Problem(kind="group across splits", detail=repr(group))


def _leaking(dataset: Dataset) -> dict[str, int]:
    counts, earlier = {}, set[str | None]()
    for split in dataset.splits:
        samples = dataset.split(split).samples
        counts[split] = sum(bool(sample.twin or sample.group in earlier) for sample in samples)
        earlier |= {sample.group for sample in samples if sample.group}
    return counts


def _summary(
    samples: list[Sample], sizes: dict[str, tuple[int, int] | None], classes: tuple[str, ...]
) -> SplitSummary:
    objects, summaries = Detections.concatenate(sample.objects for sample in samples), {}
    for label in np.unique(objects.labels):
        own = objects[objects.labels == label]
        values = np.column_stack([own.boxes[:, 2:4], np.degrees(as_written(own.boxes)[:, 4])])
        long, short, angle = np.percentile(values, [5, 50, 95], axis=0, method="nearest").round(1).T.tolist()
        summaries[classes[label]] = ClassSummary(
            boxes=len(own), difficult=own.difficult.sum(), long_side=long, short_side=short, angle_deg=angle
        )
    known = Counter("{}x{}".format(*size) for sample in samples if (size := sizes[sample.name]))
    return SplitSummary(
        images=len(samples),
        empty_images=sum(not len(sample.objects) for sample in samples),
        boxes=len(objects),
        image_sizes=dict(known.most_common()),
        classes=summaries,
    )
