"""Train one member to the end, from wherever it stopped."""

import time
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from copy import deepcopy
from functools import partial
from itertools import islice

import numpy as np
import torch

from raydet.boxes import Detections
from raydet.bundle.member import BundledMember
from raydet.data.dataset import Dataset, Sample
from raydet.data.io.predictions import write_predictions
from raydet.data.pixels.images import Pixels, read_image
from raydet.detectors.protocol import Detector, as_input
from raydet.errors import MemberError
from raydet.files import write_text
from raydet.inference.member import Member, load_detector, save_weights
from raydet.inference.spec import MemberSpec, Suppression
from raydet.metrics import evaluate
from raydet.training import group
from raydet.training.batches import Batch, Epoch, steps_per_epoch, stream
from raydet.training.folder import History
from raydet.training.job import Job
from raydet.training.learner import Learner
from raydet.training.progress import Progress, validates
from raydet.training.session import Session

GPU_BATCH = 4  # images


def work(job: Job, device: torch.device, session: Session | None = None) -> None:
    """What each worker runs: the rest of the training, then the predictions that are missing."""
    folder, session = job.folder, session or Session(job.folder)
    # All act on what the first worker sees, before it writes anything.
    trained, missing = group.gather((folder.weights.exists(), folder.missing_predictions()))[0]
    if trained and job.pause:
        return
    if trained:
        detector = load_detector(job.spec, folder.weights, device)
    else:
        detector, epoch = _train(job, device, session)
        if job.pause:  # a job with other prediction settings may have trained beyond it
            missing = {"val": folder.val_after(epoch)} if epoch == job.pause else {}
    for split, path in missing.items():
        dataset = job.dataset.split(split)
        if group.rank() == 0 and not job.pause:
            session.show(job.train.epochs, 1, f"predicting on {split}")
        found = _predict(Member(job.spec, detector), dataset)
        if group.rank() == 0:
            write_predictions(
                path, dataset.classes, zip((s.name for s in dataset.samples), found, strict=True)
            )


def _train(job: Job, device: torch.device, session: Session) -> tuple[Detector, int]:
    """Returns the best epoch's detector, or at a pause the last one's; and the number of finished epochs."""
    train, val, folder = job.dataset.split("train"), job.dataset.split("val"), job.folder
    steps, spec = steps_per_epoch(train, job.train, job.spec.tiling), _for_validation(job.spec, val)
    learner = Learner(load_detector(spec, folder.initial, device), job.train, steps)
    history, best = History(), None
    if saved := session.load():
        learner.load_state_dict(saved.pop("learner"))
        history, best = History(**saved["history"]), saved["best"]
    elif isinstance(job.start, BundledMember):
        # Weights that work here rely on their norms' statistics, which a few batches, or padded ones, would
        # replace at any learning rate. Weights from unlike images learn faster with new statistics.
        found = _predict(Member(spec, learner.average), val)
        if not evaluate(val.truth, found, val.classes).learnt_nothing:
            learner.fix_statistics()

    epochs = range(len(history.loss) + 1, (job.pause or job.train.epochs) + 1)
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
        closing(Progress(job, session, steps, learner.steps + 1)) as progress,
        closing(stream(views, epochs, device)) as batches,
    ):
        for epoch in epochs:
            history.loss.append(_train_epoch(job, learner, islice(batches, steps), epoch, progress))
            metrics = {"epoch": epoch, "loss": history.loss[-1]}
            if validates(job, epoch):
                metrics["val_map50"] = history.val_map50[epoch] = _validate(spec, learner, val, progress)
                if history.best_epoch == epoch:
                    best = deepcopy(learner.average.state_dict())
            state = {"learner": learner.state_dict(), "history": history.model_dump(), "best": best}
            session.save(state, metrics)

    if not job.pause:
        assert best, "the last epoch is always validated"
        learner.average.load_state_dict(best)
        if group.rank() == 0:
            write_text(folder.history_file, history.model_dump_json(indent=1))
            save_weights(best, folder.weights)
            folder.checkpoint.unlink(missing_ok=True)
            folder.initial.unlink()
    return learner.average, len(history.loss)


def _for_validation(spec: MemberSpec, val: Dataset) -> MemberSpec:
    """The best epoch must not depend on the settings that decide only prediction."""
    most = max(len(sample.objects) for sample in val.samples)
    return spec.suppressing(Suppression(max_boxes=max(Suppression().max_boxes, 3 * most)))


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
            raise MemberError(
                f"{job.name}: training diverged in epoch {epoch}: the loss or its gradient is not finite. "
                f"Lower members.{job.name}.train.lr, which is {learner.config.lr:g}."
            ) from None
        total += sum(losses.values())
        progress.step(learner.steps, lr, losses)
    learner.detector.after_epoch(epoch, job.train.epochs)
    progress.log(learner.steps, learner.detector.statistics())
    return float(np.mean(group.gather(float(total)))) / learner.steps_per_epoch


def _validate(spec: MemberSpec, learner: Learner, val: Dataset, progress: Progress) -> float:
    started = time.monotonic()
    progress.show("validating")
    learner.agree()
    found = _predict(Member(spec, learner.average), val)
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
