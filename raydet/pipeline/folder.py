"""The run folder. What lies at its top always comes from the recipe and data that it last started with."""

import json
import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any

import filelock

from raydet.data.io.formats.csv import write_labels
from raydet.data.io.groups import write_groups
from raydet.errors import UserError, needing_space
from raydet.files import write_text
from raydet.pipeline.plan import Plan
from raydet.safe_yaml import as_yaml
from raydet.storage import Store

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
RESULTS = ("metrics.json", "bundle", "predictions", "report.html")


@contextmanager
def held(store: Store, command: str) -> Iterator[dict[str, Any] | None]:
    """Keep others out of the folder of `run` or `tune`. Yields its record, or None if the folder is new."""
    record = store.path / f"{command}.json"
    if (names := store.names()) and record.name not in names:
        raise UserError(
            f"{store}: holds files that are not from a raydet {command}. Choose a new or empty folder."
        )
    try:
        store.path.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(store.path / ".lock").acquire(blocking=False)
    except filelock.Timeout:
        raise UserError(
            f"{store}: another {command} is using this folder. Wait for it, or choose another."
        ) from None
    except OSError as error:
        raise UserError(f"{store}: {error.strerror}. Choose another folder.") from error
    with lock, needing_space(store):
        store.pull(*(store.path / name for name in names if name not in ("members", "earlier")))
        yield _read_record(store, record) if record.exists() else None
        store.push()


def write_record(store: Store, command: str, fingerprint: str, **more: Any) -> None:
    record = {"format_version": FORMAT_VERSION, "fingerprint": fingerprint, **more}
    write_text(store.path / f"{command}.json", json.dumps(record, indent=1))


def _read_record(store: Store, file: Path) -> dict[str, Any]:
    try:
        record = json.loads(file.read_bytes())
        if record["format_version"] > FORMAT_VERSION:
            raise UserError(
                f"{store.locate(file)}: format {record['format_version']} is from a newer raydet. "
                "Upgrade raydet."
            )
        return record | {"fingerprint": record["fingerprint"]}
    except (ValueError, KeyError, TypeError):
        raise UserError(
            f"{store.locate(file)}: not the record of a raydet {file.stem}. Choose a new or empty folder."
        ) from None


@contextmanager
def claimed(plan: Plan) -> Iterator[None]:
    """Hold the folder for one run, with the results of any other recipe or data moved out of the way."""
    store = plan.store
    with held(store, "run") as record:
        if record and record["fingerprint"] != plan.fingerprint:
            set_aside(store)
        members = {name: f"members/{name}/{job.folder.name}" for name, job in plan.jobs.items()}
        write_record(store, "run", plan.fingerprint, members=members)
        write_text(store.path / "config.yaml", as_yaml(plan.config.model_dump(exclude_none=True)))
        _write_splits(store.path, plan)
        store.push()
        store.pull(*(job.folder for job in plan.jobs.values()))
        yield


def _write_splits(out: Path, plan: Plan) -> None:
    """The labels as the run uses them, with their splits: for `raydet eval` and `raydet fuse`."""
    write_labels(out / "labels.csv", plan.dataset)
    (out / "groups.csv").unlink(missing_ok=True)
    if any(sample.group for sample in plan.dataset.samples):
        write_groups(out / "groups.csv", plan.dataset)


def set_aside(store: Store) -> None:
    """Move any results below `earlier/`, with a copy of their recipe. Nothing is deleted."""
    out = store.path
    if results := [out / name for name in RESULTS if (out / name).exists()]:
        earlier = out / "earlier" / datetime.now().strftime("%Y%m%d-%H%M%S-%f")
        earlier.mkdir(parents=True)
        for name in ("config.yaml", "run.json", "labels.csv"):
            if (out / name).exists():
                shutil.copy(out / name, earlier)
        for path in results:
            path.rename(earlier / path.name)
        store.push()
        log.info("The results that were here are now in %s", store.locate(earlier))
