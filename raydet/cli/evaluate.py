"""`raydet eval`, and the options that it shares with `raydet fuse`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

import typer

from raydet.cli.tables import print_classes, print_scores
from raydet.errors import UserError

Labels = Annotated[Path, typer.Argument(help="A VOC or roLabelImg folder, or a CSV file.")]
Rename = Annotated[
    list[str] | None,
    typer.Option(metavar="OLD=NEW", help="Rename a class, or merge it into another. Repeatable."),
]
Ignore = Annotated[list[str] | None, typer.Option(metavar="NAME", help="Leave a class out. Repeatable.")]
Names = Annotated[
    Path | None,
    typer.Option(
        help="What numbers mean: classes.txt or data.yaml for YOLO text, annotations for COCO results."
    ),
]
CocoAngle = Annotated[
    Literal["detectron2", "mmrotate"] | None, typer.Option(help="Whose five-number boxes COCO results hold.")
]
Report = Annotated[Path | None, typer.Option(help="Also write a report to this HTML file.")]


def pairs(items: Sequence[str] | None, form: str) -> dict[str, str]:
    """`KEY=VALUE` arguments, which messages call `form`."""
    found: dict[str, str] = {}
    for item in items or ():
        key, _, value = (part.strip() for part in item.partition("="))
        if not key or not value:
            raise UserError(f"{item!r} is not of the form {form}. Write both sides, joined by '='.")
        if key in found:
            raise UserError(f"{key!r} is given twice as {form}. Give each name once.")
        found[key] = value
    return found


def evaluate(
    labels: Labels,
    predictions: Annotated[
        Path, typer.Argument(help="A CSV file, COCO results, or a folder of VOC, DOTA or YOLO text.")
    ],
    split: Annotated[
        str | None, typer.Option(help="train, val or test.", show_default="those that the predictions cover")
    ] = None,
    rename: Rename = None,
    ignore: Ignore = None,
    names: Names = None,
    coco_angle: CocoAngle = None,
    report: Report = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print every score as JSON.")] = False,
) -> None:
    """Score any detector's saved predictions."""
    from raydet import metrics
    from raydet.data.legend import Legend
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
        legend=Legend(names, coco_angle),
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
