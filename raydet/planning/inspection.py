"""Opening a run's images on the cluster's workers, as Ray tasks."""

import logging
import os
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ray

from raydet import remote
from raydet.cluster.messages import result_of
from raydet.data.mirrors import Mirror, mirror_of
from raydet.data.pixels.survey import THREADS, Finding, inspect_file
from raydet.errors import UserError
from raydet.files import sha256
from raydet.inference.sources import local_copy
from raydet.storage import below, check_visible

log = logging.getLogger(__name__)

FILES_PER_TASK = 256


def inspect_on_cluster(
    paths: Sequence[Path], known: Collection[str], mirrors: Sequence[Mirror]
) -> list[Finding]:
    """As `survey.inspect_here`, but whichever nodes have CPUs or come to have them do the decoding.

    Ray must be connected. Known files are recognised here, so that a rerun starts no node for them.
    """
    found: dict[Path, Finding] = {}
    if known:
        with ThreadPoolExecutor(THREADS) as pool:
            checksums = dict(zip(paths, pool.map(_checksum, paths), strict=True))
        found = {path: checksum for path, checksum in checksums.items() if checksum in known}
    if new := [path for path in paths if path not in found]:
        found |= zip(new, _decode_on_workers(new, mirrors), strict=True)
    return [found[path] for path in paths]


def _checksum(path: Path) -> str:
    try:
        return sha256(path)
    except OSError:  # decoding will report it
        return ""


def _decode_on_workers(paths: Sequence[Path], mirrors: Sequence[Mirror]) -> list[Finding]:
    if ray.available_resources().get("CPU", 0) >= 1:
        log.info("Reading %d images on the cluster", len(paths))
    else:
        log.info("Waiting for the cluster to offer a CPU, to read %d images", len(paths))
    # A broken link is a fault of the data, and no sign that storage is not shared.
    files, folder = [(path, mirror_of(path, mirrors), path.exists()) for path in paths], Path.cwd()
    tasks = [
        _inspect_files.remote(files[start : start + FILES_PER_TASK])
        for start in range(0, len(files), FILES_PER_TASK)
    ]
    found = [finding for task in tasks for finding in result_of(task)]
    os.chdir(folder)  # a new node on this machine's disk has unpacked a job's upload anew, in place of it
    return found


@ray.remote(num_cpus=1)
def _inspect_files(files: Sequence[tuple[Path, Mirror | None, bool]]) -> list[Finding]:
    check_visible([path for path, mirror, exists in files if exists and not mirror])
    archives = {
        mirror: mirror.copy_here() for mirror in {file[1] for file in files} if mirror and mirror.is_archive
    }

    def inspect(path: Path, mirror: Mirror | None) -> Finding:
        if not mirror:
            return inspect_file(path, ())
        if mirror.is_archive:
            return inspect_file(archives[mirror] / mirror.name_of(path), ())
        return _inspect_remote(str(below(mirror.source, mirror.name_of(path))))

    return [inspect(path, mirror) for path, mirror, _ in files]


def _inspect_remote(url: str) -> Finding:
    remote.trust(url)
    with local_copy(url) as copy:
        finding = inspect_file(copy, ())
    return UserError(str(finding).replace(str(copy), url)) if isinstance(finding, UserError) else finding
