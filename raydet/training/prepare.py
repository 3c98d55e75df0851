"""What is done once for a member before any worker starts, so that workers download nothing."""

import logging
from copy import deepcopy

import numpy as np
import torch

from raydet.boxes import Detections
from raydet.bundle.member import BundledMember
from raydet.detectors.committee import Committee
from raydet.detectors.protocol import Detector, FetchError
from raydet.detectors.transfer import transfer
from raydet.errors import UserError
from raydet.files import write_text
from raydet.inference.member import Member
from raydet.inference.weights import load_detector, save_weights
from raydet.training.folder import History
from raydet.training.job import Job

log = logging.getLogger(__name__)


def prepare(job: Job) -> None:
    """Write the weights that training starts from, or a frozen member's final ones."""
    folder = job.folder
    if folder.weights.exists() or folder.initial.exists():
        return
    torch.manual_seed(job.train.seed)
    try:
        detector = _starting_detector(job)
    except FetchError as error:
        raise UserError(
            f"{job.name}: {error}. To train without, set members.{job.name}.weights=scratch."
        ) from error
    except UserError as error:
        raise UserError(f"{job.name}: {error}") from error
    if job.spec.oriented and not detector.oriented:
        log.warning(
            "%s: this detector gives only upright boxes, but the labels are oriented. It is trained on "
            "their upright hulls and scored against the oriented boxes, so tilted objects will cost it.",
            job.name,
        )
    if job.frozen:
        write_text(folder.history_file, History().model_dump_json())
        save_weights(detector.state_dict(), folder.weights)
    else:
        weights = deepcopy(detector.state_dict())
        _try_a_step(job, detector)
        save_weights(weights, folder.initial)
    folder.store.push()


def _starting_detector(job: Job) -> Detector:
    start = job.start
    if not isinstance(start, BundledMember):
        detector = job.spec.architecture.build()
        if not detector.initialise(start) and start:
            log.warning(
                "%s: this model has no published weights that raydet can fetch, so it starts from scratch. "
                "To start from a file, set members.%s.weights=PATH.",
                *[job.name] * 2,
            )
        return detector
    source = load_detector(start.spec, start.weights, torch.device("cpu"))
    if start.frozen:
        return source
    if isinstance(source, Committee):
        source = source.copies[0]
    detector = job.spec.architecture.build()
    detector.initialise(False)
    share = transfer(detector, source.state_dict(), start.weights, source.class_rows(), start.labels)
    log.info("%s: %.0f%% of its weights start from %s", job.name, 100 * share, start.weights)
    return detector


def _try_a_step(job: Job, detector: Detector) -> None:
    """A missing operator or a fixed input size fails only when called: better now than after an epoch."""
    try:
        losses = detector(torch.rand(2, 3, 96, 96), [Detections.of([32, 32, 30, 20, 0])] * 2)
        torch.stack(list(losses.values())).sum().backward()
        Member(job.spec, detector).predict(np.zeros((96, 128, 3), dtype=np.uint8))
    except (AssertionError, RuntimeError) as error:
        raise UserError(
            f"{job.name}: this model fails on a small trial image ({error}). A backbone must take images "
            f"of any size: check members.{job.name}.model."
        ) from error
