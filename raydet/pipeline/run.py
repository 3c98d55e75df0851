"""The stages of `raydet run`."""

import logging
import math
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from time import time as now

from raydet.cluster.messages import call_on_a_worker
from raydet.cluster.start import connected
from raydet.config import Config, as_config
from raydet.errors import MemberError, UserError
from raydet.pipeline import folder
from raydet.pipeline.clock import counting
from raydet.pipeline.conclude import Metrics, SplitScores, conclude
from raydet.pipeline.proposal import Proposal, proposed
from raydet.pipeline.search import is_due, search, searched
from raydet.pipeline.track import run_entry
from raydet.planning.forecast import Hardware
from raydet.planning.plan import Plan
from raydet.storage import Location
from raydet.training.checkpoints import remove_checkpoints
from raydet.training.folds import join_folds
from raydet.training.job import Job
from raydet.training.members import train_members
from raydet.training.prepare import prepare
from raydet.training.timetable import Timetable

log = logging.getLogger(__name__)

SEARCH_SHARE = 0.3  # of the time that is not strictly needed: the least that a sweep gets


class MissingMembersError(UserError):
    """Some members failed. The bundle and the `scores` are of the others."""

    def __init__(self, failures: Mapping[str, MemberError], scores: dict[str, SplitScores]) -> None:
        heading = f"the bundle and the scores are without {' and '.join(failures)}."
        super().__init__("\n  ".join([heading, *map(str, failures.values())]))
        self.failures, self.scores = failures, scores

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return type(self), (self.failures, self.scores)


def run(
    config: Config | Location | None,
    data: Location,
    out: Location,
    address: str | None = None,
    *,
    time: str | None = None,
    overrides: Sequence[str] = (),
    started: float | None = None,
    device: str = "auto",
) -> dict[str, SplitScores]:
    """Train the members, fuse them on val, and write the scores and bundle. Called again, it continues.

    `config` may also be a recipe's name or path. With None, raydet plans one. `time`, such as "20m", bounds
    the call, counted from `started` if that is given, by `time.time`. `overrides` are KEY=VALUE changes.
    `device` is "auto", "cpu", "cuda", or one GPU such as "cuda:1".

    Returns what metrics.json holds: the scores on val, and on test if the data has one. If only some members
    fail, the rest are bundled before a `MissingMembersError`.
    """
    overrides = _with_time(overrides, time)
    with (
        proposed(config, data, out, address, overrides, started, tracking=True, device=device) as proposal,
        _opened(proposal) as plan,
    ):
        path, failures, hardware = plan.store.path, {}, proposal.forecaster.hardware
        unfinished = proposal.pending(plan) or not all(job.folder.done for job in plan.jobs.values())
        if unfinished or not all((path / name).exists() for name in folder.RESULTS):
            folder.set_aside(plan.store)
            failures = _train(proposal, plan)
            if len(failures) == len(plan.jobs):
                raise _together(failures)
            scalings = hardware.scalings(list(plan.jobs.values()))
            causes = {name: str(failure) for name, failure in failures.items()}
            finish = partial(conclude, plan, scalings, causes, hardware.device)
            if hardware.on_cluster:  # on a node like the members', so that they are timed where they run
                call_on_a_worker(finish, max(scalings.values(), key=lambda one: (one.gpus, one.cpus)))
            else:
                finish()
            plan.store.pull(path / "metrics.json")
        scores = Metrics.model_validate_json((path / "metrics.json").read_bytes()).root
        if proposal.tracker:
            plan.store.pull(path / "report.html")
            proposal.tracker.send(run_entry(plan, scores))
    if failures:
        raise MissingMembersError(failures, scores)
    return scores


def dry_run(
    config: Config | Location | None,
    data: Location,
    out: Location | None = None,
    address: str | None = None,
    *,
    time: str | None = None,
    overrides: Sequence[str] = (),
    started: float | None = None,
    device: str = "auto",
) -> str:
    """The recipe that `run` would follow, as YAML, under its reasons and expected time."""
    with (
        nullcontext(out) if out else tempfile.TemporaryDirectory(prefix="raydet-") as place,
        proposed(
            config, data, place, address, _with_time(overrides, time), started, device=device
        ) as proposal,
    ):
        proposal.check_time()
        return proposal.as_text()


def train(
    config: Config | Location,
    data: Location,
    out: Location,
    member: str | None = None,
    address: str | None = None,
    *,
    device: str = "auto",
) -> dict[str, Location]:
    """The training stage alone, for all members or one. Returns their weights files, which `run` reuses."""
    config = as_config(config)
    if member is not None and member not in config.members:
        raise UserError(
            f"The recipe has no member called {member!r}. Choose from {', '.join(config.members)}."
        )
    with proposed(config, data, out, address, device=device) as proposal, _opened(proposal, member) as plan:
        jobs = {name: _not_predicting(job) for name, job in _only(plan, member).jobs.items()}
        if failures := _train(proposal, replace(plan, jobs=jobs)):
            raise _together(failures)
        return {name: plan.store.locate(job.folder.weights) for name, job in jobs.items()}


def _only(plan: Plan, member: str | None) -> Plan:
    return replace(plan, jobs={member: plan.jobs[member]}) if member else plan


def _with_time(overrides: Sequence[str], time: str | None) -> list[str]:
    return [*overrides, f"time={str(time)!r}"] if time is not None else list(overrides)


def _not_predicting(job: Job) -> Job:
    return replace(job, folder=replace(job.folder, splits={}), folds=tuple(map(_not_predicting, job.folds)))


@contextmanager
def _opened(proposal: Proposal, member: str | None = None) -> Iterator[Plan]:
    """Hold the run folder, and count the time. Yields the plan, after any sweep that it begins with."""
    plan = proposal.plan
    proposal = replace(proposal, plan=_only(plan, member))
    _describe(plan)
    proposal.check_time()
    for line in [*proposal.reasons, *proposal.expectations()] if proposal.time else ():
        log.info("%s", line)
    with ExitStack() as stack:
        stack.enter_context(folder.opened(plan))
        if proposal.renews:
            _reopen(proposal.plan)
        if proposal.time and (proposal.pending(proposal.plan) or is_due(plan)):
            stack.enter_context(counting(plan.store, proposal.time, proposal.started))
        if is_due(plan):
            folder.set_aside(plan.store)
            search(plan, proposal.recipe, _search_seconds(proposal), proposal.device)
            folder.record(plan := searched(plan, proposal.recipe))
        yield plan


def _describe(plan: Plan) -> None:
    dataset = plan.inputs.dataset
    counts = ", ".join(f"{len(dataset.split(split).samples)} {split}" for split in ("train", *plan.scored))
    log.info(
        "Images: %s. %s boxes of %s.",
        counts,
        "Oriented" if dataset.oriented else "Upright",
        ", ".join(dataset.classes),
    )


def _reopen(plan: Plan) -> None:
    for member in plan.jobs.values():
        for job in member.trainings:
            if job.folder.cut_short:
                folder.set_aside(plan.store)
                if member.folds:
                    member.folder.clear()
                remove_checkpoints(job.folder)
                job.folder.reopen()


def _search_seconds(proposal: Proposal) -> float | None:
    if not proposal.time:
        return None
    forecast, left = proposal.forecast(proposal.plan), proposal.end - now()
    return max(left - forecast.whole, SEARCH_SHARE * (left - forecast.least), 1)


def _train(proposal: Proposal, plan: Plan) -> dict[str, MemberError]:
    """Train what is missing, then join the folds. Returns the failures, by member."""
    hardware, pending = proposal.forecaster.hardware, proposal.pending(plan)
    for job in plan.trainings:
        if job.folder.done:
            log.info("%s: trained already, with these settings and data", job.title)
            remove_checkpoints(job.folder)  # if a kill came just as it ended
        else:
            prepare(job)
    if not pending and all(job.folder.done for job in plan.jobs.values()):
        return {}
    timetable, end = None, math.inf
    if proposal.time:
        forecast = proposal.forecast(plan)
        timetable, end = forecast.training, max(proposal.end, now() + forecast.least) - forecast.after
    with connected(device=proposal.device):
        failures = _work([replace(job, renewed=proposal.renews) for job in pending], hardware, timetable, end)
        joined = [job for job in plan.jobs.values() if job.folds and job.name not in failures]
        for job in joined:
            join_folds(job)
        return failures | _work([job for job in joined if not job.folder.done], hardware)


def _work(
    jobs: Sequence[Job], hardware: Hardware, timetable: Timetable | None = None, end: float = math.inf
) -> dict[str, MemberError]:
    failures = train_members(jobs, hardware.scalings(jobs), hardware.nodes, timetable, end) if jobs else {}
    names = {job.title: job.name for job in jobs}
    return {names[title]: failure for title, failure in failures.items()}


def _together(failures: Mapping[str, MemberError]) -> MemberError:
    first, *others = failures.values()
    return MemberError("\n  ".join(map(str, failures.values()))) if others else first
