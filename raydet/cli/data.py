"""`raydet data check` and `raydet data convert`."""

from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from raydet.cli.options import (
    CocoAngle,
    Encoding,
    GroupPattern,
    Ignore,
    Images,
    ImageSize,
    LabelFormat,
    Labels,
    Names,
    Rename,
    pairs,
    size,
)
from raydet.cli.tables import print_table
from raydet.errors import UserError
from raydet.hints import LOCAL_FILES, Hints, Target

if TYPE_CHECKING:
    from raydet.data.check import Check

app = typer.Typer(help="Audit, convert and review labels.", no_args_is_help=True)

SHOWN = 3  # more problems of one kind make one line


@app.command()
def check(
    path: Labels,
    sheet: Annotated[Path, typer.Option(help="The contact sheet to draw.")] = Path("contact-sheet.boxes.jpg"),
    strict: Annotated[
        bool, typer.Option("--strict", help="Exit with status 1 if there is a problem.")
    ] = False,
    every: Annotated[bool, typer.Option("--all", help="List every problem.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print everything as JSON.")] = False,
    format: LabelFormat = None,
    encoding: Encoding = None,
    images: Images = None,
    image_size: ImageSize = None,
    names: Names = None,
    coco_angle: CocoAngle = None,
    group_pattern: GroupPattern = None,
    rename: Rename = None,
    ignore: Ignore = None,
) -> None:
    """Show what a data set holds, and what is wrong with it."""
    from raydet.data.check import check_dataset
    from raydet.data.io.labels import read_dataset
    from raydet.data.names import DRAWN
    from raydet.data.pixels.sheet import write_sheet
    from raydet.files import protect

    if sheet.suffix.lower() not in (".jpg", ".jpeg", ".png"):
        raise UserError(f"{sheet}: the contact sheet is a picture. Name a .jpg or .png file.")
    hints = Hints(
        names,
        coco_angle,
        format=format,
        encoding=encoding,
        images=images,
        image_size=size(image_size),
        group_pattern=group_pattern,
    )
    dataset = read_dataset(
        path, rename=pairs(rename, "OLD=NEW"), ignore=ignore or (), hints=hints, warn=False
    )
    if not sheet.name.endswith(DRAWN):  # such a file is never read as data
        protect([path, *(sample.path for sample in dataset.samples if sample.path)], sheet)
    result = check_dataset(dataset)
    if as_json:
        print(result.model_dump_json(indent=2))
    else:
        _print_check(result, None if every else SHOWN)
    if write_sheet(sheet, dataset):
        typer.echo(f"Contact sheet  {sheet}", err=as_json)
    if strict and result.problems:
        raise typer.Exit(1)


@app.command()
def convert(
    path: Labels,
    to: Annotated[Target, typer.Option(help="The format to write.")],
    out: Annotated[
        Path, typer.Option(help="A file for csv, label-studio and coco (.json), else a new folder.")
    ],
    carve: Annotated[bool, typer.Option("--carve", help="Carve out missing splits, as `run` does.")] = False,
    predictions: Annotated[
        Path | None, typer.Option(help="For label-studio: saved predictions to show beside the labels.")
    ] = None,
    min_score: Annotated[float, typer.Option(help="For label-studio: leave out weaker predictions.")] = 0,
    url_prefix: Annotated[
        str, typer.Option(help="For label-studio: what comes before an image's name in its address.")
    ] = LOCAL_FILES,
    format: LabelFormat = None,
    encoding: Encoding = None,
    images: Images = None,
    image_size: ImageSize = None,
    names: Names = None,
    coco_angle: CocoAngle = None,
    group_pattern: GroupPattern = None,
    rename: Rename = None,
    ignore: Ignore = None,
) -> None:
    """Write labels in another format, or predictions as Label Studio tasks."""
    from raydet.data.io.convert import convert_files
    from raydet.data.io.legend import Legend

    legend = Legend(
        names,
        coco_angle,
        format=format,
        encoding=encoding,
        images=images,
        image_size=size(image_size),
        group_pattern=group_pattern,
    )
    dataset = convert_files(
        path,
        to,
        out,
        rename=pairs(rename, "OLD=NEW"),
        ignore=ignore or (),
        legend=legend,
        carve=carve,
        predictions=predictions,
        min_score=min_score,
        url_prefix=url_prefix,
    )
    print(f"Wrote {len(dataset.samples)} images' boxes to {out}")


def _print_check(result: "Check", most: int | None) -> None:
    print(f"{'Oriented' if result.oriented else 'Upright'} boxes of {len(result.classes)} classes\n")
    for name, split in result.splits.items():
        sizes = [f"{count} of {size}" for size, count in split.image_sizes.items()]
        print_table(
            f"{name}: {split.images} images, {split.empty_images} of them empty, and {split.boxes} boxes",
            ["Class", "Boxes", "Difficult", "Long side", "Short side", "Angle"],
            {
                f"{result.classes.index(label) + 1} {label}": [
                    own.boxes,
                    own.difficult,
                    *(
                        "{:.0f} / {:.0f} / {:.0f}".format(*one)
                        for one in (own.long_side, own.short_side, own.angle_deg)
                    ),
                ]
                for label, own in split.classes.items()
            },
            f"Image sizes: {', '.join(sizes[:4]) or 'unknown'}{', and others' * (len(sizes) > 4)}\n",
        )
    print("Sides in pixels and angles in degrees, at the 5th / 50th / 95th percentiles.\n")
    kinds = defaultdict(list)
    for problem in result.problems:
        kinds[problem.kind].append(f"{problem.image}: {problem.detail}" if problem.image else problem.detail)
    for name, split in result.splits.items():
        if split.leaking_images:
            print(
                f"{split.leaking_images} of the {split.images} {name} images leak: they are "
                "near-duplicates of "
                f"an earlier split's, or share a group with it. That flatters the scores on {name}."
            )
    for kind, lines in kinds.items():
        if most and len(lines) > most and kind != "note":
            print(f"{kind.capitalize()} ({len(lines)}), such as {lines[0]}. --all lists them.")
        else:
            print(f"{kind.capitalize()} ({len(lines)})", *lines, sep="\n  ")
    print("" if kinds else "No problems found.")
