"""Each member on its own Ray Train worker group, side by side as far as resources allow."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace

import ray
from ray.util.queue import Queue

from raydet.cluster.messages import receiving, result_of
from raydet.cluster.resources import Node, Scaling, beside_driver, cluster_nodes, fit_together
from raydet.errors import MemberError
from raydet.training.bars import ProgressBars
from raydet.training.checkpoints import remove_checkpoints, saved_files
from raydet.training.job import Job
from raydet.training.timetable import Timetable


def train_members(
    jobs: Sequence[Job],
    scalings: Mapping[str, Scaling],
    nodes: Sequence[Node],
    timetable: Timetable | None = None,
    end: float = math.inf,
) -> dict[str, MemberError]:
    """Run prepared jobs to their end, starting them in order, and return the failures by title.

    `scalings` are by title too, and `nodes` are the cluster at its largest. A `timetable` decides the order
    instead, and shares out the time until `end`. Ray must be connected.
    """
    launcher = ray.remote(max_concurrency=len(jobs), **beside_driver())(_Launcher).remote()
    waiting, running, failures, ended = list(jobs), dict[ray.ObjectRef, Job](), {}, set[str]()
    try:
        with ProgressBars([job.title for job in jobs]) as bars, receiving(bars.update) as queue:
            while waiting or running:
                # Ray would queue them too, but every queued trainer holds several processes.
                for job in list(waiting):
                    if timetable and not timetable.is_next(job.title, ended):
                        continue
                    if fit_together([scalings[other.title] for other in [*running.values(), job]], nodes):
                        waiting.remove(job)
                        bars.say(job.title, f"{_stage(job)} on {scalings[job.title]}")
                        now = time.time()
                        deadline = now + timetable.share(job.title, end - now) if timetable else None
                        timed = replace(job, deadline=deadline, folds=())
                        running[launcher.fit.remote(timed, scalings[job.title], queue)] = job
                _say_what_is_lacking(bars, {job.title: scalings[job.title] for job in running.values()})
                for task in ray.wait(list(running), timeout=1)[0]:
                    job = running.pop(task)
                    ended.add(job.title)
                    try:
                        result_of(task)
                    except MemberError as failure:
                        failures[job.title] = failure
                        bars.end(job.title, f"failed: {str(failure).removeprefix(f'{job.name}: ')}")
                    else:
                        bars.end(job.title, f"done: {_collect(job)}")
    finally:
        ray.kill(launcher)
    return failures


class _Launcher:
    """`fit` blocks and cannot be cancelled. In an actor of its own, killing that stops every member."""

    def fit(self, job: Job, scaling: Scaling, queue: Queue) -> None:
        from raydet.training.workers import fit  # the driver has no need of Ray Train

        fit(job, scaling, queue)


def _stage(job: Job) -> str:
    if job.folder.weights.exists():
        return "predicting"
    begun = job.folder.checkpoint.exists() or job.folder.history_file.exists() or saved_files(job.folder)[1]
    return "continuing" if begun else "starting"


def _say_what_is_lacking(bars: ProgressBars, running: Mapping[str, Scaling]) -> None:
    """Of each member that the nodes that are up cannot hold beside those that started before it."""
    present, placed = cluster_nodes(), list[Scaling]()
    for name, scaling in sorted(running.items(), key=lambda item: not bars.has_begun(item[0])):
        if scaling.copies(present) and fit_together([*placed, scaling], present):
            placed.append(scaling)
        else:
            bars.say(name, f"waiting for the cluster to offer {scaling}")


def _collect(job: Job) -> str:
    job.folder.pull()
    remove_checkpoints(job.folder)
    history = job.folder.history()
    best = history.best_epoch
    if job.folds:
        return f"mean val mAP50 of its folds {history.val_map50[best]:.3f}"
    return f"val mAP50 {history.val_map50[best]:.3f}, from epoch {best}" if best else "frozen"
