"""Everything that is checked and decided before a sweep writes a file."""

from dataclasses import replace
from functools import reduce
from pathlib import Path
from typing import Any

from raydet.config import Config, Settings, changed, checked
from raydet.data.seen import read_seen
from raydet.errors import UserError
from raydet.files import sha256
from raydet.planning.inputs import Inputs, digest
from raydet.planning.plan import Plan, make_plan, training_digest
from raydet.planning.record import carves_as_read, read_naming
from raydet.storage import Location, Store, fetch
from raydet.training.job import Job
from raydet.training.optimizer import with_defaults
from raydet.tuning.objective import Objective, read_partners
from raydet.tuning.space import Grid, Search, describe

# They decide which images and classes are scored, so scores with different values could not be compared.
FIXED = (
    "format",
    "encoding",
    "coco_angle",
    "images",
    "group_pattern",
    "val_share",
    "test_share",
    "split_seed",
    "folds",
    "rename",
    "ignore",
)


class Sweep:
    def __init__(self, config: Config, data: Location | Inputs, store: Store, spread: bool = False) -> None:
        """`data` may be a run's, whose splits the trials then share."""
        if config.tune is None:
            raise UserError("The recipe has no `tune` section. Add one, as `raydet docs tuning` shows.")
        self.config, self.tune, self.store = config, config.tune, store
        keys = [*self.tune.space, *(key for row in self.tune.rows.values() for key in row)]
        for key in keys:
            self._check_key(key)
        self.member = self._member(keys)
        self.carves_as_read = carves_as_read(store)
        weights = self._starting_weights()
        if not isinstance(data, Inputs):
            data = Inputs(config, data, weights, out=store, spread=spread, carve_as_read=self.carves_as_read)
        elif read_seen(weights).items() - data.inherited.items():
            raise UserError(
                "tune.first: the run's splits ignore what searched bundles have learnt. Use `raydet tune`."
            )
        self.inputs = data
        self.naming = read_naming(store, "tune")
        base = self.plan({})
        self.job = base.jobs[self.member]

        self.own: Settings = {}
        self.space: Search | Grid
        if self.tune.rows or self.tune.seeds:
            self.space = Grid(self.tune, f"members.{self.member}.train.seed", self.job.train.seed)
        else:
            self.own = self._own_values(base)
            self.space = Search(self.tune, self.own)
        self._check_values()

        if self.member in self.tune.partners:
            raise UserError(
                f"tune.partners.{self.member}: this is the member that is tuned. Rename the partner."
            )
        if self.tune.partners and config.ensemble.latency_ms:
            raise UserError(
                "A sweep cannot time its partners, so it keeps to no budget. Set ensemble.latency_ms=null."
            )
        files = {name: fetch(place).expanduser() for name, place in self.tune.partners.items()}
        partners = read_partners(files, base.dataset, self.inputs.path, config.data)
        self.objective = Objective(self.member, base.dataset.split("val"), partners)
        self.fingerprint = digest(
            [
                training_digest(self.job.spec, self.job.start, self.job.train, self.inputs.contents),
                self.tune.model_dump(include={"space", "rows", "grace_percent"}),
                list(self.space.rows) if isinstance(self.space, Grid) else None,  # Optuna fixes their order
                [config.ensemble.model_dump(), {name: _content(files[name]) for name in files}]
                if files
                else None,
            ]
        )

    def recipe(self, settings: Settings) -> dict[str, Any]:
        """The whole recipe with a trial's settings, as `raydet run` takes it."""
        return changed(
            self.config.model_dump(mode="json", exclude_unset=True, exclude={"tune", "time"}), settings
        )

    def plan(self, settings: Settings) -> Plan:
        tree = self.recipe(settings)
        tree |= {"members": {self.member: tree["members"][self.member]}, "serve": {}}
        tree = changed(tree, {"data.folds": None, f"members.{self.member}.views": None})  # a run adds them
        config = checked(tree, "the recipe")
        if self.tune.partners:
            config.ensemble.check_members([self.member, *self.tune.partners])
        return make_plan(config, self.inputs, self.store, self.naming)

    def job_of(self, plan: Plan) -> Job:
        """It predicts on val alone."""
        job = plan.jobs[self.member]
        return replace(job, folder=replace(job.folder, splits={"val": job.folder.splits["val"]}))

    def _member(self, keys: list[str]) -> str:
        members = self.config.members
        named = {key.split(".")[1] for key in keys if key.startswith("members.")}
        named = named | {self.tune.member} if self.tune.member else named or set(members)
        if strangers := named - members.keys():
            raise UserError(
                f"tune: there is no member called {min(strangers)!r}. Choose from {', '.join(members)}."
            )
        if len(named) > 1:
            raise UserError(
                f"tune: a sweep trains one member, but this one could mean {' and '.join(sorted(named))}. "
                "Set tune.member, and search only that member's keys."
            )
        member = named.pop()
        if members[member].frozen:
            raise UserError(f"tune: {member} is frozen, so there is nothing to train. Tune another member.")
        return member

    def _starting_weights(self) -> list[str]:
        """Of every trial, as all share one split."""
        lists = {key: values for key, values in self.tune.space.items() if isinstance(values, list)}
        changes = [*self.tune.rows.values(), *({key: value} for key in lists for value in lists[key])]
        members = (self.recipe(settings)["members"][self.member] for settings in changes)
        return [str(member["weights"]) for member in members if "weights" in member]

    def _check_key(self, key: str) -> None:
        parts = key.split(".")
        if parts[0] not in ("data", "members", "ensemble") or len(parts) < 2 + (parts[0] == "members"):
            cause = "not a setting below `data`, `members.NAME` or `ensemble`. Write the whole dotted key"
        elif parts[0] == "data" and parts[1] in FIXED:
            cause = "it changes what is scored, so the trials could not be compared. Set it in the recipe"
        elif parts[0] == "members" and parts[2] == "resources":
            cause = "it does not change the score. Set it in the recipe"
        elif parts[0] == "ensemble" and not self.tune.partners:
            cause = "it changes the score only with other members. Give tune.partners"
        else:
            return
        raise UserError(f"tune: {key}: {cause}.")

    def _own_values(self, base: Plan) -> Settings:
        """With the detector's defaults filled in. None for a key that only another detector has."""
        tree = base.config.model_dump(mode="json")
        train = with_defaults(self.job.train, self.job.spec.architecture.build())
        tree["members"][self.member]["train"] = train.model_dump(mode="json")
        return {key: reduce(_child, key.split("."), tree) for key in self.tune.space}

    def _check_values(self) -> None:
        built = [self.job.spec.architecture]
        for settings in self.space.to_check():
            try:
                architecture = self.plan(settings).jobs[self.member].spec.architecture
                if architecture not in built:
                    architecture.build()
                    built.append(architecture)
            except UserError as error:
                raise UserError(f"tune: cannot try {describe(settings)}: {error}") from None


def _child(node: Any, name: str) -> Any:
    return node.get(name) if isinstance(node, dict) else None


def _content(path: Path) -> list[str]:
    return [
        sha256(file) for file in ([path] if path.is_file() else sorted(path.rglob("*"))) if file.is_file()
    ]
