"""`raydet watch`."""

import os
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import raydet
from raydet.cli.options import Device

if TYPE_CHECKING:
    from raydet.alerts.replay import Replayed, Stretch


def watch(
    bundle: Annotated[str, typer.Argument(help="A bundle folder, or the URL of a served one.")],
    out: Annotated[Path, typer.Option(help="The events file. Give the same one again to go on.")],
    sources: Annotated[
        list[str] | None,
        typer.Argument(help="A folder of frames, a video or an rtsp:// URL for each camera."),
    ] = None,
    replay: Annotated[
        bool,
        typer.Option("--replay", help="Read finished folders and videos, and give delays and false alerts."),
    ] = False,
    settings: Annotated[Path | None, typer.Option(help="A YAML file of settings, cameras and masks.")] = None,
    overrides: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="A setting to change, such as hits=5."),
    ] = None,
    webhook: Annotated[
        str | None, typer.Option(help="A URL to post each event to. A live watch also takes RAYDET_WEBHOOK.")
    ] = None,
    device: Device = "auto",
) -> None:
    """Follow cameras, and raise one alert for each detection that persists."""
    from raydet.alerts.settings import load_settings

    chosen = load_settings(settings, overrides or ())
    if replay:
        _print_replay(raydet.watch(bundle, sources or (), out, True, chosen, webhook, device=device))
    else:
        with suppress(KeyboardInterrupt):
            raydet.watch(
                bundle,
                sources or (),
                out,
                False,
                chosen,
                webhook or os.environ.get("RAYDET_WEBHOOK"),
                device=device,
            )
    print(f"Events in {out}")


def _print_replay(cameras: dict[str, "Replayed"]) -> None:
    from raydet.cli.tables import print_table

    rows = {}
    for name, one in cameras.items():
        if one.before and one.after:
            delay, first = (
                _minutes(seconds) if one.after.frames else "-" for seconds in (one.delay, one.first_flag)
            )
            alerts = [str(one.before.alerts), str(one.after.alerts), delay]
            rows[name] = [*alerts, _flagged(one.before), _flagged(one.after), first]
        else:
            counts = f"{one.whole.alerts} alerts, and {_flagged(one.whole)} frames flagged"
            print(f"{name}: {counts}. For its delay and false alerts, give its `start`.")
    if quiet := [one.before for one in cameras.values() if one.before]:
        false, days = sum(part.alerts for part in quiet), sum(part.days for part in quiet)
        rate = f"{false / days:.1f} per camera-day" if days else "no time to count them in"
        print_table(
            "Replay",
            [
                "Camera",
                "False alerts",
                "Later alerts",
                "Delay",
                "Flagged before",
                "Flagged after",
                "First flag",
            ],
            rows,
            f"False alerts: {false} in {days:.3g} camera-days before the starts, so {rate}.",
        )


def _minutes(seconds: float | None) -> str:
    return "missed" if seconds is None else "{}:{:02d}".format(*divmod(round(seconds), 60))


def _flagged(part: "Stretch") -> str:
    return f"{part.flagged}/{part.frames}"
