"""The options that several commands share."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from raydet import hints
from raydet.errors import UserError

Labels = Annotated[Path, typer.Argument(help="A data set's folder or zip, or a label file.")]
Rename = Annotated[
    list[str] | None,
    typer.Option(metavar="OLD=NEW", help="Rename a class, or merge it into another. Repeatable."),
]
Ignore = Annotated[list[str] | None, typer.Option(metavar="NAME", help="Leave a class out. Repeatable.")]
Names = Annotated[
    Path | None,
    typer.Option(
        help="What numbers mean: classes.txt or data.yaml for a YOLO's results, else COCO's annotations."
    ),
]
CocoAngle = Annotated[hints.CocoAngle | None, typer.Option(help="Whose five-number boxes COCO files hold.")]
LabelFormat = Annotated[
    hints.Format | None, typer.Option("--format", help="The labels' format.", show_default="recognised")
]
Encoding = Annotated[
    str | None,
    typer.Option(help="Of text that is not Unicode, such as gbk or cp1251.", show_default="guessed"),
]
Images = Annotated[Path | None, typer.Option(help="The images' folder, if it is not near the labels.")]
ImageSize = Annotated[
    str | None, typer.Option(metavar="WxH", help="The size of images that are missing, such as 640x512.")
]
GroupPattern = Annotated[
    str | None,
    typer.Option(metavar="REGEX", help="Images in whose names it finds the same text are a group."),
]
Device = Annotated[
    str, typer.Option(metavar="auto|cpu|cuda|cuda:N", help="Where to compute. auto takes a GPU if one works.")
]
Report = Annotated[Path | None, typer.Option(help="Also write a report to this HTML file.")]


def size(text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    if match := re.fullmatch(r"\s*([1-9]\d{0,6})\s*[xX*,\N{MULTIPLICATION SIGN}]\s*([1-9]\d{0,6})\s*", text):
        return int(match[1]), int(match[2])
    raise UserError(f"--image-size {text}: not a size. Write the width and height, such as 640x512.")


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
