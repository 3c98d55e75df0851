"""The jobs of a member that is trained once for each fold of train and val."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from raydet.data.dataset import Dataset
from raydet.data.seen import USES
from raydet.planning.inputs import digest
from raydet.training.job import Job


def validating_on(dataset: Dataset, names: Collection[str]) -> Dataset:
    """With these images as val, and the rest of train and val as train."""
    samples = (
        replace(one, split="val" if one.name in names else "train", twin=None) if one.split in USES else one
        for one in dataset.samples
    )
    return replace(dataset, samples=tuple(samples))


def in_folds(job: Job, folds: Sequence[set[str]]) -> Job:
    """The same member as a committee, with a job for each fold. A frozen one only predicts on them all."""
    folder, names = job.folder, list(map(sorted, folds))
    dataset = validating_on(job.dataset, set().union(*folds))
    splits = folder.splits | {"val": digest([folder.splits["val"], folder.fingerprint, names])}
    if job.frozen:
        return replace(job, dataset=dataset, folder=replace(folder, splits=splits))

    def part(number: int, fold: set[str]) -> Job:
        own = replace(
            folder,
            member=f"{job.name}.fold{number}",
            fingerprint=digest([folder.fingerprint, names, number]),
            splits={"val": splits["val"]},
        )
        train = job.train.model_copy(update={"seed": job.train.seed + number})
        return replace(job, train=train, dataset=validating_on(job.dataset, fold), folder=own)

    architecture = job.spec.architecture.model_copy(update={"copies": len(folds)})
    return replace(
        job,
        spec=job.spec.model_copy(update={"architecture": architecture}),
        dataset=dataset,
        folder=replace(folder, fingerprint=digest([folder.fingerprint, names]), splits=splits),
        folds=tuple(part(number, fold) for number, fold in enumerate(folds, 1)),
    )
