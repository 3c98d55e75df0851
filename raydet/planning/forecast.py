"""How long a plan will take on the hardware at hand."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from raydet.cluster.messages import call_on_a_worker
from raydet.cluster.resources import Node, Scaling, allocate, fit_together
from raydet.data.dataset import Dataset
from raydet.data.pixels.images import read_image
from raydet.data.pixels.tiles import windows
from raydet.errors import UserError
from raydet.planning.plan import Plan
from raydet.planning.speed import Sketch, Speed, machine_load, measure_speed
from raydet.training.batches import steps_per_epoch
from raydet.training.cache import disk_room, local_room
from raydet.training.job import Job
from raydet.training.timetable import Need, Timetable
from raydet.views import View

LEAST_STEPS = 100  # with fewer, a member finds next to nothing
# In seconds, on an idle machine:
STARTING_RAY, STARTING_WORKERS = 8, 16
CONCLUDING, CONCLUDING_AN_IMAGE = 10, 0.006  # the latter for each member and view
CONCLUDING_PREDICTIONS = 8  # for each of them too, to time it and to record its probe


@dataclass(frozen=True)
class Hardware:
    nodes: list[Node]  # at their most
    on_cluster: bool = False
    device: str = "auto"  # what the process that times a member picks, if that member has a GPU

    @property
    def gpus(self) -> int:
        return sum(node.gpus for node in self.nodes)

    def scalings(self, jobs: Sequence[Job]) -> dict[str, Scaling]:
        """By title, for jobs that are to run side by side."""
        return allocate({job.title: job.resources for job in jobs}, self.nodes)

    def lanes(self, jobs: Sequence[Job]) -> int:
        """How many of these jobs, whichever they are, can run at once."""
        scalings = list(self.scalings(jobs).values())
        if fit_together(scalings, self.nodes):
            return max(len(jobs), 1)
        return min(scaling.copies(self.nodes) for scaling in scalings)


@dataclass(frozen=True)
class Forecast:
    """In seconds."""

    before: float
    training: Timetable
    after: float  # joining the folds, fusing, scoring and bundling

    @property
    def least(self) -> float:
        return self.before + self.training.least + self.after

    @property
    def whole(self) -> float:
        """With every epoch of every member."""
        return self.before + self.training.whole + self.after

    def trained(self, title: str, seconds: float) -> float:
        """About how much of its epochs a job gets through, from 0 to 1, if the run has `seconds`."""
        return self.training.trained(title, seconds - self.before - self.after)


class Forecaster:
    """It times each network once, however many plans have it."""

    def __init__(self, hardware: Hardware, measure: Callable[[Sketch], Speed] = measure_speed) -> None:
        self.hardware, self.measure = hardware, measure
        self._speeds: list[tuple[Sketch, Speed]] = []
        self._decoding: float | None = None

    def forecast(self, plan: Plan, jobs: Sequence[Job] | None = None) -> Forecast:
        """For the whole plan, or with just these of its `trainings` still to do."""
        jobs = plan.trainings if jobs is None else jobs
        scalings, after = self.hardware.scalings(plan.trainings), CONCLUDING * self._load
        joining = []
        for member in plan.jobs.values():
            first = member.trainings[0]
            image = self._speed(first, scalings[first.title]).image * max(len(member.folds), 1)
            images = sum(len(member.dataset.split(split).samples) for split in member.folder.splits)
            each = CONCLUDING_AN_IMAGE * self._load * images + CONCLUDING_PREDICTIONS * image
            after += each * (1 + len(member.views))
            if member.folds and "test" in member.folder.splits:
                joining.append(self._starting + image * _passes(member, ["test"]))
        needs = {str(index): Need(seconds, seconds) for index, seconds in enumerate(joining)}
        after += Timetable(needs, self.hardware.lanes(list(plan.jobs.values()))).whole
        needs = {job.title: self._need(job, scalings[job.title]) for job in jobs}
        return Forecast(STARTING_RAY * self._load, Timetable(needs, self.hardware.lanes(jobs)), after)

    @cached_property
    def _load(self) -> float:
        return 1 if self.hardware.on_cluster else machine_load()

    @property
    def _starting(self) -> float:
        return STARTING_WORKERS * self._load

    def _need(self, job: Job, scaling: Scaling) -> Need:
        speed, folder = self._speed(job, scaling), job.folder
        image = speed.image / scaling.workers
        fixed = self._starting + image * _passes(job, list(folder.splits))
        if job.frozen or (folder.weights.exists() and not folder.cut_short):
            return Need(fixed, fixed)
        steps = job.train.epochs * steps_per_epoch(job.dataset.split("train"), job.train, job.spec.tiling)
        steps -= (folder.history().stopped_at or 0) if folder.history_file.exists() else 0
        validations = math.ceil(job.train.epochs / job.train.val_every) - 1
        validating = validations * image * len(job.dataset.split("val").samples)
        return Need(fixed + min(steps, LEAST_STEPS) * speed.step, fixed + steps * speed.step + validating)

    def _speed(self, job: Job, scaling: Scaling) -> Speed:
        """Of a step and of a whole image, with decoding."""
        sizes = [sample.size for sample in job.dataset.samples if sample.split and sample.size]
        width, height = sorted(sizes, key=math.prod)[len(sizes) // 2]
        tiles = windows(job.spec.tiling, width, height)
        batch = job.train.batch_size // scaling.workers
        size = tuple((tiles[0, 2:] - tiles[0, :2]).tolist())
        train = job.train.model_copy(update={"batch_size": batch, "epochs": 1, "val_every": 1, "seed": 0})
        cpus, device = (1, self.hardware.device) if scaling.gpus else (scaling.cpus, "cpu")
        sketch = Sketch(job.spec, None if job.frozen else train, size, cpus, device)
        try:
            speed = self._measured(sketch, scaling)
        except UserError as error:
            raise UserError(
                f"{job.name}: {error} Check members.{job.name}.model and train.batch_size."
            ) from error
        decoding = self._decode(job.dataset, (width, height))
        loading = decoding * batch * (1 + 3 * job.train.augment.mosaic)
        if len(tiles) > 1:  # of the images that are kept decoded, only a tile's share is read
            room = disk_room() if self.hardware.on_cluster else local_room()
            kept = min(room / (3 * width * height * len(job.dataset.split("train").samples)), 1)
            loading *= 1 - kept + kept / len(tiles)
        step = max(speed.step, loading / scaling.cpus) if scaling.gpus else speed.step + loading
        return Speed(step, speed.image * len(tiles) + decoding)

    def _measured(self, sketch: Sketch, scaling: Scaling) -> Speed:
        if known := next((speed for other, speed in self._speeds if other == sketch), None):
            return known
        measure = self.measure
        speed = (
            call_on_a_worker(lambda: measure(sketch), scaling)
            if self.hardware.on_cluster
            else measure(sketch)
        )
        self._speeds.append((sketch, speed))
        return speed

    def _decode(self, dataset: Dataset, size: tuple[int, int]) -> float:
        if self._decoding is None:
            path = next(one.path for one in dataset.samples if one.split and one.size == size and one.path)
            moments = [time.monotonic()]
            for _ in range(2):
                read_image(path, "image")
                moments.append(time.monotonic())
            self._decoding = float(np.diff(moments).min())
        return self._decoding


def _passes(job: Job, splits: list[str]) -> float:
    """The images of these splits through all of a job's views, counted as plain ones."""
    views = 1 + sum(View.parse(view).zoom ** 2 for view in job.views)
    return views * sum(len(job.dataset.split(split).samples) for split in splits)
