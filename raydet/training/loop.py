"""Train one member to the end, from wherever it stopped."""

import time
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from copy import deepcopy
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import torch

from raydet.boxes import Detections
from raydet.data.dataset import Dataset, Sample
from raydet.data.io.predictions import write_predictions
from raydet.data.pixels.images import Pixels, read_image
from raydet.detectors.protocol import as_input
from raydet.errors import UserError
from raydet.files import atomic, write_text
from raydet.inference.member import Member, load_detector, save_weights
from raydet.metrics import evaluate
from raydet.training import group
from raydet.training.batches import Batch, Epoch, steps_per_epoch, stream
from raydet.training.job import History, Inheritance, Job
from raydet.training.learner import Learner
from raydet.training.progress import Progress, validates

GPU_BATCH = 4  # images


def work(job: Job, device: torch.device) -> None:
    """What each worker runs: the rest of the training, then the predictions that are missing."""
    job.store.pull(job.folder)
    # All act on what the first worker sees, before it writes anything.
    trained, missing = group.gather((job.weights.exists(), job.missing_predictions()))[0]
    if not trained:
        _train(job, device)
        group.gather(None)  # the others wait for the first one's files
        if job.pause:
            return
        job.store.pull(job.weights)
    member = Member(job.spec, load_detector(job.spec, job.weights, device))
    for split, path in missing.items():
        if group.rank() == 0:
            job.report(job.status().model_copy(update={"stage": "predicting"}))
        dataset = job.dataset.split(split)
        _save(job, path, dataset, _predict(member, dataset))


def _train(job: Job, device: torch.device) -> None:
    train, val = job.dataset.split("train"), job.dataset.split("val")
    steps = steps_per_epoch(train, job.train, job.spec.tiling)
    learner = Learner(load_detector(job.spec, job.initial, device), job.train, steps)
    history, best = History(), None
    if job.checkpoint.exists():
        saved = torch.load(job.checkpoint, map_location="cpu", weights_only=True)
        learner.load_state_dict(saved["learner"])
        history, best = History(**saved["history"]), saved["best"]
    elif isinstance(job.start, Inheritance):
        # Weights that work here rely on their norms' statistics, which a few batches, or padded ones, would
        # replace at any learning rate. Weights from unlike images learn faster with new statistics.
        found = _predict(Member(job.spec, learner.average), val)
        if not evaluate(val.truth, found, val.classes).learnt_nothing:
            learner.fix_statistics()

    epochs, spec = range(len(history.loss) + 1, (job.pause or job.train.epochs) + 1), job.spec
    views = partial(
        Epoch,
        train,
        spec.resize,
        job.train,
        rank=group.rank(),
        workers=group.size(),
        tiling=spec.tiling,
        levels=spec.levels,
    )
    with (
        closing(Progress(job, steps, learner.steps + 1)) as progress,
        closing(stream(views, epochs, device)) as batches,
    ):
        for epoch in epochs:
            history.loss.append(_train_epoch(job, learner, islice(batches, steps), epoch, progress))
            if validates(job, epoch):
                history.val_map50[epoch] = _validate(job, learner, val, epoch, progress)
                if history.best_epoch == epoch:
                    best = deepcopy(learner.average.state_dict())
            if group.rank() == 0:
                state = {"learner": learner.state_dict(), "history": history.model_dump(), "best": best}
                # Given a path, PyTorch would not say that the disk is full.
                with atomic(job.checkpoint) as scratch, scratch.open("wb") as file:
                    torch.save(state, file)
                job.store.push()

    if group.rank() == 0 and not job.pause:
        assert best, "the last epoch is always validated"
        write_text(job.history_file, history.model_dump_json(indent=1))
        save_weights(best, job.weights)
        job.checkpoint.unlink()
        job.initial.unlink()
        job.store.push()


def _train_epoch(
    job: Job, learner: Learner, batches: Iterable[Batch], epoch: int, progress: Progress
) -> float:
    """Returns the mean loss."""
    total = torch.zeros((), device=learner.device)
    for images, targets in batches:
        lr = learner.lr
        try:
            losses = learner.step(as_input(images, learner.device), targets)
        except FloatingPointError:
            raise UserError(
                f"{job.name}: training diverged in epoch {epoch}: the loss or its gradient is not finite. "
                f"Lower members.{job.name}.train.lr, which is {learner.config.lr:g}."
            ) from None
        total += sum(losses.values())
        progress.step(learner.steps, lr, losses)
    learner.detector.after_epoch(epoch, job.train.epochs)
    progress.log(learner.steps, learner.detector.statistics())
    return float(np.mean(group.gather(float(total)))) / learner.steps_per_epoch


def _validate(job: Job, learner: Learner, val: Dataset, epoch: int, progress: Progress) -> float:
    started = time.monotonic()
    progress.update(stage="validating")
    learner.agree()
    found = _predict(Member(job.spec, learner.average), val)
    if epoch == job.pause:
        _save(job, job.pause_file, val, found)
    map50 = evaluate(val.truth, found, val.classes).map50
    progress.validated(learner.steps, map50, time.monotonic() - started)
    return map50


def _predict(member: Member, dataset: Dataset) -> list[Detections]:
    """Each worker predicts a share of the images. A GPU takes several at once, while the next are decoded."""
    at_once = GPU_BATCH if next(member.detector.parameters()).is_cuda else 1

    def read(sample: Sample) -> Pixels:
        assert sample.path, "checked before training"
        return read_image(sample.path, member.spec.levels)

    def share(samples: Sequence[Sample]) -> list[Detections]:
        found: list[Detections] = []
        with ThreadPoolExecutor(at_once) as decoders:
            ahead = decoders.map(read, samples[:at_once])
            for end in range(at_once, len(samples) + at_once, at_once):
                images, ahead = list(ahead), decoders.map(read, samples[end : end + at_once])
                found += member.predict_batch(images)
        return found

    return group.share_out(share, dataset.samples)


def _save(job: Job, path: Path, dataset: Dataset, found: list[Detections]) -> None:
    if group.rank() == 0:
        write_predictions(path, dataset.classes, zip((s.name for s in dataset.samples), found, strict=True))
        job.store.push()
