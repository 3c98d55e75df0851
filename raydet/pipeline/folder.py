"""The run folder. What lies at its top always comes from the recipe and data that it last started with."""

import json
import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

import filelock
import yaml

from raydet.data.formats.csv import write_labels
from raydet.data.groups import write_groups
from raydet.errors import UserError
from raydet.files import write_text
from raydet.pipeline.plan import Plan

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
RESULTS = ("metrics.json", "bundle", "predictions", "report.html")


@contextmanager
def claimed(out: Path, plan: Plan) -> Iterator[None]:
    """Hold the folder for one run, with the results of any other recipe or data moved out of the way."""
    record = out / "run.json"
    try:
        out.mkdir(parents=True, exist_ok=True)
        if not record.exists() and any(not path.name.startswith(".") for path in out.iterdir()):
            raise UserError(
                f"{out}: holds files that are not from a raydet run. Choose a new or empty folder."
            )
        held = filelock.FileLock(out / ".lock").acquire(blocking=False)
    except filelock.Timeout:
        raise UserError(f"{out}: another run is using this folder. Wait for it, or choose another.") from None
    except OSError as error:
        raise UserError(f"{out}: {error.strerror}. Choose another folder.") from error
    with held:
        if record.exists() and _fingerprint(record) != plan.fingerprint:
            set_aside(out)
        members = {name: f"members/{name}/{job.folder.name}" for name, job in plan.jobs.items()}
        run = {"format_version": FORMAT_VERSION, "fingerprint": plan.fingerprint, "members": members}
        write_text(record, json.dumps(run, indent=1))
        recipe = yaml.safe_dump(
            plan.config.model_dump(exclude_none=True), sort_keys=False, allow_unicode=True
        )
        write_text(out / "config.yaml", recipe)
        _write_splits(out, plan)
        yield


def _write_splits(out: Path, plan: Plan) -> None:
    """The labels as the run uses them, with their splits: for `raydet eval` and `raydet fuse`."""
    write_labels(out / "labels.csv", plan.dataset)
    (out / "groups.csv").unlink(missing_ok=True)
    if any(sample.group for sample in plan.dataset.samples):
        write_groups(out / "groups.csv", plan.dataset)


def _fingerprint(record: Path) -> str:
    try:
        run = json.loads(record.read_bytes())
        if run["format_version"] > FORMAT_VERSION:
            raise UserError(
                f"{record}: format {run['format_version']} is from a newer raydet. Upgrade raydet."
            )
        return run["fingerprint"]
    except (ValueError, KeyError, TypeError):
        raise UserError(f"{record}: not the record of a raydet run. Choose a new or empty folder.") from None


def set_aside(out: Path) -> None:
    """Move any results below `earlier/`, with a copy of their recipe. Nothing is deleted."""
    if results := [out / name for name in RESULTS if (out / name).exists()]:
        earlier = out / "earlier" / datetime.now().strftime("%Y%m%d-%H%M%S-%f")
        earlier.mkdir(parents=True)
        for name in ("config.yaml", "run.json", "labels.csv"):
            if (out / name).exists():
                shutil.copy(out / name, earlier)
        for path in results:
            path.rename(earlier / path.name)
        log.info("The results that were here are now in %s", earlier)
