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
from raydet.data.mirrors import Mirror, mirror_of
from raydet.inference.spec import MemberSpec
from raydet.storage import Store, check_visible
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
    mirrors: list[Mirror]  # `dataset` points into the driver's copies of these
    folder: MemberFolder
    pause: int | None = None  # stop after this epoch, and predict on val
    deadline: float | None = None  # by `time.time`, for its last prediction
    renewed: bool = False  # it has more time than when it wrote any checkpoint
    folds: tuple["Job", ...] = ()  # if there are any, they are trained in its place

    @property
    def title(self) -> str:
        """The member's name, and that of the fold if this is one."""
        return self.folder.member

    @property
    def trainings(self) -> tuple["Job", ...]:
        """Its folds, or else itself."""
        return self.folds or (self,)

    @property
    def frozen(self) -> bool:
        return isinstance(self.start, BundledMember) and self.start.frozen

    @property
    def views(self) -> tuple[str, ...]:
        return self.folder.views


@contextmanager
def on_this_node(job: Job) -> Iterator[Job]:
    """The same job, with this node's own copies of whatever is remote."""
    paths = (sample.path for sample in job.dataset.samples if sample.split and sample.path)
    held_by = {path: mirror_of(path, job.mirrors) for path in paths}
    check_visible(list(islice((path for path, mirror in held_by.items() if not mirror), 1)))
    if url := job.folder.store.url:
        remote.trust(url)
    else:
        check_visible([job.folder.path])
    copies = {mirror: mirror.copy_here() for mirror in set(held_by.values()) if mirror}
    moved = {path: copies[mirror] / mirror.name_of(path) for path, mirror in held_by.items() if mirror}
    samples = tuple(
        replace(one, path=moved[one.path]) if one.path in moved else one for one in job.dataset.samples
    )
    with Store.at(str(job.folder.store)) as store:
        folder = replace(job.folder, store=store)
        folder.pull()
        yield replace(job, dataset=replace(job.dataset, samples=samples), folder=folder)
