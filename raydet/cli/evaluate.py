"""`raydet eval`."""

from pathlib import Path
from typing import Annotated

import typer

from raydet.cli.options import (
    CocoAngle,
    Device,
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
from raydet.cli.tables import print_alarms, print_classes, print_gains, print_scores
from raydet.errors import UserError


def evaluate(
    labels: Labels,
    sources: Annotated[
        list[str],
        typer.Argument(
            metavar="SOURCE...",
            help="A bundle, a run folder, or predictions: a CSV file, COCO results, or a folder or zip of "
            "VOC, DOTA or YOLO text. Several are compared with the first.",
        ),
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
    device: Device = "auto",
    as_json: Annotated[bool, typer.Option("--json", help="Print every score as JSON.")] = False,
) -> None:
    """Score a bundle, a run or any detector's saved predictions, or compare several."""
    from raydet.data.io.legend import Legend
    from raydet.files import protect
    from raydet.judging.evaluate import compare, read_sources

    if report:
        if len(sources) > 1:
            raise UserError("A report is of one source. Give one, or leave --report out.")
        protect(filter(None, [labels, *map(Path, sources), names]), report)
    legend = Legend(
        names, coco_angle, format=format, encoding=encoding, images=images, image_size=size(image_size)
    )
    judged = read_sources(
        labels, sources, split, pairs(rename, "OLD=NEW"), ignore or (), legend, bool(report), device
    )
    result = compare(judged)
    if len(sources) > 1:
        if as_json:
            print(result.model_dump_json(indent=2))
        else:
            print_scores(result.scores, f"On {result.images} images")
            print_alarms(result.alarms)
            print_gains(result)
        return
    [(path, one)] = judged.items()
    name, scores = path if one.thresholds else Path(path).stem, result.scores[path]
    if report:
        from raydet.report import study_detector, write_report

        write_report(report, study_detector(name, one.dataset, one.found, one.thresholds))
    if as_json:
        print(scores.model_dump_json(indent=2))
    else:
        print_classes(scores, "By class")
        print_scores({name: scores}, "All classes")
        print_alarms({name: result.alarms[path]})
