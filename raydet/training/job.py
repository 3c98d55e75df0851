"""What a worker needs to know to train one member."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from raydet import remote
from raydet.bundle.member import BundledMember
from raydet.config import Resources, TrainConfig
from raydet.data.dataset import Dataset
from raydet.inference.spec import MemberSpec
from raydet.storage import Store, check_visible, fetch
from raydet.training.folder import MemberFolder

Start = BundledMember | Path | bool  # or else a file of published weights, or whether to fetch those


@dataclass(frozen=True)
class Job:
    name: str
    spec: MemberSpec
    start: Start
    train: TrainConfig
    resources: Resources
    dataset: Dataset
    mirrors: dict[str, Path]  # the data's remote folders, and their copies, which `dataset` points into
    folder: MemberFolder
    pause: int | None = None  # stop after this epoch, and predict on val


@contextmanager
def on_this_node(job: Job) -> Iterator[Job]:
    """The same job, with this node's own copies of whatever is remote."""
    images = (sample.path for sample in job.dataset.samples if sample.split and sample.path)
    local = (path for path in images if not any(map(path.is_relative_to, job.mirrors.values())))
    check_visible([*islice(local, 1), *([] if job.folder.store.url else [job.folder.path])])
    for url in filter(None, [*job.mirrors, job.folder.store.url]):
        remote.trust(url)
    moves = {copy: fetch(url) for url, copy in job.mirrors.items()}

    def moved(path: Path) -> Path:
        root = next((root for root in moves if path.is_relative_to(root)), None)
        return moves[root] / path.relative_to(root) if root else path

    samples = tuple(replace(one, path=one.path and moved(one.path)) for one in job.dataset.samples)
    with Store.at(str(job.folder.store)) as store:
        folder = replace(job.folder, store=store)
        folder.pull()
        yield replace(job, dataset=replace(job.dataset, samples=samples), folder=folder)
