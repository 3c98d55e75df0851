"""`raydet run`, `train`, `tune` and `demo`."""

import re
import shlex
from collections import Counter
from pathlib import Path
from time import time as now
from typing import TYPE_CHECKING, Annotated

import typer

import raydet
from raydet.cli.options import Device, Encoding, LabelFormat
from raydet.durations import seconds_in
from raydet.errors import UserError
from raydet.storage import Location, below, is_remote

if TYPE_CHECKING:
    from raydet.config import Config
    from raydet.pipeline.conclude import SplitScores

OVERRIDE = re.compile(r"[\w.*-]+=(?!.*\.ya?ml$)|\w+\.[^/]*=")  # a recipe's path may hold an equals sign too

Recipe = Annotated[
    str, typer.Argument(metavar="CONFIG", help="A YAML recipe, or a name from `raydet recipes`.")
]
Overrides = Annotated[
    list[str] | None,
    typer.Argument(metavar="[KEY=VALUE]...", help="Settings to change, such as data.max_boxes=100."),
]
Data = Annotated[
    str, typer.Option(help="The labelled images: a folder or a label file, here or at a URL such as s3://.")
]
OUT_HELP = "The run folder, here or at a URL such as s3://. Give the same one again to continue."
Out = Annotated[str, typer.Option(help=OUT_HELP)]
Address = Annotated[
    str | None, typer.Option(help="A Ray cluster to join. Without it, Ray runs on this machine.")
]


def run(
    data: Data,
    words: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[CONFIG] [KEY=VALUE]...",
            help="A YAML recipe or a name from `raydet recipes`; without one, raydet plans it. "
            "Then settings to change, such as data.max_boxes=100.",
        ),
    ] = None,
    out: Annotated[str | None, typer.Option(help=OUT_HELP)] = None,
    time: Annotated[
        str | None,
        typer.Option(help="The time for the whole run, such as 20m or 2h. Give more to build on it."),
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print the recipe, its reasons and its time, and train nothing.")
    ] = False,
    address: Address = None,
    device: Device = "auto",
    format: LabelFormat = None,
    encoding: Encoding = None,
) -> None:
    """Plan an ensemble, train its members, calibrate and fuse them, score the result, and bundle it."""
    started, overrides = now(), list(words or ())
    config = overrides.pop(0) if overrides and not OVERRIDE.match(overrides[0]) else None
    if not (out or dry_run):
        raise UserError("Give a folder for the run, as in --out runs/a.")
    if time is not None:
        try:
            seconds_in(time)
        except ValueError as error:
            raise UserError(f"--time: {error}.") from None
    if config:
        recipe, overrides = _read(config, overrides, data, format=format, encoding=encoding), []
    else:
        recipe, overrides = None, [*overrides, *_data_options(data, format=format, encoding=encoding)]
    from raydet.pipeline.run import MissingMembersError

    options = {"time": time, "overrides": overrides, "started": started, "device": device}
    if dry_run or not out:
        print(raydet.dry_run(recipe, data, out, address, **options), end="")
        return
    try:
        _print_run(raydet.run(recipe, data, out, address, **options), out)
    except MissingMembersError as error:
        _print_run(error.scores, out)
        raise


def train(
    config: Recipe,
    data: Data,
    out: Out,
    overrides: Overrides = None,
    member: Annotated[str | None, typer.Option(help="Train only this member.")] = None,
    address: Address = None,
    device: Device = "auto",
    format: LabelFormat = None,
    encoding: Encoding = None,
) -> None:
    """Train the members, and no more. A later `run` into the same folder uses them."""
    recipe = _read(config, overrides, data, format=format, encoding=encoding)
    for name, weights in raydet.train(recipe, data, out, member, address, device=device).items():
        print(f"{name}: {weights}")


def tune(
    config: Recipe,
    data: Data,
    out: Out,
    overrides: Overrides = None,
    address: Address = None,
    device: Device = "auto",
    format: LabelFormat = None,
    encoding: Encoding = None,
) -> None:
    """Search a member's settings, or run a grid of ablations, as the recipe's `tune` section says."""
    from raydet.cli.tables import print_sweep

    recipe = _read(config, overrides, data, format=format, encoding=encoding)
    print_sweep(raydet.tune(recipe, data, out, address, device=device))
    print(f"\nTrials    {below(out, 'trials.csv')}")
    print(f"Plots     {below(out, 'history.png')}, {below(out, 'importance.png')}")
    print(f"Recipe    {below(out, 'best.yaml')}")


def demo(
    out: Annotated[Path, typer.Option(help="A folder for the scenes and the run.")] = Path("runs/demo"),
    time: Annotated[str, typer.Option(help="The time for the run.")] = "4m",
) -> None:
    """Do the whole job on generated scenes, then send one request to the served ensemble."""
    from raydet.demo import run_demo

    result = run_demo(out, time)
    _print_run(result.scores, out / "run")
    print(f"Pictures  {out / 'drawn'}")
    counts = Counter(box["class"] for box in result.answer["detections"])
    seen = ", ".join(f"{count} {name}" for name, count in counts.items()) or "nothing"
    print(f"\nPOST /v1/detect with {result.image} found {seen}.")


def _read(config: str, overrides: list[str] | None, data: str, **options: str | None) -> "Config":
    """The checks that need not wait for torch and Ray to load."""
    from raydet.config import load_config

    return load_config(config, [*(overrides or ()), *_data_options(data, **options)])


def _data_options(data: str, **options: str | None) -> list[str]:
    """As overrides, once the data is known to be there."""
    if not is_remote(data) and not Path(data).exists():
        raise UserError(f"{data}: no such file or folder. Check --data.")
    return [f"data.{key}={value}" for key, value in options.items() if value]


def _print_run(scores: dict[str, "SplitScores"], out: Location) -> None:
    from raydet.cli.tables import print_doubts, print_scores

    for split, found in scores.items():
        note = " (checkpoints and fusion were chosen here)" if split == "val" else ""
        print_scores({**found.members, "ensemble": found.ensemble}, f"{split}{note}")
    print(f"\nReport    {below(out, 'report.html')}")
    print(f"Scores    {below(out, 'metrics.json')}")
    print(f"Curves    tensorboard --logdir {shlex.quote(str(below(out, 'members')))}")
    print_doubts(scores["val"].ensemble)
    if not scores["val"].ensemble.learnt_nothing:
        print(f"Serve it  raydet serve {shlex.quote(str(below(out, 'bundle')))}")
