"""The loop's checkpoints as Ray Train and Ray Tune keep them, below the run folder's `checkpoints`."""

import tempfile
import uuid
import zipfile
from contextlib import suppress
from pathlib import Path, PurePosixPath
from types import ModuleType
from typing import Any

import ray
from pyarrow import fs
from ray.util.queue import Queue

from raydet.cluster.filesystem import filesystem
from raydet.storage import Store
from raydet.training import group
from raydet.training.folder import CHECKPOINTS, MemberFolder
from raydet.training.session import Session, State, read_state, write_state

FILE = "checkpoint.pt"
LEAST_BYTES = 1024  # in a shorter file, zipfile would seek before the start


class RaySession(Session):
    """`library` is `ray.train` or `ray.tune`, whichever runs this worker."""

    def __init__(self, folder: MemberFolder, library: ModuleType, queue: Queue) -> None:
        super().__init__(folder)
        self.library, self.queue = library, queue

    def load(self) -> State | None:
        if checkpoint := self.library.get_checkpoint():
            system, files = checkpoint.filesystem, [f"{checkpoint.path}/{FILE}"]
        else:
            system, files = saved_files(self.folder)
        for path in files:
            with system.open_input_file(path) as file:
                # A kill or a full disk may have cut off the newest.
                if file.size() > LEAST_BYTES and zipfile.is_zipfile(file):
                    file.seek(0)
                    return read_state(file)
        return super().load()

    def save(self, state: State, metrics: dict[str, float]) -> None:
        if group.rank() > 0:
            self.library.report(metrics)
            return
        self.folder.store.push()  # the logs
        with tempfile.TemporaryDirectory(dir=ray.get_runtime_context().get_temp_dir()) as scratch:
            write_state(state, Path(scratch, FILE))
            self.library.report(metrics, checkpoint=self.library.Checkpoint.from_directory(scratch))

    def show(self, epoch: int, fraction: float, text: str) -> None:
        self.queue.put((self.folder.member, epoch, fraction, text))


def storage_options(store: Store) -> dict[str, Any]:
    """For a `RunConfig` of Ray Train's or Ray Tune's."""
    system, path = filesystem(store.locate(store.path / CHECKPOINTS))
    return {"storage_path": path, "storage_filesystem": system}


def new_name(folder: MemberFolder) -> str:
    """For a run or a trial of Ray's that trains this member.

    Each start has its own. Under an old name Ray would read its record of that start, which a kill can cut
    off, and which only the same version of Ray is sure to read.
    """
    return f"{_prefix(folder)}{uuid.uuid4().hex[:6]}"


def saved_files(folder: MemberFolder) -> tuple[fs.FileSystem, list[str]]:
    """The member's checkpoints from all starts, the newest first."""
    system, found = _listing(folder.store)
    own = [info for info in found if info.base_name == FILE and _holder(folder, info.path)]
    return system, [info.path for info in sorted(own, key=lambda info: (info.mtime_ns, info.path))][::-1]


def remove_checkpoints(folder: MemberFolder) -> None:
    """All of a member's, once it has no more training to do."""
    system, found = _listing(folder.store)
    for path in {holder for info in found if (holder := _holder(folder, info.path))}:
        with suppress(FileNotFoundError):
            system.delete_dir(path)


def remove_all_checkpoints(store: Store) -> None:
    system, path = filesystem(store.locate(store.path / CHECKPOINTS))
    with suppress(FileNotFoundError):
        system.delete_dir(path)


def _listing(store: Store) -> tuple[fs.FileSystem, list[fs.FileInfo]]:
    system, path = filesystem(store.locate(store.path / CHECKPOINTS))
    return system, system.get_file_info(fs.FileSelector(path, allow_not_found=True, recursive=True))


def _holder(folder: MemberFolder, path: str) -> str | None:
    """The member's run or trial that holds the file."""
    above = PurePosixPath(path).parents[:2]
    return next((str(one) for one in above if one.name.startswith(_prefix(folder))), None)


def _prefix(folder: MemberFolder) -> str:
    return f"{folder.member}-{folder.fingerprint}-"
