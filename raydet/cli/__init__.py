"""The command line. Commands import what they need when they run, so that `--help` is quick."""

import logging
import sys

import typer

from raydet.cli import evaluate, fuse
from raydet.errors import UserError

app = typer.Typer(
    help="From labelled inspection images to a calibrated, served ensemble of detectors.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command("eval")(evaluate.evaluate)
app.add_typer(fuse.app, name="fuse")


def main() -> None:
    log = logging.getLogger("raydet")
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        app(prog_name="raydet")
    except UserError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
