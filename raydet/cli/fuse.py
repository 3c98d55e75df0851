"""`raydet fuse fit` and `raydet fuse apply`."""

from collections.abc import Collection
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
from raydet.cli.tables import print_choice, print_doubts, print_scores
from raydet.errors import UserError, describe

app = typer.Typer(help="Calibrate and fuse any detectors' saved predictions.", no_args_is_help=True)

Members = Annotated[
    list[str], typer.Argument(metavar="NAME=PREDICTIONS...", help="Each member's name and saved predictions.")
]


def _paths(members: list[str]) -> dict[str, Path]:
    return {name: Path(path).expanduser() for name, path in pairs(members, "NAME=PREDICTIONS").items()}


def _numbers(items: list[str] | None, form: str, members: Collection[str]) -> dict[str, float]:
    """A positive number for some of the members."""
    from raydet.data.faults import listing, number

    found = {}
    for name, text in pairs(items, form).items():
        if name not in members:
            raise UserError(f"{name}={text}: there is no such member. Choose from {listing(members)}.")
        try:
            found[name] = number(text, "the value")
        except ValueError as error:
            raise UserError(f"{name}={text}: {error}") from None
        if found[name] <= 0:
            raise UserError(f"{name}={text}: the value is not above 0. Give one that is.")
    return found


@app.command()
def fit(
    labels: Labels,
    members: Members,
    out: Annotated[Path, typer.Option(help="The fusion file to write, as JSON.")],
    split: Annotated[
        str | None, typer.Option(help="The split to fit on.", show_default="val, if the labels have splits")
    ] = None,
    method: Annotated[
        str, typer.Option(help="auto, paper, nms, soft-nms, gaussian-nms, voting, wbf or learned.")
    ] = "auto",
    calibrator: Annotated[str, typer.Option(help="auto, none, linear, isotonic or platt.")] = "auto",
    per_class: Annotated[
        bool | None, typer.Option("--per-class/--shared", help="Whether each class has its own calibrator.")
    ] = None,
    fused_calibrator: Annotated[str | None, typer.Option(help="The calibrator of the fused scores.")] = None,
    iou: Annotated[float | None, typer.Option(help="The overlap from which boxes are merged.")] = None,
    weight: Annotated[list[str] | None, typer.Option(metavar="NAME=W", help="A member's weight.")] = None,
    false_alarms: Annotated[
        float | None, typer.Option(help="Set the thresholds for this many per image.", show_default="best F1")
    ] = None,
    latency: Annotated[
        list[str] | None, typer.Option(metavar="NAME=MS", help="A member's time per image.")
    ] = None,
    latency_budget: Annotated[
        float | None,
        typer.Option(metavar="MS", help="Use the best members whose times add up to at most this."),
    ] = None,
    parameters: Annotated[
        list[str] | None, typer.Option(metavar="NAME=N", help="A member's parameter count, for the report.")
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
) -> None:
    """Fit an ensemble on saved predictions."""
    from pydantic import ValidationError

    from raydet.config import EnsembleConfig
    from raydet.data.io.legend import Legend
    from raydet.ensemble import fit_files
    from raydet.files import protect

    paths = _paths(members)
    times, counts = _numbers(latency, "NAME=MS", paths), _numbers(parameters, "NAME=N", paths)
    try:
        config = EnsembleConfig.model_validate(
            {
                "method": method,
                "calibrator": calibrator,
                "per_class": per_class,
                "fused_calibrator": fused_calibrator,
                "iou": iou,
                "weights": _numbers(weight, "NAME=W", paths),
                "false_alarms": false_alarms,
                "latency_ms": latency_budget,
            }
        )
    except ValidationError as error:
        raise UserError(f"Correct these options:\n{describe(error)}") from error
    if report:
        protect(filter(None, [labels, names, *paths.values()]), report)
        if report.resolve() == out.resolve():
            raise UserError(f"{report}: is both --out and --report. Give two files.")
    fitted = fit_files(
        labels,
        paths,
        out,
        config,
        split=split,
        rename=pairs(rename, "OLD=NEW"),
        ignore=ignore or (),
        legend=Legend(
            names, coco_angle, format=format, encoding=encoding, images=images, image_size=size(image_size)
        ),
        twins=bool(report),
        latency_ms=times,
    )
    scores = fitted.scores()
    print_scores(scores, "On the images that the fusion was fitted on, cross-validated")
    print_choice(fitted.fusion)
    print_doubts(scores["ensemble"])
    print(f"Wrote     {out}")
    if report:
        from raydet.report import Facts, study_ensemble, write_report

        facts = {
            name: Facts(times.get(name), round(counts[name]) if name in counts else None) for name in paths
        }
        source = (
            "The members' latency and parameters are as given to raydet fuse fit." if times or counts else ""
        )
        study = study_ensemble(fitted.fusion, config, fitted.val, fitted.test, facts, source, fitted.held_out)
        write_report(report, study)
        print(f"Report    {report}")


@app.command()
def apply(
    fusion: Annotated[Path, typer.Argument(help="A file from `raydet fuse fit`.")],
    members: Members,
    out: Annotated[Path, typer.Option(help="The CSV file to write.")],
    rename: Rename = None,
    ignore: Ignore = None,
    names: Names = None,
    coco_angle: CocoAngle = None,
    images: Annotated[
        Path | None,
        typer.Option(help="A folder of the images, or their labels: YOLO text needs their sizes."),
    ] = None,
    encoding: Encoding = None,
) -> None:
    """Apply a fitted ensemble to saved predictions."""
    from raydet.data.io.legend import Legend, sized_samples
    from raydet.ensemble import apply_files
    from raydet.files import protect

    protect(filter(None, [images]), out)
    samples = sized_samples(images, Legend(names, coco_angle, encoding=encoding)) if images else ()
    legend = Legend(names, coco_angle, samples, encoding=encoding)
    count = apply_files(
        fusion, _paths(members), out, rename=pairs(rename, "OLD=NEW"), ignore=ignore or (), legend=legend
    )
    print(f"Wrote the fused boxes of {count} images to {out}")
