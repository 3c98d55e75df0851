"""run.json and tune.json: what marks a folder as a run's or a sweep's, and the lock on it."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock

from raydet.errors import UserError, needing_space
from raydet.files import write_text
from raydet.inference.spec import Suppression
from raydet.safe_yaml import read_yaml
from raydet.storage import Store
from raydet.training.folder import CHECKPOINTS

FORMAT_VERSION = 2
LARGE = ("members", CHECKPOINTS, "earlier", "search")  # of a remote folder, only the parts in use are copied


@contextmanager
def locked(store: Store, command: str) -> Iterator[dict[str, Any] | None]:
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
        store.pull(*(store.path / name for name in names if name not in LARGE))
        yield _read(store, record) if record.exists() else None
        store.push()


def write_record(store: Store, command: str, fingerprint: str, naming: Suppression, **more: Any) -> None:
    record = {"format_version": FORMAT_VERSION, "fingerprint": fingerprint, "naming": naming.model_dump()}
    write_text(store.path / f"{command}.json", json.dumps(record | more, indent=1))


def read_naming(store: Store, command: str) -> Suppression:
    """The prediction settings that stand in for the recipe's own when a member's folder is named.

    They are the defaults, but in a folder that began in format 1: its names cover the settings of its recipe.
    """
    if not (record := read_record(store, command)):
        return Suppression()
    if naming := record.get("naming"):
        return Suppression(**naming)
    store.pull(recipe := store.path / "config.yaml")
    data = read_yaml(recipe).get("data", {}) if recipe.is_file() else {}
    return Suppression(**{key: data[key] for key in ("nms_iou", "max_boxes") if key in data})


def carves_as_read(store: Store) -> bool:
    """False for a sweep that began when splits were carved after the classes were changed."""
    record = read_record(store, "tune")
    return not record or bool(record.get("carves_as_read"))


def read_record(store: Store, command: str) -> dict[str, Any] | None:
    store.pull(file := store.path / f"{command}.json")
    return _read(store, file) if file.is_file() else None


def _read(store: Store, file: Path) -> dict[str, Any]:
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
