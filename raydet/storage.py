"""Remote places, such as S3. All other code works on local files, so these are copied down and up."""

import os
import socket
import tempfile
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import filelock

from raydet import remote
from raydet.errors import UserError
from raydet.files import atomic

SCHEMES = ("s3", "gs", "gcs", "abfs", "abfss", "hdfs", "viewfs", "file")  # those of pyarrow, and so of Ray
TRANSFERS = 16

Location = Path | str  # a path, or a URL
Stamp = tuple[int, int]  # size, and time of the last change


def is_remote(location: Location) -> bool:
    scheme, separator, _ = str(location).partition("://")
    if separator and scheme.isalnum() and scheme not in SCHEMES:
        raise UserError(
            f"{location}: raydet reads no {scheme}:// address. Give a path, or a URL such as s3:// or gs://."
        )
    return bool(separator) and scheme in SCHEMES


def below(location: Location, name: str) -> Location:
    return f"{str(location).rstrip('/')}/{name}" if is_remote(location) else Path(location, name)


@dataclass(frozen=True)
class Store:
    """A local folder, and the remote one that it is a copy of. Without a `url`, nothing is ever copied."""

    path: Path
    url: str | None = None
    synced: dict[Path, Stamp | None] = field(default_factory=dict, compare=False, repr=False)

    def __str__(self) -> str:
        return self.url or str(self.path)

    @classmethod
    @contextmanager
    def at(cls, location: Location) -> Iterator[Self]:
        """For a URL, a copy that starts empty and lasts as long as the block."""
        if is_remote(location):
            with tempfile.TemporaryDirectory(prefix="raydet-") as scratch:
                yield cls(Path(scratch).resolve(), str(location).rstrip("/"))
        else:
            yield cls(Path(location).resolve())

    def locate(self, path: Path) -> Location:
        """Where the user finds a file of this folder."""
        if self.url is None:
            return path
        return "/".join([self.url, *path.relative_to(self.path).parts])

    def names(self) -> list[str]:
        """Of what lies at the top, without hidden files."""
        if self.url:
            found = [info.base_name for info in _listing(self.url, recursive=False).values()]
        else:
            found = [path.name for path in self.path.glob("*")]
        return [name for name in found if not name.startswith(".")]

    def pull(self, *paths: Path) -> None:
        """Make these files or folders what the remote ones are."""
        if self.url is None:
            return
        for path in paths:
            there = {path / name: stamp for name, stamp in list_remote(str(self.locate(path))).items()}
            for gone in set(_files(path)) - there.keys():
                gone.unlink()
                self.synced.pop(gone, None)
            stale = [file for file, stamp in there.items() if _stamp(file) != stamp]
            _each(lambda file: download(str(self.locate(file)), file), stale)
            for file in stale:
                os.utime(file, ns=(there[file][1],) * 2)
            self.synced.update({file: _stamp(file) for file in there})

    def push(self) -> None:
        """Repeat remotely what has changed here, in the order in which it was written."""
        if self.url is None:
            return
        stamps = {file: stamp for file in _files(self.path) if (stamp := _stamp(file))}
        for file in sorted(stamps, key=lambda file: stamps[file][1]):
            if stamps[file] != self.synced.get(file):
                upload(file, str(self.locate(file)))
                self.synced[file] = stamps[file]
        self.remove(*(self.synced.keys() - stamps.keys()))

    def remove(self, *files: Path) -> None:
        for file in files:
            file.unlink(missing_ok=True)
            self.synced.pop(file, None)
            if self.url and "" in list_remote(url := str(self.locate(file))):
                remote.call(url, lambda system, key: system.delete_file(key))


def cache_folder() -> Path:
    """One of raydet's own, since whatever the storage does not have is deleted from it."""
    return Path(os.environ.get("RAYDET_CACHE") or Path.home() / ".cache").resolve() / "raydet-s3"


def fetch(location: Location) -> Path:
    """A local file or folder as it is. A remote one is brought up to date in this machine's cache."""
    if not is_remote(location):
        return Path(location)
    root, inside = remote.split(str(location))
    name = root.removeprefix("s3://").replace("://", "+")  # no bucket's name has a plus
    store = Store(cache_folder() / name, root)
    path = store.path / inside
    store.path.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(cache_folder() / f".{name}.lock"):
        store.pull(path)
    if not store.synced:
        raise UserError(f"{location}: no such file or folder. Check the URL.")
    return path


@contextmanager
def written(location: Location) -> Iterator[Path]:
    """Yield a scratch path that becomes the file at `location` if the block succeeds."""
    if not is_remote(location):
        with atomic(Path(location)) as scratch:
            yield scratch
        return
    path = Path(tempfile.gettempdir(), f"raydet-{uuid.uuid4().hex[:8]}-{Path(location).name}")
    with atomic(path) as scratch:
        scratch.chmod(0o600)
        yield scratch
    try:
        upload(path, str(location))
    except UserError as error:
        raise UserError(f"{error} The file is kept in {path}.") from None
    path.unlink()


def list_remote(url: str) -> dict[str, Stamp]:
    """The files below a folder by their names there, without hidden ones. A file lists itself, as ""."""
    found = {name: (info.size, info.mtime_ns) for name, info in _listing(url, True).items() if info.is_file}
    return {name: found[name] for name in sorted(found) if "/." not in f"/{name}"}


def download(url: str, path: Path) -> None:
    from pyarrow import fs

    with atomic(path) as scratch:
        remote.call(url, lambda system, key: fs.copy_files(key, str(scratch), system, fs.LocalFileSystem()))


def upload(path: Path, url: str) -> None:
    from pyarrow import fs

    def send(system: fs.FileSystem, key: str) -> None:
        if system.type_name not in ("s3", "gcs"):  # these need no folders
            system.create_dir(key.rpartition("/")[0])
        fs.copy_files(str(path), key, fs.LocalFileSystem(), system)

    remote.call(url, send)


def _listing(url: str, recursive: bool) -> dict[str, Any]:
    from pyarrow import fs

    def look(system: fs.FileSystem, key: str) -> dict[str, fs.FileInfo]:
        if (info := system.get_file_info(key)).is_file:
            return {"": info}
        found = system.get_file_info(fs.FileSelector(key, allow_not_found=True, recursive=recursive))
        return {info.path.removeprefix(key).lstrip("/"): info for info in found}

    return remote.call(url, look)


def _files(path: Path) -> list[Path]:
    found = [path] if path.is_file() else [file for file in path.rglob("*") if file.is_file()]
    return [file for file in found if "/." not in f"/{file.relative_to(path.parent).as_posix()}"]


def _stamp(file: Path) -> Stamp | None:
    return (stat.st_size, stat.st_mtime_ns) if file.is_file() and (stat := file.stat()) else None


def _each(transfer: Callable[[Path], None], files: list[Path]) -> None:
    with ThreadPoolExecutor(TRANSFERS) as pool:
        list(pool.map(transfer, files))


def check_visible(paths: Sequence[Path]) -> None:
    """Refuse local paths of the driver's that this node does not have."""
    for path in paths:
        if not path.exists():
            raise UserError(
                f"{path}: a worker on {socket.gethostname()} cannot see this. Use storage that every node "
                "mounts at the same path, or a URL such as s3://."
            )
