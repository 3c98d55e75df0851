"""All that a run decides before it writes a file: its recipe, its plan, and the time that it has left."""

import logging
import math
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from time import time as now

from raydet.cluster.resources import allocate, offered_nodes
from raydet.cluster.start import check_lasting, connected, is_embedded
from raydet.config import Config, as_config
from raydet.durations import as_duration, seconds_in
from raydet.errors import UserError
from raydet.pipeline.clock import TimeRecord, read_time
from raydet.pipeline.search import is_due, searched
from raydet.planning.forecast import Forecast, Forecaster, Hardware
from raydet.planning.inputs import Inputs, digest
from raydet.planning.overrides import before_planning, with_overrides
from raydet.planning.plan import Plan, make_plan
from raydet.planning.planner import Outline, Planner
from raydet.safe_yaml import as_yaml
from raydet.storage import Location, Store
from raydet.tracking import Tracker
from raydet.training.job import Job

log = logging.getLogger(__name__)

SPARE = 1.1  # on the least time that a refusal names, since the next timing will differ


@dataclass(frozen=True)
class Proposal:
    recipe: Config  # as it was given or planned
    plan: Plan  # with the settings that any sweep has chosen
    forecaster: Forecaster
    started: float  # by `time.time`
    time: TimeRecord | None  # None without a limit
    earlier: TimeRecord | None  # what the folder holds
    tracker: Tracker | None
    device: str
    _forecasts: list[tuple[Plan, list[str], Forecast]] = field(default_factory=list)

    @property
    def renews(self) -> bool:
        """Whether trainings that time cut short go on."""
        return not self.time or not self.earlier or self.time.limit > self.earlier.limit

    @property
    def end(self) -> float:
        return self.started + self.time.limit - self.time.spent if self.time else math.inf

    @property
    def reasons(self) -> list[str]:
        return self.time.outline.reasons if self.time and self.time.outline else []

    def pending(self, plan: Plan) -> list[Job]:
        return [
            job for job in plan.trainings if not job.folder.done or (self.renews and job.folder.cut_short)
        ]

    def forecast(self, plan: Plan) -> Forecast:
        """Made once for a plan, unless other jobs are pending by now: it walks all images for each."""
        jobs = self.pending(plan)
        titles = [job.title for job in jobs]
        for its_plan, its_titles, forecast in self._forecasts:
            if its_plan is plan and its_titles == titles:
                return forecast
        self._forecasts.append((plan, titles, forecast := self.forecaster.forecast(plan, jobs)))
        return forecast

    def check_time(self) -> None:
        """Refuse too little. A run that was killed is always finished, however little it has left."""
        if not self.time or self.time.repeats(self.earlier) or not self.pending(self.plan):
            return
        if (least := self.forecast(self.plan).least) > self.end - now():
            needed = as_duration(self.time.spent + SPARE * (now() - self.started + least))
            gone = f", with the {as_duration(self.time.spent)} that it has had" if self.time.spent else ""
            raise UserError(
                f"{self.recipe.time} is too little time for this run on this hardware. "
                f"The least that would do is --time {needed}{gone}."
            )

    def expectations(self) -> list[str]:
        """The time that the run should take, and the epochs that fit into it."""
        if not (jobs := self.pending(self.plan)):
            return ["Every member is trained already."]
        forecast, left = self.forecast(self.plan), self.end - now()
        fills = left < forecast.whole or (self.time and is_due(self.plan))
        takes = max(left, forecast.least) if fills else forecast.whole
        lines = [f"Expected time: {as_duration(round(takes + now() - self.started, -1))}."]
        for name, job in {job.name: job for job in jobs}.items():
            if (share := forecast.trained(job.title, left)) < 1:
                epochs = f"{float(f'{share * job.train.epochs:.2g}'):g} of its {job.train.epochs} epochs"
                lines.append(f"{name} has time for about {epochs}, and its schedule is shortened to fit.")
        return lines

    def as_text(self) -> str:
        """The recipe as YAML, under its reasons as comments."""
        comments = (
            textwrap.fill(line, 110, initial_indent="# ", subsequent_indent="#   ")
            for line in [*self.reasons, *self.expectations()]
        )
        return "\n".join([*comments, as_yaml(self.recipe.model_dump(mode="json", exclude_unset=True))])


@contextmanager
def proposed(
    config: Config | Location | None,
    data: Location,
    out: Location,
    address: str | None,
    overrides: Sequence[str] = (),
    started: float | None = None,
    tracking: bool = False,
    device: str = "auto",
) -> Iterator[Proposal]:
    """Without a `config`, one is planned. A cluster stays connected for the length of the block."""
    started = started or now()
    check_lasting(out)
    recipe = before_planning(overrides) if config is None else as_config(config, overrides)
    tracker = Tracker(recipe.mlflow) if tracking and recipe.mlflow else None
    with ExitStack() as stack:
        if on_cluster := not is_embedded(address):
            stack.enter_context(connected(address))
        hardware = Hardware(offered_nodes(on_cluster, device), on_cluster, "auto" if on_cluster else device)
        if config is not None:
            _check(recipe, hardware)
        store, forecaster = stack.enter_context(Store.at(out)), Forecaster(hardware)
        inputs, earlier, outline = Inputs(recipe, data, out=store, spread=on_cluster), read_time(store), None
        if config is None:
            outline = _outline(Planner(inputs, store, forecaster, overrides), earlier, started)
            _check(recipe := with_overrides(outline.recipe, overrides), hardware)
        plan = make_plan(recipe, inputs, store)
        record = None
        if recipe.time:
            trainings = sorted(job.folder.fingerprint for job in plan.trainings)
            record = TimeRecord(
                limit=seconds_in(recipe.time), trainings=trainings, data=_data(inputs), outline=outline
            )
            record = record.after(earlier)
        plan = searched(plan, recipe)
        store.pull(*plan.folders)
        yield Proposal(recipe, plan, forecaster, started, record, earlier, tracker, device)


def _check(recipe: Config, hardware: Hardware) -> None:
    recipe.ensemble.check_members(recipe.members)
    allocate({name: member.resources for name, member in recipe.members.items()}, hardware.nodes)


def _outline(planner: Planner, earlier: TimeRecord | None, started: float) -> Outline:
    """A folder keeps the plan that it began with: timing the hardware again could give another."""
    if not (earlier and earlier.outline and earlier.data == _data(planner.inputs)):
        return planner.outline(started)
    limit = seconds_in(planner.asked.time) if planner.asked.time else earlier.limit
    if limit > earlier.limit:
        return planner.extended(earlier.outline, earlier.spent)
    if limit < earlier.limit and "metrics.json" not in planner.store.names():
        return planner.outline(started)
    return earlier.outline


def _data(inputs: Inputs) -> str:
    return digest([inputs.contents["train"], inputs.contents["val"]])
