"""Places on S3. All other code works on local files, so these are copied down and up."""

import os
import tempfile
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, Self

import filelock

from raydet.errors import UserError, needing_space
from raydet.files import atomic

SCHEME = "s3://"
TRANSFERS = 16

Location = Path | str  # a path, or an s3:// URL
Stamp = tuple[int, int]  # size, and time of the last change


def is_remote(location: Location) -> bool:
    scheme, separator, _ = str(location).partition("://")
    if separator and scheme.isalnum() and scheme != "s3":
        raise UserError(f"{location}: raydet reads no {scheme}:// address. Give a path, or an s3:// URL.")
    return str(location).startswith(SCHEME)


def below(location: Location, name: str) -> Location:
    return f"{str(location).rstrip('/')}/{name}" if is_remote(location) else Path(location, name)


@dataclass(frozen=True)
class Store:
    """A local folder, and the one on S3 that it is a copy of. Without a `url`, nothing is ever copied."""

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
            found = [info.base_name for info in _listing(self.url, recursive=False)]
        else:
            found = [path.name for path in self.path.glob("*")]
        return [name for name in found if not name.startswith(".")]

    def pull(self, *paths: Path) -> None:
        """Make these files or folders what they are on S3."""
        if self.url is None:
            return
        for path in paths:
            remote = {path / name: stamp for name, stamp in list_remote(str(self.locate(path))).items()}
            for gone in set(_files(path)) - remote.keys():
                gone.unlink()
                self.synced.pop(gone, None)
            stale = [file for file, stamp in remote.items() if _stamp(file) != stamp]
            _each(lambda file: download(str(self.locate(file)), file), stale)
            for file in stale:
                os.utime(file, ns=(remote[file][1],) * 2)
            self.synced.update({file: _stamp(file) for file in remote})

    def push(self) -> None:
        """Repeat on S3 what has changed here, in the order in which it was written."""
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
                with _s3(url) as (system, key):
                    system.delete_file(key)


def cache_folder() -> Path:
    """One of raydet's own, since whatever S3 does not have is deleted from it."""
    return Path(os.environ.get("RAYDET_CACHE") or Path.home() / ".cache").resolve() / "raydet-s3"


def fetch(location: Location) -> Path:
    """A local file or folder as it is. One on S3 is brought up to date in this machine's cache."""
    if not is_remote(location):
        return Path(location)
    bucket, *parts = _key(str(location)).split("/")
    store = Store(cache_folder() / bucket, SCHEME + bucket)
    path = store.path.joinpath(*parts)
    store.path.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(cache_folder() / f".{bucket}.lock"):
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
    found = {
        info.path.removeprefix(_key(url)).lstrip("/"): (info.size, info.mtime_ns)
        for info in _listing(url, recursive=True)
        if info.is_file
    }
    return {name: found[name] for name in sorted(found) if "/." not in f"/{name}"}


def download(url: str, path: Path) -> None:
    from pyarrow import fs

    with atomic(path) as scratch, _s3(url) as (system, key), needing_space(path):
        fs.copy_files(key, str(scratch), system, fs.LocalFileSystem())


def upload(path: Path, url: str) -> None:
    from pyarrow import fs

    with _s3(url) as (system, key):
        fs.copy_files(str(path), key, fs.LocalFileSystem(), system)


def _listing(url: str, recursive: bool) -> list[Any]:
    from pyarrow import fs

    with _s3(url) as (system, key):
        if (info := system.get_file_info(key)).is_file:
            return [info]
        return system.get_file_info(fs.FileSelector(key, allow_not_found=True, recursive=recursive))


@contextmanager
def _s3(url: str) -> Iterator[tuple[Any, str]]:
    key = _key(url)
    try:
        yield _bucket(key.partition("/")[0]), key
    except OSError as error:
        raise UserError(f"{url}: {error}. Check the URL, and the AWS_* variables on every node.") from error


@cache
def _bucket(name: str) -> Any:
    from pyarrow import fs

    return fs.FileSystem.from_uri(SCHEME + name)[0]


def _key(url: str) -> str:
    key = url.removeprefix(SCHEME).rstrip("/")
    if {"", ".", ".."} & set(key.split("/")):
        raise UserError(f"{url}: not a URL of the form s3://BUCKET/PATH. Correct it.")
    return key


def _files(path: Path) -> list[Path]:
    found = [path] if path.is_file() else [file for file in path.rglob("*") if file.is_file()]
    return [file for file in found if "/." not in f"/{file.relative_to(path.parent).as_posix()}"]


def _stamp(file: Path) -> Stamp | None:
    return (stat.st_size, stat.st_mtime_ns) if file.is_file() and (stat := file.stat()) else None


def _each(transfer: Callable[[Path], None], files: list[Path]) -> None:
    with ThreadPoolExecutor(TRANSFERS) as pool:
        list(pool.map(transfer, files))
