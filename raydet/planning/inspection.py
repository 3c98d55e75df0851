"""Opening a run's images on the cluster's workers, as Ray tasks."""

import logging
import os
import tempfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from os.path import normpath
from pathlib import Path

import ray

from raydet import remote
from raydet.cluster.messages import result_of
from raydet.data.pixels.survey import Finding, inspect_file
from raydet.errors import UserError
from raydet.storage import Location, below, check_visible, download

log = logging.getLogger(__name__)

FILES_PER_TASK = 256


def inspect_on_cluster(
    paths: Sequence[Path], known: Collection[str], mirrors: Mapping[str, Path]
) -> Iterator[Finding]:
    """As `survey.inspect_here`, on whichever nodes have CPUs or come to have them. Ray must be connected.

    `mirrors` has the URL of each folder that is only this machine's copy of a remote one.
    """
    if ray.available_resources().get("CPU", 0) >= 1:
        log.info("Reading %d images on the cluster", len(paths))
    else:
        log.info("Waiting for the cluster to offer a CPU, to read %d images", len(paths))
    # A broken link is a fault of the data, and no sign that storage is not shared.
    files = [(path, _url(path, mirrors), path.exists()) for path in paths]
    shared, folder = ray.put(known), Path.cwd()
    tasks = [
        _inspect_files.remote(files[start : start + FILES_PER_TASK], shared)
        for start in range(0, len(files), FILES_PER_TASK)
    ]
    for task in tasks:
        yield from result_of(task)
    os.chdir(folder)  # a new node on this machine's disk has unpacked a job's upload anew, in place of it


def _url(path: Path, mirrors: Mapping[str, Path]) -> Location | None:
    for url, folder in mirrors.items():
        if (plain := Path(normpath(path))).is_relative_to(folder):
            return below(url, plain.relative_to(folder).as_posix())
    return None


@ray.remote(num_cpus=1)
def _inspect_files(
    files: Sequence[tuple[Path, Location | None, bool]], known: Collection[str]
) -> list[Finding]:
    check_visible([path for path, url, exists in files if exists and not url])
    return [_inspect_remote(str(url), known) if url else inspect_file(path, known) for path, url, _ in files]


def _inspect_remote(url: str, known: Collection[str]) -> Finding:
    remote.trust(url)
    with tempfile.TemporaryDirectory(prefix="raydet-") as folder:
        copy = Path(folder, "image")
        download(url, copy)
        finding = inspect_file(copy, known)
    return UserError(str(finding).replace(str(copy), url)) if isinstance(finding, UserError) else finding
