"""A training run's account of itself: the line that the user sees, and TensorBoard's curves."""

import math
import time
from typing import Any

from torch.utils.tensorboard import SummaryWriter

from raydet.training import group
from raydet.training.job import Job
from raydet.training.session import Session

INTERVAL = 2.0  # seconds between updates


class Progress:
    """Only the first worker writes. Time left counts the steps and the validations still to come."""

    def __init__(self, job: Job, session: Session, steps_per_epoch: int, first_step: int) -> None:
        self.job, self.session = job, session
        self.steps_per_epoch, self.first_step = steps_per_epoch, first_step
        self.epoch, self.fraction, self.seconds_left, self.loss = 0, 0.0, 0.0, 0.0
        self.epochs = job.train.epochs  # or as many as there is time for
        self.val_map50: float | None = None
        self.started, self.written = time.monotonic(), 0.0
        self.validations: list[float] = []
        # Purging hides the steps that a killed run logged after its last checkpoint.
        logs = job.folder.path / "logs"
        self.board = SummaryWriter(logs, purge_step=first_step) if group.rank() == 0 else None

    def step(self, step: int, lr: float, losses: dict[str, Any], steps_left: float) -> None:
        """After each optimiser step, counted from 1."""
        now = time.monotonic()
        if step == self.first_step:  # it pays for compiling and warming up, so the clock starts after it
            self.started = self.written = now
        if now - self.written < INTERVAL and step % self.steps_per_epoch and steps_left > 0:
            return
        self.written, config = now, self.job.train
        per_step = (now - self.started - sum(self.validations)) / max(step - self.first_step, 1)
        # Until one is timed, guess that predicting an image costs as much as training on one.
        guess = per_step / config.batch_size * len(self.job.dataset.split("val").samples)
        self.epochs = self.epoch + math.ceil(
            (steps_left - -step % self.steps_per_epoch) / self.steps_per_epoch
        )
        passes = self.epochs // config.val_every - (self.epoch - 1) // config.val_every
        passes += bool(self.epochs % config.val_every) + len(self.job.folder.missing_predictions())
        self.fraction, self.loss = step / (step + steps_left), float(sum(losses.values()))
        self.seconds_left = per_step * steps_left + passes * (self.validations or [guess])[-1]
        if self.job.deadline:
            self.seconds_left = min(self.seconds_left, max(self.job.deadline - time.time(), 0))
        self.show()
        self.log(step, {"lr": lr} | {f"loss/{name}": float(loss) for name, loss in losses.items()})

    def validated(self, step: int, map50: float, seconds: float) -> None:
        self.validations.append(seconds)
        self.val_map50 = map50
        self.log(step, {"val/map50": map50})

    def show(self, stage: str = "") -> None:
        minutes, seconds = divmod(round(self.seconds_left), 60)
        parts = [f"epoch {self.epoch}/{self.epochs}", stage or f"loss {self.loss:.3f}"]
        if self.val_map50 is not None:
            parts.append(f"val mAP50 {self.val_map50:.3f}")
        if self.board:
            self.session.show(self.epoch, self.fraction, ", ".join([*parts, f"{minutes}:{seconds:02d} left"]))

    def log(self, step: int, values: dict[str, float]) -> None:
        if self.board:
            for name, value in values.items():
                self.board.add_scalar(name, value, step)
            self.board.flush()

    def close(self) -> None:
        if self.board:
            self.board.close()
