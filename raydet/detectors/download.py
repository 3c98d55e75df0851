"""Downloads that give up soon where there is no network."""

import shutil
from collections.abc import Callable
from concurrent.futures import Future
from http.client import HTTPException
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Thread
from typing import TypeVar
from urllib.request import urlopen

from raydet.detectors.protocol import FetchError

T = TypeVar("T")
STALL_SECONDS = 60


def within(seconds: float, request: Callable[[], T]) -> T:
    """The result of `request`, or a TimeoutError.

    A socket's own timeout does not cover looking up the host, and starts anew for each of its addresses.
    """
    result: Future[T] = Future()

    def run() -> None:
        try:
            result.set_result(request())
        except Exception as error:
            result.set_exception(error)

    thread = Thread(target=run, daemon=True)
    thread.start()
    thread.join(seconds)
    if not result.done():
        raise TimeoutError(f"no answer in {seconds:g} seconds")
    return result.result()


def download(url: str, file: Path, patience: float) -> Path:
    """`file`, fetched from `url` unless it exists. The server has `patience` seconds to start answering."""
    if file.exists():
        return file
    try:
        with within(patience, lambda: urlopen(url, timeout=STALL_SECONDS)) as response:
            file.parent.mkdir(parents=True, exist_ok=True)
            with TemporaryDirectory(dir=file.parent) as folder:
                draft = Path(folder) / file.name
                with draft.open("wb") as out:
                    shutil.copyfileobj(response, out)
                if draft.stat().st_size < int(response.headers.get("Content-Length", 0)):
                    raise ConnectionError("the download was cut short")
                draft.replace(file)
    except (OSError, HTTPException) as error:
        raise FetchError(f"cannot fetch {url} to {file.parent} ({error})") from error
    return file
