"""`raydet models` and `import`."""

import json
import logging
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

import raydet
from raydet.errors import UserError, describe

log = logging.getLogger(__name__)


def models(
    name: Annotated[str | None, typer.Argument(help="Only this detector.")] = None,
    settings: Annotated[
        list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Its settings, such as size=s.")
    ] = None,
    classes: Annotated[int, typer.Option(min=1, help="The number of classes to count for.")] = 2,
    oriented: Annotated[bool, typer.Option("--oriented", help="Count for oriented labels.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """List the detectors on offer, with their parameters and their FLOPs on a 640 px image."""
    from pydantic import ValidationError
    from rich.console import Console
    from rich.progress import track
    from rich.table import Table

    from raydet.config import ModelConfig
    from raydet.detectors.models import MODELS
    from raydet.detectors.sizes import size_of

    rows: list[dict[str, Any]] = []
    options = {key: value for key, _, value in (setting.partition("=") for setting in settings or ())}
    status = Console(stderr=True)
    for each in track(
        [name] if name else MODELS,
        "Measuring",
        console=status,
        transient=True,
        disable=not status.is_terminal,
    ):
        try:
            size = size_of(ModelConfig.model_validate(options | {"name": each}), classes, oriented)
            rows.append({"name": each, **asdict(size)})
        except ValidationError as error:
            raise UserError(f"Correct these settings:\n{describe(error)}") from None
        except UserError as error:  # one that needs an extra must not hide the others
            if name:
                raise
            log.warning("%s: %s", each, error)
            rows.append({"name": each, **dict.fromkeys(["parameters", "trainable", "flops", "oriented"])})
    if as_json:
        print(json.dumps(rows, indent=1))
        return
    table = Table("Detector", "Boxes", box=None, pad_edge=False)
    for column in ("Parameters", "Trainable", "GFLOPs"):
        table.add_column(column, justify="right")
    for row in rows:
        table.add_row(row["name"], *(_cells(**row) if row["parameters"] else ["not installed"]))
    Console().print(table)


def _cells(name: str, parameters: int, trainable: int, flops: int, oriented: bool) -> list[str]:
    return ["oriented" if oriented else "upright", f"{parameters:,}", f"{trainable:,}", f"{flops / 1e9:.1f}"]


def import_model(
    checkpoint: Annotated[Path, typer.Argument(help="An Ultralytics .pt file, or an MMRotate checkpoint.")],
    out: Annotated[Path, typer.Option(help="A new folder for the result.")],
    config: Annotated[
        Path | None,
        typer.Option(help="The MMRotate config. A .py config is run, so it must be one you trust."),
    ] = None,
    classes: Annotated[
        list[str] | None, typer.Option("--class", help="A class's name. Repeat it for each, in order.")
    ] = None,
) -> None:
    """Convert your own model to a bundle of one member, without running code from its checkpoint."""
    names = raydet.import_model(checkpoint, out, config, classes or ())
    print(f"{out} finds {', '.join(names)}. Predict with it, serve it, or give it as a member's `weights`.")
