"""Storage as Ray's libraries take it. pyarrow's own S3 gives up after 6 s, which would end a training."""

import shutil
from dataclasses import dataclass
from tempfile import SpooledTemporaryFile
from typing import Any

import pyarrow
from pyarrow import fs

from raydet import remote
from raydet.storage import Location, is_remote

IN_MEMORY_BYTES = 1 << 24


def filesystem(location: Location) -> tuple[fs.FileSystem, str]:
    """A place's filesystem and its path in that. A remote one waits out an outage."""
    if not is_remote(location):
        return fs.LocalFileSystem(), str(location)
    root, _ = remote.split(str(location))
    return fs.PyFileSystem(_Patient(root)), remote.call(str(location), lambda _, path: path)


@fs.FileSystemHandler.register
@dataclass(frozen=True)
class _Patient:
    """The calls that Ray Train and Tune make."""

    root: str

    def call(self, method: str, *arguments: Any, **options: Any) -> Any:
        remote.trust(self.root)
        return remote.call(self.root, lambda system, _: getattr(system, method)(*arguments, **options))

    def get_type_name(self) -> str:
        return self.root

    def normalize_path(self, path: str) -> str:
        return path

    def get_file_info(self, paths: Any) -> Any:
        return self.call("get_file_info", paths)

    get_file_info_selector = get_file_info

    def create_dir(self, path: str, recursive: bool) -> None:
        self.call("create_dir", path, recursive=recursive)

    def delete_dir(self, path: str) -> None:
        self.call("delete_dir", path)

    def delete_file(self, path: str) -> None:
        self.call("delete_file", path)

    def open_input_stream(self, path: str) -> pyarrow.NativeFile:
        remote.trust(self.root)

        def read(system: fs.FileSystem, _: str) -> pyarrow.Buffer:
            with system.open_input_file(path) as file:
                return file.read_buffer()

        return pyarrow.BufferReader(remote.call(self.root, read))

    open_input_file = open_input_stream

    def open_output_stream(self, path: str, metadata: Any) -> pyarrow.NativeFile:
        remote.trust(self.root)
        return pyarrow.PythonFile(_Upload(self.root, path), "w")


class _Upload(SpooledTemporaryFile[bytes]):
    """A file that is sent whole when it is closed, so that it can be sent again."""

    def __init__(self, root: str, path: str) -> None:
        super().__init__(IN_MEMORY_BYTES)
        self.root, self.path = root, path

    def close(self) -> None:
        def send(system: fs.FileSystem, _: str) -> None:
            self.seek(0)
            with system.open_output_stream(self.path, compression=None) as file:
                shutil.copyfileobj(self, file, IN_MEMORY_BYTES)

        try:
            if not self.closed:
                remote.call(self.root, send)
        finally:
            super().close()
