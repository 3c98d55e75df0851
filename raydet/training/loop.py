"""Train one member to the end, from wherever it stopped."""

import logging
import math
import time
from collections.abc import Iterable
from contextlib import closing
from copy import deepcopy
from functools import partial
from itertools import islice

import numpy as np
import torch

from raydet.boxes import Detections
from raydet.bundle.member import BundledMember
from raydet.data.dataset import Dataset
from raydet.data.io.predictions import write_predictions
from raydet.detectors.precision import use_half
from raydet.detectors.protocol import Detector, as_input
from raydet.errors import GpuFullError, MemberError
from raydet.files import write_text
from raydet.inference.member import Member
from raydet.inference.spec import MemberSpec, Suppression
from raydet.inference.weights import build_detector, load_detector, save_weights, speed_up
from raydet.metrics import Scores, evaluate
from raydet.training import group
from raydet.training.batches import Batch, Epoch, Mistakes, steps_per_epoch, stream, tiled
from raydet.training.cache import Cache, Decoded
from raydet.training.folder import History
from raydet.training.job import Job
from raydet.training.learner import Learner
from raydet.training.pace import Pace
from raydet.training.predictions import find_mistakes, predict, seconds_an_image
from raydet.training.progress import Progress
from raydet.training.session import Session, State
from raydet.views import View

log = logging.getLogger(__name__)

STAGES = 3  # of the schedule: between them, the empty images are searched for mistakes
HALF_VALIDATION = {"cuda"}  # kinds of device
SEARCHED = 3  # times the images of an epoch, at most
FP32_SLOWER = 2  # than half precision on a GPU: an estimate


def work(job: Job, device: torch.device, session: Session | None = None) -> None:
    """What each worker runs: the rest of the training, then the predictions that are missing."""
    try:
        _work(job, device, session or Session(job.folder))
    except torch.OutOfMemoryError:
        key = f"members.{job.name}"
        raise GpuFullError(
            f"{job.name}: even one image at a time does not fit in the GPU's memory. Lower "
            f"{key}.train.augment.crop, {key}.model.max_side or data.tile, or free the GPU of other work."
        ) from None


def _work(job: Job, device: torch.device, session: Session) -> None:
    folder = job.folder
    # All act on what the first worker sees, before it writes anything.
    trained, missing = group.gather((folder.weights.exists(), folder.missing_predictions()))[0]
    if trained and job.pause:
        return
    known = {}
    if trained:
        detector, epoch = load_detector(job.spec, folder.weights, device), 0
        speed_up(detector)
    else:
        training = _Training(job, device, session)
        detector, epoch = training.run(), len(training.history.loss)
        known = {("val", ""): training.on_val}
        if job.pause:  # a job with other prediction settings may have trained beyond it
            missing = {("val", ""): folder.val_after(epoch)} if epoch == job.pause else {}
    for (split, view), path in missing.items():
        dataset = job.dataset.split(split)
        if group.rank() == 0 and not job.pause:
            session.show(epoch, 1, f"predicting on {split}")
        found = known.get((split, view)) or predict(Member(job.spec, detector).viewed(view), dataset.samples)
        if group.rank() == 0:
            write_predictions(
                path, dataset.classes, zip((s.name for s in dataset.samples), found, strict=True)
            )


class _Training:
    def __init__(self, job: Job, device: torch.device, session: Session) -> None:
        self.job, self.session, self.device = job, session, device
        self.train, self.val = job.dataset.split("train"), job.dataset.split("val")
        self.steps = steps_per_epoch(self.train, job.train, job.spec.tiling)
        self.pace = Pace(job.deadline, self._time_ending)
        self.best: State | None = None
        self.on_val: list[Detections] | None = None  # the boxes of what `run` returns, if they are at hand
        self.mistakes: Mistakes = {}
        self.image_seconds = 1e-3  # until a prediction has been timed

        saved, folder = session.load(), job.folder
        self.history = folder.history() if folder.history_file.exists() and not saved else History()
        self.spec = _for_validation(job.spec, self.val)
        detector = load_detector(self.spec, folder.initial, device)
        self.learner = Learner(detector, job.train, self.steps, first=self.history.stopped_at or 0)
        self.half = self.learner.dtype if device.type in HALF_VALIDATION else None
        if self.half:
            use_half(self.learner.average, device, self.half)
        else:
            speed_up(self.learner.average)
        if saved:
            self._restore(saved)
            return
        if self.history.stopped_at:  # it goes on from its best weights so far, which stay in the running
            self.best = deepcopy(self.learner.average.state_dict())
        else:
            self.history = History()
        if isinstance(job.start, BundledMember):
            # Weights that work here rely on their norms' statistics, which a few batches, or padded ones,
            # would replace at any learning rate. Weights from unlike images learn faster with new statistics.
            found = predict(self.member, self.val.samples)
            if not self._score(found).learnt_nothing:
                self.learner.fix_statistics()

    @property
    def member(self) -> Member[Detector]:
        return Member(self.spec, self.learner.average)

    def run(self) -> Detector:
        """Returns the best epoch's detector, or at a pause the last one's."""
        job, learner, cache = self.job, self.learner, Cache()
        with (
            closing(Progress(job, self.session, self.steps, learner.steps + 1)) as progress,
            closing(Decoded(tiled(self.train, job.spec.tiling))) as decoded,
        ):
            while epochs := self._epochs_to_come():
                views = partial(
                    Epoch,
                    self.train,
                    job.spec.resize,
                    job.train,
                    rank=group.rank(),
                    workers=group.size(),
                    tiling=job.spec.tiling,
                    levels=job.spec.levels,
                    mistakes=(mistakes := self.mistakes),
                    cache=cache,
                    decoded=decoded,
                )
                with closing(stream(views, epochs, self.device)) as batches:
                    while self._epochs_to_come() and self.mistakes is mistakes:
                        self._epoch(islice(batches, self.steps), progress)
        if not job.pause:
            self._finish()
        if not self.half:
            return learner.average
        exact = build_detector(job.spec, self.device)  # the boxes that are saved must be the bundle's
        exact.load_state_dict(learner.average.state_dict())
        return exact

    def _epochs_to_come(self) -> range:
        done = len(self.history.loss)
        return range(done + 1, (self.job.pause or done + math.ceil(self.learner.steps_left / self.steps)) + 1)

    def _epoch(self, batches: Iterable[Batch], progress: Progress) -> None:
        learner, config, before = self.learner, self.job.train, self.learner.passed
        epoch = progress.epoch = len(self.history.loss) + 1
        try:
            self.history.loss.append(self._learn(batches, epoch, progress))
        except FloatingPointError:
            raise MemberError(
                f"{self.job.name}: training diverged in epoch {epoch}: the loss or its gradient is not "
                f"finite. Lower members.{self.job.name}.train.lr, which is {learner.config.lr:g}."
            ) from None
        metrics, last = {"epoch": epoch, "loss": self.history.loss[-1]}, learner.steps_left <= 0

        def is_due(every: float) -> bool:
            return learner.passed // every > before // every

        with self.pace.chore():
            if last or (
                is_due(config.val_every * self.steps) and self._spare_images() >= len(self.val.samples)
            ):
                metrics["val_map50"] = self._validate(epoch, progress)
        with self.pace.chore():
            if config.empty_share and not last and is_due(config.epochs * self.steps / STAGES):
                self._find_mistakes(epoch, progress)
            if last or not self.job.deadline:
                self.session.save(self._state(), metrics)

    def _spare_images(self) -> float:
        """How many there is time to predict between two steps."""
        return self.pace.spare_seconds(self.learner.hurried) / group.gather(self.image_seconds)[0]

    def _find_mistakes(self, epoch: int, progress: Progress) -> None:
        most = int(min(SEARCHED * self.steps * self.job.train.batch_size, self._spare_images()))
        if most > 0:
            progress.show("looking for false alarms")
            self.learner.agree()
            self.mistakes = {**self.mistakes, **find_mistakes(self.member, self.train, most, epoch)}

    def _learn(self, batches: Iterable[Batch], epoch: int, progress: Progress) -> float:
        """Returns the mean loss."""
        job, learner, before = self.job, self.learner, self.learner.steps
        total = torch.zeros((), device=self.device)
        for images, targets in batches:
            lr, losses = learner.lr, self._step(images, targets)
            total += sum(losses.values())
            learner.hurry(fit := self.pace.steps_that_fit())
            progress.step(learner.steps, lr, losses, max(min(learner.steps_left, fit), 0))
            if learner.steps_left <= 0:
                break
            if self.pace.checkpoint_is_due():  # a restart would begin this epoch anew, later in the schedule
                with self.pace.chore():
                    self.session.save(self._state(), {"epoch": epoch})
        learner.check()
        learner.detector.after_epoch(
            min(int(learner.passed // self.steps), job.train.epochs), job.train.epochs
        )
        progress.log(learner.steps, learner.detector.statistics())
        return float(np.mean(group.gather(float(total)))) / (learner.steps - before)

    def _step(self, images: torch.Tensor, targets: list[Detections]) -> dict[str, torch.Tensor]:
        passes, before = self.learner.passes, self.learner.passes.micro_batch
        message = "{}: the GPU's memory ran out, so each batch now goes through it in parts of {}."
        try:
            losses = self.learner.step(as_input(images, self.device), targets)
        except torch.OutOfMemoryError:
            if group.size() > 1 and (smaller := passes.halved(len(images))):
                raise GpuFullError(message.format(self.job.title, smaller), smaller) from None
            raise
        if passes.micro_batch != before:
            log.warning(message.format(self.job.title, passes.micro_batch))
        return losses

    def _validate(self, epoch: int, progress: Progress) -> float:
        started = time.monotonic()
        progress.show("validating")
        self.learner.agree()
        found = predict(self.member, self.val.samples)
        map50 = self.history.val_map50[epoch] = self._score(found).map50
        progress.validated(self.learner.steps, map50, time.monotonic() - started)
        if self.history.best_epoch == epoch:
            self.best = deepcopy(self.learner.average.state_dict())
        if (
            not self.half
            and self.spec == self.job.spec
            and (epoch == self.job.pause if self.job.pause else self.history.best_epoch == epoch)
        ):
            self.on_val = found
        return map50

    def _score(self, found: list[Detections]) -> Scores:
        return group.on_first(lambda: evaluate(self.val.truth, found, self.val.classes))

    def _time_ending(self) -> float:
        """The seconds of the last validation, and of the other predictions that are missing."""
        passes = {("val", ""), *self.job.folder.missing_predictions()}
        images = sum(
            len(self.job.dataset.split(split).samples) * View.parse(view).zoom ** 2 for split, view in passes
        )
        self.image_seconds = seconds_an_image(self.member, self.val.samples)
        if self.half:  # then val is predicted once more, and all that is saved in fp32
            images = len(self.val.samples) + FP32_SLOWER * images
        return images * self.image_seconds

    def _finish(self) -> None:
        learner, folder = self.learner, self.job.folder
        assert self.best, "the last epoch is always validated"
        learner.average.load_state_dict(self.best)
        self.history.stopped_at = learner.first + learner.steps if learner.hurried else None
        if group.rank() == 0:
            write_text(folder.history_file, self.history.model_dump_json(indent=1))
            save_weights(self.best, folder.weights)
            folder.checkpoint.unlink(missing_ok=True)
            folder.initial.unlink()

    def _state(self) -> State:
        mistakes = {
            name: [found.boxes.tolist(), found.scores.tolist()] for name, found in self.mistakes.items()
        }
        history = self.history.model_dump()
        return {
            "learner": self.learner.state_dict(),
            "history": history,
            "best": self.best,
            "mistakes": mistakes,
        }

    def _restore(self, saved: State) -> None:
        self.learner.load_state_dict(saved.pop("learner"))
        if self.job.renewed:
            self.learner.slow_down()
        self.history, self.best = History(**saved["history"]), saved["best"]
        mistakes = saved.get("mistakes", {}).items()
        self.mistakes = {name: Detections.of(boxes, scores=scores) for name, (boxes, scores) in mistakes}


def _for_validation(spec: MemberSpec, val: Dataset) -> MemberSpec:
    """The best epoch must not depend on the settings that decide only prediction."""
    most = max(len(sample.objects) for sample in val.samples)
    return spec.suppressing(Suppression(max_boxes=max(Suppression().max_boxes, 3 * most)))
