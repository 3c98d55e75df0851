"""Calls to remote storage, through the pyarrow filesystems that Ray uses too. An outage is waited out."""

import logging
import re
import time
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

from raydet.errors import StorageError, UserError, needing_space

log = logging.getLogger(__name__)

Result = TypeVar("Result")

PATIENCE_MINUTES = 10
RETRY_SECONDS = 5
OUTAGE = re.compile(r"NETWORK_CONNECTION|SLOW_DOWN|INTERNAL_FAILURE|UNAVAILABLE|HTTP status 5\d\d|curlCode")

_answered: set[str] = set()  # until a bucket has, its silence more likely means a wrong address


def split(url: str) -> tuple[str, str]:
    """A URL's bucket or host, as SCHEME://NAME, and its path there."""
    scheme, _, rest = url.partition("://")
    name, _, path = rest.rstrip("/").partition("/")
    if (path and {"", ".", ".."} & set(path.split("/"))) or not (name or scheme == "file"):
        raise UserError(f"{url}: not a URL of the form {scheme}://BUCKET/PATH. Correct it.")
    return f"{scheme}://{name}", path


def trust(url: str) -> None:
    """Wait out an outage of this storage from the first call on, since another process has reached it."""
    _answered.add(split(url)[0])


def call(url: str, action: Callable[[Any, str], Result]) -> Result:
    """Call `action` with the URL's filesystem and its path in that, and again while the storage is away."""
    root, path = split(url)
    tries, deadline = 0, time.monotonic() + 60 * PATIENCE_MINUTES
    while True:
        try:
            with needing_space(url):
                system, base = _connect(root)
                result = action(system, f"{base.rstrip('/')}/{path}".rstrip("/"))
        except (OSError, ValueError) as error:
            away = root in _answered and OUTAGE.search(str(error))
            if not away or (tries and time.monotonic() > deadline):
                raise StorageError(f"{url}: {error}. Check the URL, and every node's credentials.") from error
            if not tries:
                _say_away(root, time.monotonic() // 60)
            tries += 1
            time.sleep(RETRY_SECONDS)
        else:
            _answered.add(root)
            return result


@cache  # once a minute, not for each file in flight
def _say_away(root: str, minute: float) -> None:
    log.warning("%s does not answer. Waiting for it, for up to %d minutes.", root, PATIENCE_MINUTES)


@cache
def _connect(root: str) -> tuple[Any, str]:
    from pyarrow import fs

    return fs.FileSystem.from_uri(f"{root}/")
