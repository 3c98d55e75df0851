"""`raydet eval`."""

from pathlib import Path
from typing import Annotated

import typer

from raydet.cli.options import (
    CocoAngle,
    Encoding,
    Ignore,
    Images,
    ImageSize,
    LabelFormat,
    Labels,
    Names,
    Rename,
    Report,
    pairs,
    size,
)
from raydet.cli.tables import print_classes, print_scores


def evaluate(
    labels: Labels,
    predictions: Annotated[
        Path, typer.Argument(help="A CSV file, COCO results, or a folder or zip of VOC, DOTA or YOLO text.")
    ],
    split: Annotated[
        str | None, typer.Option(help="train, val or test.", show_default="those that the predictions cover")
    ] = None,
    rename: Rename = None,
    ignore: Ignore = None,
    names: Names = None,
    coco_angle: CocoAngle = None,
    format: LabelFormat = None,
    encoding: Encoding = None,
    images: Images = None,
    image_size: ImageSize = None,
    report: Report = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print every score as JSON.")] = False,
) -> None:
    """Score any detector's saved predictions."""
    from raydet import metrics
    from raydet.data.io.legend import Legend
    from raydet.files import protect
    from raydet.metrics.saved import read_detector

    if report:
        protect(filter(None, [labels, predictions, names]), report)
    dataset, found = read_detector(
        labels,
        predictions,
        split=split,
        rename=pairs(rename, "OLD=NEW"),
        ignore=ignore or (),
        legend=Legend(
            names, coco_angle, format=format, encoding=encoding, images=images, image_size=size(image_size)
        ),
        twins=bool(report),
    )
    scores = metrics.evaluate(dataset.truth, found, dataset.classes)
    if report:
        from raydet.report import study_detector, write_report

        write_report(report, study_detector(predictions.stem, dataset, found))
    if as_json:
        print(scores.model_dump_json(indent=2))
    else:
        print_classes(scores, "By class")
        print_scores({predictions.stem: scores}, "All classes")
