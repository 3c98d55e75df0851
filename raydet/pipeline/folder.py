"""The run folder. What lies at its top always comes from the recipe and data that it last started with."""

import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path

from raydet.data.io.formats.csv import write_labels
from raydet.data.io.groups import write_groups
from raydet.files import write_text
from raydet.planning.plan import Plan
from raydet.planning.record import locked, write_record
from raydet.planning.splits import carving
from raydet.safe_yaml import as_yaml
from raydet.storage import Store
from raydet.training.folder import CHECKPOINTS

log = logging.getLogger(__name__)

RESULTS = ("metrics.json", "bundle", "predictions", "report.html")


@contextmanager
def opened(plan: Plan) -> Iterator[None]:
    """Hold the folder for one run, with the results of any other recipe or data moved out of the way."""
    store = plan.store
    with locked(store, "run") as earlier:
        if earlier and earlier["fingerprint"] != plan.fingerprint:
            set_aside(store)
        record(plan)
        yield
        with suppress(OSError):
            (store.path / CHECKPOINTS).rmdir()  # if every member has ended


def record(plan: Plan) -> None:
    """Write down what the folder is now for. The caller must hold it."""
    store = plan.store
    members = {name: f"members/{name}/{job.folder.fingerprint}" for name, job in plan.jobs.items()}
    write_record(
        store, "run", plan.fingerprint, plan.naming, members=members, carving=carving(plan.config.data)
    )
    write_text(store.path / "config.yaml", as_yaml(plan.config.model_dump(exclude_none=True)))
    _write_splits(store.path, plan)
    plan.inputs.save_survey(store)
    store.push()
    store.pull(*plan.folders)


def _write_splits(out: Path, plan: Plan) -> None:
    """The labels as the run uses them, with their splits: for `raydet eval` and `raydet fuse`."""
    write_labels(out / "labels.csv", plan.inputs.dataset)
    (out / "groups.csv").unlink(missing_ok=True)
    if any(sample.group for sample in plan.inputs.dataset.samples):
        write_groups(out / "groups.csv", plan.inputs.dataset)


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
