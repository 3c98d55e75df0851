"""A detector's scores, per class and overall. All are fractions."""

from collections.abc import Mapping, Sequence
from typing import Literal

from pydantic import BaseModel

from raydet.boxes import Detections
from raydet.metrics.calibration import laece
from raydet.metrics.curve import Curve
from raydet.metrics.matching import Matches, match, object_counts
from raydet.metrics.thresholds import best_thresholds, lasting_thresholds

IOUS = [percent / 100 for percent in range(50, 100, 5)]
LEARNT = 0.1  # the AP50 under which a class's boxes are of no use


class ClassScores(BaseModel):
    """AP, P, R and F1 are None for a class without objects, and LaECE for one without detections."""

    objects: int  # without the difficult ones
    detections: int
    threshold: float
    ap50: float | None = None
    ap50_11pt: float | None = None
    ap75: float | None = None
    ap50_95: float | None = None
    precision: float | None = None
    recall: float | None = None
    f1: float | None = None
    laece: float | None = None
    laece_operating: float | None = None


class Scores(BaseModel):
    """Means over the classes that have each figure. If none does, LaECE is None and the rest are 0."""

    map50: float  # area under the curve
    map50_11pt: float
    map75: float
    map50_95: float
    laece: float | None
    precision: float
    recall: float
    f1: float
    laece_operating: float | None
    operating_point: Literal["best F1", "stored thresholds"]  # of the four figures above
    per_class: dict[str, ClassScores]

    @property
    def has_objects(self) -> bool:
        return any(scores.objects for scores in self.per_class.values())

    @property
    def unlearnt(self) -> list[str]:
        """The classes whose objects are hardly ever found."""
        return [name for name, one in self.per_class.items() if one.ap50 is not None and one.ap50 < LEARNT]

    @property
    def learnt_nothing(self) -> bool:
        return all((one.ap50 or 0) < LEARNT for one in self.per_class.values())


def evaluate(
    truth: Sequence[Detections],
    found: Sequence[Detections],
    classes: Sequence[str],
    thresholds: Mapping[str, float] | None = None,
) -> Scores:
    """Score each image's detections against its objects. The labels of both index `classes`.

    P, R and F1 are at IoU 0.5 and each class's entry in `thresholds`, or else at its best F1 on these images.
    """
    matches, counts = match(truth, found), object_counts(Detections.concatenate(truth), len(classes))
    chosen = best_thresholds(matches, counts, classes) if thresholds is None else thresholds
    per_class = {
        name: _class_scores(matches.of_class(label), int(counts[label]), chosen[name])
        for label, name in enumerate(classes)
    }

    def mean(figure: str) -> float | None:
        values = [value for scores in per_class.values() if (value := getattr(scores, figure)) is not None]
        return sum(values) / len(values) if values else None

    return Scores(
        map50=mean("ap50") or 0,
        map50_11pt=mean("ap50_11pt") or 0,
        map75=mean("ap75") or 0,
        map50_95=mean("ap50_95") or 0,
        laece=mean("laece"),
        precision=mean("precision") or 0,
        recall=mean("recall") or 0,
        f1=mean("f1") or 0,
        laece_operating=mean("laece_operating"),
        operating_point="best F1" if thresholds is None else "stored thresholds",
        per_class=per_class,
    )


def own_thresholds(
    truth: Sequence[Detections], found: Sequence[Detections], classes: Sequence[str]
) -> dict[str, float]:
    """Thresholds from these images to score others at: each class's of best F1, if it has enough objects."""
    counts = object_counts(Detections.concatenate(truth), len(classes))
    return lasting_thresholds(match(truth, found), counts, classes)


def _class_scores(matches: Matches, objects: int, threshold: float) -> ClassScores:
    raw, targets = matches.targets()
    scores = ClassScores(
        objects=objects,
        detections=len(matches.scores),
        threshold=threshold,
        laece=laece(raw, targets),
        laece_operating=laece(raw, targets, threshold),
    )
    if objects:
        curves = {iou: Curve.of(matches, objects, iou) for iou in IOUS}
        scores.ap50, scores.ap50_11pt = curves[0.5].area(), curves[0.5].eleven_point()
        scores.ap75 = curves[0.75].area()
        scores.ap50_95 = sum(curve.area() for curve in curves.values()) / len(curves)
        scores.precision, scores.recall, scores.f1 = curves[0.5].at(threshold)
    return scores
