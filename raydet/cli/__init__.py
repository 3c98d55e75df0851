"""The command line. Commands import what they need when they run, so that `--help` is quick."""

import logging
import signal
import sys
from importlib.metadata import version

import typer

from raydet.cli import data, evaluate, findings, fuse, infer, models, review, run, shipped, watch
from raydet.errors import UserError, needing_packages, needing_space

app = typer.Typer(
    help="From labelled inspection images to a calibrated, served ensemble of detectors.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(run.run)
app.command()(run.train)
app.command()(run.tune)
app.command()(infer.predict)
app.command()(infer.serve)
app.command()(infer.export)
app.command()(findings.findings)
app.command()(watch.watch)
app.command()(run.demo)
app.command()(shipped.recipes)
app.command()(models.models)
app.command("import")(models.import_model)
app.command("eval")(evaluate.evaluate)
app.command()(shipped.docs)
data.app.command()(review.review)
app.add_typer(fuse.app, name="fuse")
app.add_typer(data.app, name="data")


def main() -> None:
    log = logging.getLogger("raydet")
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    log.propagate = False
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # clean up as after Ctrl-C
    try:
        with needing_space(), needing_packages("this"):
            app(prog_name="raydet")
    except UserError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
    except ImportError as error:
        if "libGL" not in str(error):
            raise
        # Dependencies bring in both builds of OpenCV, which share one folder: the last one installed wins.
        headless = "opencv-python-headless"
        fix = f"pip install --force-reinstall --no-deps {headless}=={version(headless)}"
        print(f"error: this OpenCV needs a desktop's libGL. Replace it: {fix}", file=sys.stderr)
        sys.exit(2)
