"""`raydet findings`."""

from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

import raydet


def findings(
    boxes: Annotated[Path, typer.Argument(help="A CSV file of boxes, as `raydet predict` writes.")],
    images: Annotated[Path, typer.Option(help="The folder of the original thermal files.")],
    out: Annotated[Path, typer.Option(help="The CSV file to write.")],
    report: Annotated[Path | None, typer.Option(help="An HTML page to write, with pictures.")] = None,
    emissivity: Annotated[float | None, typer.Option(help="In place of each FLIR file's own.")] = None,
    air: Annotated[
        float | None, typer.Option(help="The air's temperature in Celsius, to compare with.")
    ] = None,
    units: Annotated[
        str | None,
        typer.Option(help="Of float and 16-bit files: celsius, kelvin, centikelvin, or FACTOR,OFFSET."),
    ] = None,
    severities: Annotated[Path | None, typer.Option(help="A YAML table in place of the shipped one.")] = None,
) -> None:
    """Give each box its temperatures and a severity, worst first."""
    found = [
        one.reading
        for one in raydet.write_findings(boxes, images, out, report, emissivity, air, units, severities)
    ]
    for words, count in Counter(one.severity or f"not judged: {one.note}" for one in found).items():
        print(f"{count:6}  {words}")
    print(f"{len(found)} findings in {out}" + (f", and the page in {report}" if report else ""))
