"""`raydet predict`, `serve` and `export`."""

import threading
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

import raydet
from raydet.cli.options import CocoAngle, Device, Encoding, Ignore, Images, LabelFormat, Names, Rename, pairs
from raydet.hints import Hints

Bundle = Annotated[str, typer.Argument(help="A bundle folder, such as RUN/bundle, here or at s3://.")]


def predict(
    bundle: Bundle,
    sources: Annotated[list[str], typer.Argument(help="Images, videos, and folders of them.")],
    out: Annotated[str, typer.Option(help="The CSV file to write.")],
    draw: Annotated[str | None, typer.Option(help="A folder for pictures of the boxes.")] = None,
    min_score: Annotated[
        float | None, typer.Option(min=0, max=1, help="One threshold in place of each class's own.")
    ] = None,
    heatmap: Annotated[
        str | None, typer.Option(help="A folder for pictures of where each member looked.")
    ] = None,
    every: Annotated[int, typer.Option(min=1, help="Of a video, read one frame in this many.")] = 1,
    address: Annotated[str | None, typer.Option(help="A Ray cluster to spread the work over.")] = None,
    device: Device = "auto",
    half: Annotated[
        bool, typer.Option("--half", help="Let PyTorch compute in 16 bits: faster, less exact.")
    ] = False,
) -> None:
    """Find objects in images and videos."""
    count = raydet.predict(bundle, sources, out, draw, min_score, heatmap, every, address, device, half)
    print(f"{count} boxes in {out}" + (f", drawn in {draw}" if draw else ""))
    if heatmap:
        print(f"Heat maps in {heatmap}")


def export(
    bundle: Bundle,
    out: Annotated[Path, typer.Option(help="The new bundle's folder.")],
    fp32: Annotated[bool, typer.Option("--fp32", help="Never round to bf16: slower, and exact.")] = False,
    int8: Annotated[
        bool, typer.Option("--int8", help="Quantise the members, as far as the score allows.")
    ] = False,
    data: Annotated[Path | None, typer.Option(help="Labelled images for --int8, as for the run.")] = None,
    rename: Rename = None,
    ignore: Ignore = None,
    format: LabelFormat = None,
    encoding: Encoding = None,
    images: Images = None,
    names: Names = None,
    coco_angle: CocoAngle = None,
) -> None:
    """Copy a bundle, with ONNX graphs that run faster on a CPU and need no PyTorch."""
    hints = Hints(names, coco_angle, format=format, encoding=encoding, images=images)
    for name, runtime in raydet.export(
        bundle, out, fp32, int8, data, pairs(rename, "OLD=NEW"), ignore or (), hints
    ).items():
        print(f"{name}: {runtime}")
    print(f"Bundle in {out}")


def serve(
    bundle: Bundle,
    overrides: Annotated[
        list[str] | None,
        typer.Argument(metavar="[KEY=VALUE]...", help="Settings to change, such as serve.deadline=5."),
    ] = None,
    host: Annotated[
        str, typer.Option(help="The address to listen on. Others need RAYDET_API_TOKEN.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 8000,
    watch: Annotated[
        bool, typer.Option("--watch", help="Roll in each new bundle that appears at BUNDLE.")
    ] = False,
    address: Annotated[str | None, typer.Option(help="A Ray cluster to serve on, from its head.")] = None,
    device: Device = "auto",
) -> None:
    """Answer POST /v1/detect until Ctrl-C or SIGTERM, and then the requests in progress."""
    with (
        raydet.serve(bundle, host, port, overrides or (), address, device) as server,
        suppress(KeyboardInterrupt),
    ):
        print(f"Serving on {server.url}", flush=True)
        print(f"Open it in a browser, or: curl -F image=@photo.jpg {server.url}/v1/detect", flush=True)
        if watch:
            server.watch()
        threading.Event().wait()
