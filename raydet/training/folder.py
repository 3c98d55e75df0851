"""A member's files in a run folder."""

from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel

from raydet.storage import Store
from raydet.views import view_key

CHECKPOINTS = "checkpoints"  # the part of a run folder in which Ray keeps them


class History(BaseModel):
    loss: list[float] = []  # each epoch's mean
    val_map50: dict[int, float] = {}  # by epoch, from 1
    stopped_at: int | None = None  # the steps that it has had, if time ended it before its epochs did

    @property
    def best_epoch(self) -> int:
        """Of equals, the latest. 0 for a frozen member."""
        return max(reversed(self.val_map50), key=self.val_map50.__getitem__, default=0)


@dataclass(frozen=True)
class MemberFolder:
    store: Store  # the run folder
    member: str
    fingerprint: str  # of all that decides the weights, so that a stale result can never be found here
    splits: dict[str, str]  # those to predict on, each with a fingerprint of its content
    suffix: str  # of the prediction files: it tells the settings that decide only them
    views: tuple[str, ...] = ()  # to predict through, beside the plain one

    @property
    def path(self) -> Path:
        return self.store.path / "members" / self.member / self.fingerprint

    @property
    def initial(self) -> Path:
        return self.path / "initial.safetensors"

    @property
    def checkpoint(self) -> Path:
        """Where the loop keeps its checkpoint without Ray, as it always did in a folder of format 1."""
        return self.path / "checkpoint.pt"

    @property
    def weights(self) -> Path:
        """The best epoch's averaged weights. The file appears when training has ended."""
        return self.path / "weights.safetensors"

    @property
    def history_file(self) -> Path:
        return self.path / "history.json"

    def prediction(self, split: str, view: str = "") -> Path:
        return self.path / f"{view_key(f'{split}-{self.splits[split]}{self.suffix}', view)}.csv"

    @property
    def predictions(self) -> dict[str, Path]:
        """Those of the plain view, by split."""
        return {split: self.prediction(split) for split in self.splits}

    def val_after(self, epoch: int) -> Path:
        """The val predictions of a pause."""
        return self.path / f"val-after-{epoch}{self.suffix}.csv"

    @property
    def done(self) -> bool:
        return self.weights.exists() and not self.missing_predictions()

    @property
    def cut_short(self) -> bool:
        return self.weights.exists() and self.history().stopped_at is not None

    def missing_predictions(self) -> dict[tuple[str, str], Path]:
        """By split and view."""
        paths = {
            (split, view): self.prediction(split, view) for split in self.splits for view in ("", *self.views)
        }
        return {key: path for key, path in paths.items() if not path.exists()}

    def reopen(self) -> None:
        """Make the weights of a training that was cut short the start of more."""
        self.store.remove(*self.path.glob("*.csv"))
        self.weights.replace(self.initial)
        self.store.push()

    def clear(self) -> None:
        """Remove the files that are made from the folds', when those are about to change."""
        self.store.remove(*self.path.glob("*.csv"), self.weights)

    def history(self) -> History:
        return History.model_validate_json(self.history_file.read_bytes())

    def pull(self) -> None:
        """Bring the local copy of a remote folder up to date."""
        self.store.pull(self.path)
