"""What a worker needs to train one member, and the files that it leaves."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, RootModel

from raydet.config import Resources, TrainConfig
from raydet.data.dataset import Dataset
from raydet.errors import UserError
from raydet.files import write_text
from raydet.inference.manifest import MemberSpec
from raydet.storage import Store, fetch


class Status(BaseModel):
    """How far a member is. It is a file, so that it reaches the driver from any node."""

    stage: Literal["waiting", "training", "validating", "predicting"] = "waiting"
    epoch: int = 0  # from 1
    fraction: float = 0
    seconds_left: float = 0
    loss: float = 0
    val_map50: float | None = None


class Place(BaseModel):
    """Where a worker runs."""

    host: str
    node: str  # as Ray names it
    gpus: list[str]  # of that node, that Ray gave it
    device: str


Places = RootModel[list[Place]]


class History(BaseModel):
    loss: list[float] = []  # each epoch's mean
    val_map50: dict[int, float] = {}  # by epoch, from 1

    @property
    def best_epoch(self) -> int:
        """Of equals, the latest. 0 for a frozen member."""
        return max(reversed(self.val_map50), key=self.val_map50.__getitem__, default=0)


@dataclass(frozen=True)
class Inheritance:
    """A bundle's member that a job starts from, or that it only predicts with, if `frozen`."""

    spec: MemberSpec
    weights: Path
    labels: list[int | None]  # the data's class for each of its own
    frozen: bool
    imported: bool  # raydet did not train it


Start = Inheritance | Path | bool  # or else a file of published weights, or whether to fetch those


@dataclass(frozen=True)
class Job:
    name: str
    folder: Path  # absolute, and for this exact spec, settings and data alone
    spec: MemberSpec
    start: Start
    train: TrainConfig
    resources: Resources
    dataset: Dataset
    predictions: dict[str, Path]  # where the trained member's boxes go, for each split that is wanted
    store: Store  # the run folder, which holds `folder`
    mirrors: dict[str, Path]  # the data's folders on S3, and their copies, which `dataset` points into
    pause: int | None = None  # stop after this epoch, which is one that is validated

    @property
    def initial(self) -> Path:
        return self.folder / "initial.safetensors"

    @property
    def checkpoint(self) -> Path:
        return self.folder / "checkpoint.pt"

    @property
    def weights(self) -> Path:
        """The best epoch's averaged weights. The file appears when training has ended."""
        return self.folder / "weights.safetensors"

    @property
    def history_file(self) -> Path:
        return self.folder / "history.json"

    @property
    def status_file(self) -> Path:
        return self.folder / "status.json"

    @property
    def pause_file(self) -> Path:
        """The val predictions of the epoch `pause`."""
        return self.folder / f"val-after-{self.pause}.csv"

    @property
    def done(self) -> bool:
        return self.weights.exists() and not self.missing_predictions()

    def missing_predictions(self) -> dict[str, Path]:
        return {split: path for split, path in self.predictions.items() if not path.exists()}

    def history(self) -> History:
        return History.model_validate_json(self.history_file.read_bytes())

    def report(self, status: Status) -> None:
        write_text(self.status_file, status.model_dump_json())
        with suppress(UserError):  # a lapse of S3's is not worth a stop: the next push makes up for it
            self.store.push()

    def status(self) -> Status:
        return Status.model_validate_json(self.status_file.read_bytes())

    def record_places(self, places: list[Place]) -> None:
        write_text(self.folder / "workers.json", Places(places).model_dump_json(indent=1))
        self.store.push()

    def places(self) -> list[Place]:
        self.store.pull(self.folder / "workers.json")
        return Places.model_validate_json((self.folder / "workers.json").read_bytes()).root

    def shared_files(self) -> list[Path]:
        """Some that every node must find at the same path, since they do not come from S3."""
        images = (sample.path for sample in self.dataset.samples if sample.split and sample.path)
        local = (path for path in images if not any(map(path.is_relative_to, self.mirrors.values())))
        return [*islice(local, 1), *([] if self.store.url else [self.status_file])]

    @contextmanager
    def on_this_node(self) -> Iterator[Self]:
        """The same job, with copies of its own of whatever lies on S3."""
        mirrors = {url: fetch(url) for url in self.mirrors}
        with Store.at(str(self.store)) as store:
            moves = {self.store.path: store.path} | {self.mirrors[url]: mirrors[url] for url in mirrors}

            def moved(path: Path) -> Path:
                root = next((root for root in moves if path.is_relative_to(root)), None)
                return moves[root] / path.relative_to(root) if root else path

            samples = tuple(replace(one, path=one.path and moved(one.path)) for one in self.dataset.samples)
            yield replace(
                self,
                folder=moved(self.folder),
                dataset=replace(self.dataset, samples=samples),
                predictions={split: moved(path) for split, path in self.predictions.items()},
                store=store,
                mirrors=mirrors,
            )
