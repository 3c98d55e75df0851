"""Members' progress on stderr: bars on a terminal, and a line an epoch or a minute in a log."""

import logging
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Self

from pydantic import ValidationError
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from raydet.cluster.resources import Share
from raydet.errors import UserError
from raydet.training.job import Job, Status

log = logging.getLogger(__name__)

LOG_SECONDS = 60


class Board:
    def __init__(self, jobs: Sequence[Job]) -> None:
        console = Console(stderr=True)
        columns = TextColumn("{task.description}"), BarColumn(16), TextColumn("{task.fields[text]}")
        self.bars = Progress(*columns, console=console, auto_refresh=False, disable=not console.is_terminal)
        self.tasks = {
            job.name: self.bars.add_task(job.name, total=1, text="waiting for its turn") for job in jobs
        }
        self.logged = {job.name: (1, time.monotonic()) for job in jobs}  # each one's epoch and time
        self.placed: set[str] = set()

    def __enter__(self) -> Self:
        self.bars.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self.bars.disable:
            self.bars.stop()

    def start(self, job: Job, share: Share) -> None:
        training = "continuing" if job.checkpoint.exists() else "starting"
        self._show(job, 0, f"{'predicting' if job.weights.exists() else training} on {share}")

    def refresh(self, job: Job, lacking: Share | None) -> None:
        """`lacking` is the job's share, while the cluster has no room for it."""
        with suppress(
            UserError, ValidationError
        ):  # S3 may fail once, or cut off a file that is being replaced
            job.store.pull(job.status_file)
            self._update(job, job.status(), lacking)

    def _update(self, job: Job, status: Status, lacking: Share | None) -> None:
        if status.epoch and job.name not in self.placed:
            self.placed.add(job.name)
            if blind := {place.host for place in job.places() if place.gpus and place.device == "cpu"}:
                log.warning(
                    "%s: PyTorch cannot use the GPU on %s, so it trains on CPUs.", job.name, min(blind)
                )
        if lacking or status.epoch:
            text = f"waiting for the cluster to offer {lacking}" if lacking else _describe(job, status)
            (epoch, then), now = self.logged[job.name], -1 if lacking else status.epoch
            due = now != epoch or time.monotonic() > then + LOG_SECONDS
            self._show(job, status.fraction, text, quiet=not due)
            if due:
                self.logged[job.name] = now, time.monotonic()

    def finish(self, job: Job) -> None:
        job.store.pull(job.folder)
        history = job.history()
        best = history.best_epoch
        result = f"val mAP50 {history.val_map50[best]:.3f}, from epoch {best}" if best else "frozen"
        self._show(job, 1, f"done: {result}")

    def _show(self, job: Job, fraction: float, text: str, quiet: bool = False) -> None:
        self.bars.update(self.tasks[job.name], completed=fraction, text=text, refresh=True)
        if self.bars.disable and not quiet:
            log.info("%s: %s", job.name, text)


def _describe(job: Job, status: Status) -> str:
    minutes, seconds = divmod(round(status.seconds_left), 60)
    parts = [f"epoch {status.epoch}/{job.train.epochs}"]
    parts.append(f"loss {status.loss:.3f}" if status.stage == "training" else status.stage)
    if status.val_map50 is not None:
        parts.append(f"val mAP50 {status.val_map50:.3f}")
    if status.stage != "predicting":  # only training steps update the estimate
        parts.append(f"{minutes}:{seconds:02d} left")
    return ", ".join(parts)
