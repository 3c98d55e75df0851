"""`raydet fuse fit` and `raydet fuse apply`."""

from pathlib import Path
from typing import Annotated

import typer

from raydet.cli.evaluate import Ignore, Labels, Rename, pairs
from raydet.cli.tables import print_scores
from raydet.errors import UserError, describe

app = typer.Typer(help="Calibrate and fuse any detectors' saved predictions.", no_args_is_help=True)

Members = Annotated[
    list[str], typer.Argument(metavar="NAME=PREDICTIONS...", help="Each member's name and saved predictions.")
]


def _paths(members: list[str]) -> dict[str, Path]:
    return {name: Path(path).expanduser() for name, path in pairs(members, "NAME=PREDICTIONS").items()}


@app.command()
def fit(
    labels: Labels,
    members: Members,
    out: Annotated[Path, typer.Option(help="The fusion file to write, as JSON.")],
    split: Annotated[
        str | None, typer.Option(help="The split to fit on.", show_default="val, if the labels have splits")
    ] = None,
    method: Annotated[str | None, typer.Option(help="How boxes are merged.", show_default="soft-nms")] = None,
    calibrator: Annotated[str | None, typer.Option(help="linear or none.", show_default="linear")] = None,
    iou: Annotated[
        float | None, typer.Option(help="The overlap from which Soft-NMS lowers a score.", show_default="0.3")
    ] = None,
    rename: Rename = None,
    ignore: Ignore = None,
) -> None:
    """Fit an ensemble on saved predictions."""
    from pydantic import ValidationError

    from raydet.config import EnsembleConfig
    from raydet.ensemble import fit_files

    given = {"method": method, "calibrator": calibrator, "iou": iou}
    try:
        config = EnsembleConfig.model_validate(
            {key: value for key, value in given.items() if value is not None}
        )
    except ValidationError as error:
        raise UserError(f"Correct these options:\n{describe(error)}") from error
    scores = fit_files(
        labels,
        _paths(members),
        out,
        config,
        split=split,
        rename=pairs(rename, "OLD=NEW"),
        ignore=ignore or (),
    )
    print_scores(scores, "On the images that the fusion was fitted on")
    print(f"Wrote {out}")


@app.command()
def apply(
    fusion: Annotated[Path, typer.Argument(help="A file from `raydet fuse fit`.")],
    members: Members,
    out: Annotated[Path, typer.Option(help="The CSV file to write.")],
    rename: Rename = None,
    ignore: Ignore = None,
) -> None:
    """Apply a fitted ensemble to saved predictions."""
    from raydet.ensemble import apply_files

    images = apply_files(fusion, _paths(members), out, rename=pairs(rename, "OLD=NEW"), ignore=ignore or ())
    print(f"Wrote the fused boxes of {images} images to {out}")
