"""What a worker needs to train one member, and the files that it leaves."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from raydet.config import Resources, TrainConfig
from raydet.data.dataset import Dataset
from raydet.files import write_text
from raydet.inference.manifest import MemberSpec


class Status(BaseModel):
    """How far a member is. It is a file, so that it reaches the driver from any node."""

    stage: Literal["waiting", "training", "validating", "predicting"] = "waiting"
    epoch: int = 0  # from 1
    fraction: float = 0
    seconds_left: float = 0
    loss: float = 0
    val_map50: float | None = None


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
    def done(self) -> bool:
        return self.weights.exists() and not self.missing_predictions()

    def missing_predictions(self) -> dict[str, Path]:
        return {split: path for split, path in self.predictions.items() if not path.exists()}

    def history(self) -> History:
        return History.model_validate_json(self.history_file.read_bytes())

    def report(self, status: Status) -> None:
        write_text(self.folder / "status.json", status.model_dump_json())

    def status(self) -> Status:
        return Status.model_validate_json((self.folder / "status.json").read_bytes())
