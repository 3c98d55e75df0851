"""`raydet eval`, and the options that it shares with `raydet fuse`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from raydet.cli.tables import print_classes, print_scores
from raydet.errors import UserError

Labels = Annotated[Path, typer.Argument(help="A VOC or roLabelImg folder, or a CSV file.")]
Rename = Annotated[
    list[str] | None,
    typer.Option(metavar="OLD=NEW", help="Rename a class, or merge it into another. Repeatable."),
]
Ignore = Annotated[list[str] | None, typer.Option(metavar="NAME", help="Leave a class out. Repeatable.")]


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
        Path, typer.Argument(help="A CSV file, or VOC result files: one, or their folder.")
    ],
    split: Annotated[
        str | None, typer.Option(help="train, val or test.", show_default="those that the predictions cover")
    ] = None,
    rename: Rename = None,
    ignore: Ignore = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print every score as JSON.")] = False,
) -> None:
    """Score any detector's saved predictions."""
    from raydet.metrics import evaluate_files

    scores = evaluate_files(
        labels, predictions, split=split, rename=pairs(rename, "OLD=NEW"), ignore=ignore or ()
    )
    if as_json:
        print(scores.model_dump_json(indent=2))
    else:
        print_classes(scores, "By class")
        print_scores({predictions.stem: scores}, "All classes")
