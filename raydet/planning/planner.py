"""From the data, the hardware and the time to a recipe. docs/planning.md has the rules."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import islice
from time import time as now
from typing import Any

from raydet.cluster.resources import counted
from raydet.config import Config, ModelConfig, Settings, changed
from raydet.detectors.published import can_fetch
from raydet.durations import as_duration, seconds_in
from raydet.errors import UserError
from raydet.planning.figures import Figures
from raydet.planning.forecast import Forecast, Forecaster
from raydet.planning.inputs import Inputs
from raydet.planning.overrides import EVERY_MEMBER, before_planning, member_named, while_planning
from raydet.planning.plan import Plan, make_plan
from raydet.planning.portfolio import Sizing, Tree, portfolio
from raydet.storage import Store

LONGEST_ON_CPUS, LONGEST_ON_GPUS = 30 * 60, 3 * 3600  # seconds, where no time is given
VIEWS = (["mirror", "zoom-130"], ["mirror"])
VIEWS_SHARE = 0.15  # of the time
FEW_OBJECTS = 50  # in val, to fit a fusion on
FOLDS = (5, 4, 3)
FOLD_EPOCHS = 25  # a fold that would get fewer loses more than folds gain
LEAST_TRIALS, MOST_TRIALS = 4, 64
TRIAL_SHARE = 0.6  # of a whole training: what the mean trial gets before it is stopped
MOST_WORKERS = 8


@dataclass(frozen=True)
class Outline:
    """A planned recipe, without the user's overrides, and why it is so."""

    recipe: Tree
    reasons: list[str]


class Planner:
    """Adds one thing at a time to the recipe, each if the forecast has room for it."""

    def __init__(
        self,
        inputs: Inputs,
        store: Store,
        forecaster: Forecaster,
        overrides: Sequence[str] = (),
        can_fetch: Callable[[ModelConfig, bool], bool] = can_fetch,
    ) -> None:
        self.inputs, self.store, self.forecaster, self.overrides = inputs, store, forecaster, overrides
        self.asked = before_planning(overrides)
        _ = inputs.contents  # it refuses data that cannot be trained on
        self.figures, self.can_fetch = Figures.of(inputs.dataset), can_fetch
        every = self.asked.members.get(EVERY_MEMBER)
        self.wants_published = not every or every.weights == "pretrained"
        no_gpus = "members.*.resources.gpus=0" in overrides
        self.gpus = 0 if no_gpus else forecaster.hardware.gpus
        self.sizing = Sizing(self.figures, self.gpus > 0)
        self.entries, self.least_members = portfolio(self.sizing, self.gpus > 0)
        self.recipe: Tree = {"members": {}}
        self.reasons: list[str] = []
        self.limit = 0.0
        self.started: float | None = None

    @property
    def seconds(self) -> float:
        """That are left: planning takes time too."""
        return self.limit - (now() - self.started if self.started else 0)

    def outline(self, started: float | None = None) -> Outline:
        """For the overrides' `time`, counted from `started`, or else for a time that suits."""
        self.reasons = list(self.sizing.reasons)
        # Where no time is given, GPUs get as much as all of their members need.
        first = None if self.gpus and not self.asked.time else self.least_members
        self.recipe = {"members": dict(islice(self._members(), first))}
        time = self.asked.time or self._sensible_time()
        self.limit, self.started = seconds_in(time), started
        while len(self.recipe["members"]) > 1 and self._forecast().least > self.seconds:
            self.recipe["members"].popitem()
        self._add_workers()
        self._add_views()
        if self.figures.val_objects < FEW_OBJECTS and not self.asked.data.folds:
            cause = f"Val has only {self.figures.val_objects} objects"
            if not (self._add_folds(cause, FOLDS) or self._add_folds(cause, FOLDS[-1:], FOLD_EPOCHS)):
                self.reasons.append(
                    f"{cause}, but folds need more time or more groups, so expect a rough fusion."
                )
        self._add_members()
        self._add_folds("There is time or hardware to spare", FOLDS)
        self._add_search()
        if any(map(member_named, self.overrides)):
            self.reasons.append("The overrides come last, and replace whatever they set.")
        return Outline({"time": time} | self.recipe, [*self._say_members(), *self.reasons])

    def extended(self, earlier: Outline, spent: float = 0) -> Outline:
        """With more time, `earlier` keeps its members as they are, and gains any that there is room for."""
        assert self.asked.time
        self.recipe, self.limit = earlier.recipe, seconds_in(self.asked.time) - spent
        self._add_members()
        reasons = list(earlier.reasons)
        if added := [name for name in self.recipe["members"] if name not in earlier.recipe["members"]]:
            reasons.append(f"With {self.asked.time}, there is room for {' and '.join(added)} too.")
        if self.limit > 2 * self._forecast().whole:
            reasons.append("These members need much less. A new folder would spend it on folds and a search.")
        return Outline(self.recipe | {"time": self.asked.time}, list(dict.fromkeys(reasons)))

    def _members(self) -> Iterator[tuple[str, Tree]]:
        """Those that the recipe lacks. Each one's weights are fetched only when it is asked for."""

        def can_fetch(model: Tree) -> bool:
            return self.wants_published and self.can_fetch(ModelConfig(**model), self.inputs.dataset.oriented)

        for entry in self.entries:
            if entry.name not in self.recipe["members"] and (member := entry.member(self.sizing, can_fetch)):
                yield entry.name, member

    def _sensible_time(self) -> str:
        forecast = self._forecast({"members.*.views": VIEWS[0]})
        longest = LONGEST_ON_GPUS if self.gpus else LONGEST_ON_CPUS
        time = as_duration(max(min(1.1 * forecast.whole, longest), 3 * forecast.least))
        self.reasons.append(f"No time was given, so the run takes up to {time}. Set another with --time.")
        return time

    def _add_workers(self) -> None:
        """If the members cannot finish on a GPU each, GPUs that would stand idle share their batches."""
        members = self.recipe["members"]
        workers = min(self.gpus // len(members), MOST_WORKERS)
        if workers > 1 and self._forecast().whole > self.seconds:
            changes: Settings = {"members.*.resources.workers": workers}
            for name, member in members.items():
                changes[f"members.{name}.train.batch_size"] = member["train"]["batch_size"] * workers
                changes[f"members.{name}.train.lr"] = float(f"{member['train']['lr'] * workers**0.5:.2g}")
            with suppress(UserError):  # a batch size among the overrides may not divide
                self._take(
                    changes, f"One GPU cannot finish a member in the time, so each trains on {workers}."
                )

    def _add_views(self) -> None:
        plain = self._forecast().least
        for views in VIEWS:
            least = self._forecast(changes := {"members.*.views": views}).least
            if least - plain <= VIEWS_SHARE * self.seconds and least <= self.seconds:
                self._take(changes, f"There is time to try each member through {' and '.join(views)}.")
                return

    def _add_folds(self, cause: str, counts: Sequence[int], epochs: int | None = None) -> bool:
        """Take the first of `counts` whose folds each get these `epochs`, or all of theirs."""
        for folds in () if "data" in self.recipe else counts:
            try:
                plan = self._plan(changes := {"data.folds": folds})
            except UserError:  # too few groups
                continue
            forecast = self.forecaster.forecast(plan)
            if forecast.least <= self.seconds and all(
                forecast.trained(job.title, self.seconds)
                >= min((epochs or job.train.epochs) / job.train.epochs, 1)
                for job in plan.trainings
            ):
                effect = "every image of train and val both trains and calibrates"
                self._take(changes, f"{cause}, so each member is trained in {folds} folds: {effect}.")
                return True
        return False

    def _add_members(self) -> None:
        """While all get their epochs, or the new one has hardware that would stand idle."""
        first = next(iter(self.recipe["members"].values()))
        shared = {key: first[key] for key in ("views",) if key in first}
        members = self._members()
        while self._forecast().whole <= self.seconds or self._idle_gpus():
            if not (found := next(members, None)):
                return
            forecast = self._forecast(changes := {f"members.{found[0]}": found[1] | shared})
            if (forecast.least if self._idle_gpus() else forecast.whole) <= self.seconds:
                self.recipe = changed(self.recipe, changes)

    def _idle_gpus(self) -> bool:
        return self.gpus > sum(job.resources.workers for job in self._plan().trainings)

    def _add_search(self) -> None:
        plan, (name, member) = self._plan(), next(iter(self.recipe["members"].items()))
        if name not in plan.jobs or "tune=null" in self.overrides:
            return
        forecast, lead, hardware = self.forecaster.forecast(plan), plan.jobs[name], self.forecaster.hardware
        each = forecast.training.needs[lead.trainings[0].title].whole
        at_once = hardware.lanes(plan.trainings) if not self.gpus else self.gpus // lead.resources.workers
        spare = self.seconds - forecast.whole - forecast.before
        trials = min(int(at_once * spare / (TRIAL_SHARE * each)), MOST_TRIALS)
        if spare < 1.5 * each or trials < LEAST_TRIALS:
            return
        key, lr = f"members.{name}.train", member["train"]["lr"]
        space = {
            f"{key}.lr": {"low": lr / 4, "high": lr * 4, "log": True},
            f"{key}.augment.scale": {"low": 1.1, "high": 2.0},
            f"{key}.augment.mosaic": {"low": 0.0, "high": 1.0},
        }
        self._take(
            {
                f"{key}.val_every": max(lead.train.epochs // 4, 1),
                "tune": {"first": True, "trials": trials, "space": space},
            },
            f"Time is left over, so up to {trials} trials first search the settings of {name}.",
        )

    def _say_members(self) -> list[str]:
        members, nodes = self.recipe["members"], self.forecaster.hardware.nodes
        hardware = (
            counted(self.gpus, "GPU") if self.gpus else counted(sum(node.cpus for node in nodes), "CPU")
        )
        size = "full-size" if self.gpus else "light"
        reasons = [f"With {hardware}, the time has room for {counted(len(members), f'{size} member')}."]
        fresh = [name for name, member in members.items() if member["weights"] == "scratch"]
        if fresh and self.wants_published:
            reasons.append(
                f"No published weights can be fetched for {' or '.join(fresh)}, "
                "so training starts from scratch, and learns less in the time."
            )
        for entry in self.entries:
            best = next(iter(entry.backbones))
            used = members.get(entry.name, {}).get("model", {}).get("backbone")
            if used not in (None, best) and entry.name not in fresh:
                reasons.append(f"The weights of {best} cannot be fetched, so {entry.name} has {used}.")
        return reasons

    def _take(self, changes: Settings, reason: str) -> None:
        """Unless the overrides would undo it."""
        if self._config(changes) != self._config({}):
            self.recipe = changed(self.recipe, changes)
            self.reasons.append(reason)

    def _config(self, changes: Mapping[str, Any]) -> Config:
        offered = [entry.name for entry in self.entries]
        return while_planning(changed(self.recipe, changes), self.overrides, offered)

    def _plan(self, changes: Mapping[str, Any] = {}) -> Plan:
        with _quietly():
            return make_plan(self._config(changes), self.inputs, self.store)

    def _forecast(self, changes: Mapping[str, Any] = {}) -> Forecast:
        return self.forecaster.forecast(self._plan(changes))


@contextmanager
def _quietly() -> Iterator[None]:
    """What is worth saying of a plan is said once, of the one that is taken."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(before)
