"""Labels that are probably missing, of the wrong class or badly placed; and images worth labelling."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from raydet.boxes import Detections, Floats, intersection, iou
from raydet.data.pixels.similar import ALIKE, Signatures
from raydet.judging.opinion import SAME, Opinion

NEAR = 0.1  # the IoU from which a box is about a label, and not about something beside it
INSIDE = 0.7  # the share of a box that lies in another, of which it is then a part
UNSEEN = 0.1  # the most suspicion of a label that nothing finds: detectors miss many that are right
LEAST = 0.05  # of evidence, for a place on the list
# Evidence to these powers is suspicion. A box where no label is, is most often a false alarm; one that
# lies on a label has the label's word that something is there.
POWERS = {"wrong class": 0.5, "badly placed": 0.75, "not found": 1, "missing": 3}
BOXES_COUNTED = 3  # of an unlabelled image, so that a crowded one does not always lead


@dataclass(frozen=True)
class Suspect:
    image: int  # its row among the samples
    kind: str
    suspicion: float  # from 0 to 1
    label: Detections  # the one in doubt, or none
    box: Detections  # the ensemble's that speaks against it, or none
    agreement: float | None  # of the members, on that box


def suspects(truth: Sequence[Detections], opinions: Sequence[Opinion]) -> list[Suspect]:
    """The most suspect first. Each label is listed once at most."""
    found = (
        suspect
        for image, (objects, opinion) in enumerate(zip(truth, opinions, strict=True))
        for suspect in _in_one_image(image, objects, opinion)
    )
    listed = (
        replace(one, suspicion=one.suspicion ** POWERS[one.kind]) for one in found if one.suspicion >= LEAST
    )
    return sorted(listed, key=lambda one: -one.suspicion)


def _in_one_image(image: int, objects: Detections, opinion: Opinion) -> Iterator[Suspect]:
    found, strength = opinion.found, opinion.strength
    overlaps, alike = iou(objects.boxes, found.boxes), objects.labels[:, None] == found.labels
    fits = alike & (overlaps >= SAME)
    support = (fits * opinion.chance).max(axis=1, initial=0)
    shared = intersection(objects.boxes, found.boxes)
    holds = alike & (shared >= INSIDE * _areas(objects)[:, None])
    # A box around two labels has taken two objects for one.
    free = ~fits.any(axis=0) & _is_best_here(found) & (holds.sum(axis=0) < 2)

    def suspect(kind: str, suspicion: float, row: int | None, column: int | None) -> Suspect:
        label = objects[:0] if row is None else objects[row : row + 1]
        box = found[:0] if column is None else found[column : column + 1]
        agreement = None if column is None else float(opinion.agreement[column])
        return Suspect(image, kind, float(suspicion), label, box, agreement)

    # A free box speaks against a label by as much as it is surer than the boxes that fit the label.
    about = np.where(alike, overlaps >= NEAR, overlaps >= SAME) & free & ~objects.difficult[:, None]
    against = about * (strength - support[:, None]).clip(0) / (1 - support[:, None] / 2)
    used = np.zeros(len(found), dtype=bool)
    for row in np.flatnonzero(~objects.difficult).tolist():
        unseen = UNSEEN * (1 - support[row]) ** 4
        if against[row].max(initial=0) > unseen:
            used[column := int(against[row].argmax())] = True
            kind = "badly placed" if alike[row, column] else "wrong class"
            yield suspect(kind, against[row, column], row, column)
        else:
            yield suspect("not found", unseen, row, None)

    explained = ((alike & (shared >= INSIDE * _areas(found))) | (overlaps >= SAME)).any(axis=0)
    for column in np.flatnonzero(free & ~used & ~explained).tolist():
        # Between labels, a detector often puts a box that belongs to neither.
        yield suspect(
            "missing", strength[column] * (1 - overlaps[:, column].max(initial=0) / SAME), None, column
        )


def _areas(some: Detections) -> Floats:
    return some.boxes[:, 2] * some.boxes[:, 3]


def _is_best_here(found: Detections) -> np.ndarray:
    """Whether no better box, of any class, lies on each. `found` is in order, best first."""
    return np.triu(iou(found.boxes, found.boxes) >= SAME, 1).sum(axis=0) == 0


def worth_labelling(opinions: Sequence[Opinion], signatures: Signatures, most: int) -> list[Suspect]:
    """The images with the boxes of most doubt, each with the chief one. None is like an earlier one."""
    doubts = list(map(_doubt, opinions))
    worth = np.array([np.sort(doubt)[-BOXES_COUNTED:].sum() / BOXES_COUNTED for doubt in doubts])
    chosen, left = list[Suspect](), np.ones(len(opinions), dtype=bool)
    for image in np.argsort(-worth, kind="stable").tolist():
        if left[image] and len(chosen) < most:
            left &= signatures @ signatures[image] <= ALIKE
            opinion, chief = opinions[image], np.argsort(-doubts[image])[:1]
            agreement = float(opinion.agreement[chief[0]]) if len(chief) else None
            box = opinion.found[chief]
            chosen.append(Suspect(image, "unlabelled", float(worth[image]), box[:0], box, agreement))
    return chosen


def _doubt(opinion: Opinion) -> Floats:
    """From 0 to 1: highest for a box that is as likely true as not, and that the members disagree on."""
    chance = opinion.chance
    return 2 * chance * (1 - chance) * (2 - opinion.agreement)
