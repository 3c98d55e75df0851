"""Everything that is checked and decided before a run writes a file."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from raydet.bundle.member import BundledMember
from raydet.config import Config, DataConfig, TrainConfig
from raydet.data.dataset import Dataset, Sample
from raydet.data.faults import Faults
from raydet.data.pixels.levels import Levels, choose_levels, holds, misfit
from raydet.errors import UserError
from raydet.inference.spec import MemberSpec, Suppression
from raydet.planning.folds import in_folds, validating_on
from raydet.planning.inputs import Inputs, digest
from raydet.planning.record import read_naming
from raydet.planning.start import find_start, identity, resolve
from raydet.storage import Location, Store
from raydet.training.folder import MemberFolder
from raydet.training.job import Job, Start

log = logging.getLogger(__name__)

TINY = 8  # pixels: detectors rarely find an object that is shorter
REVISION = 2  # raised when the same weights would give other boxes or another fusion, to redo just those


@dataclass(frozen=True)
class Plan:
    config: Config  # with every model's defaults filled in
    dataset: Dataset  # with folds, val is all of their images
    scored: tuple[str, ...]  # val, and test if there is one
    jobs: dict[str, Job]
    fingerprint: str  # of all that decides the run's results
    store: Store  # the run folder
    inputs: Inputs
    naming: Suppression  # see `read_naming`

    @property
    def trainings(self) -> list[Job]:
        """Each member's job, or those of its folds."""
        return [job for member in self.jobs.values() for job in member.trainings]

    @property
    def folders(self) -> list[Path]:
        return [job.folder.path for member in self.jobs.values() for job in (member, *member.folds)]


def make_plan(
    config: Config, data: Location | Inputs, out: Path | Store, naming: Suppression | None = None
) -> Plan:
    """Check a recipe against the data, and decide each member's job. `naming` is the run folder's if None."""
    store = out if isinstance(out, Store) else Store(out.resolve())
    inputs = data if isinstance(data, Inputs) else Inputs(config, data, out=store)
    naming = naming or read_naming(store, "run")
    starts = {name: find_start(config, name, inputs.labels, store.path) for name in config.members}
    resolved = {name: resolve(config, name, start, inputs.labels) for name, start in starts.items()}
    contents, dataset = inputs.contents, inputs.dataset
    own_network = {name: start for name, start in starts.items() if config.members[name].model.name is None}
    levels = _levels(config.data, inputs, own_network)
    scored: tuple[str, ...] = tuple(split for split in ("val", "test") if split in contents)

    folds = inputs.folds(config.data.folds) if config.data.folds else []
    members, jobs = {}, {}
    for name, member in config.members.items():
        start, (model, spec) = starts[name], resolved[name]
        spec = spec.model_copy(update={"levels": levels})
        _warn_of_shrinking(name, spec, dataset.split("train").samples, member.frozen)
        members[name] = member.model_copy(update={"model": model})
        folder = MemberFolder(
            store,
            name,
            fingerprint=training_digest(spec.suppressing(naming), start, member.train, contents),
            splits={split: digest([contents[split], REVISION]) for split in scored},
            suffix="" if spec.suppression == naming else f"-{digest(spec.suppression.model_dump())}",
            views=tuple(dict.fromkeys(member.views)),
        )
        jobs[name] = Job(name, spec, start, member.train, member.resources, dataset, inputs.mirrors, folder)
        if folds:
            jobs[name] = in_folds(jobs[name], folds)

    folders = {name: job.folder.fingerprint + job.folder.suffix for name, job in jobs.items()}
    groups = [sample.group for sample in dataset.samples]  # they decide the fusion's folds
    settings = config.model_dump(include={"ensemble", "serve"})
    if views := {name: job.views for name, job in jobs.items() if job.views}:
        settings["views"] = views
    if folds:
        settings["folds"] = list(map(sorted, folds))
        dataset = validating_on(dataset, set().union(*folds))
    fingerprint = digest([folders, contents, groups, settings, REVISION])
    config = config.model_copy(update={"members": members})
    return Plan(config, dataset, scored, jobs, fingerprint, store, inputs, naming)


def training_digest(spec: MemberSpec, start: Start, train: TrainConfig, contents: Mapping[str, str]) -> str:
    """A fingerprint of a member's settings, its starting weights, and the train and val images."""
    settings = spec.model_dump(exclude_none=True), identity(start), train.model_dump()
    return digest([*settings, contents["train"], contents["val"]])


def _levels(config: DataConfig, inputs: Inputs, starts: Mapping[str, Start]) -> Levels:
    """The scaling of deep images: the recipe's, or a starting bundle's, or the one that fits train."""
    spans = inputs.spans
    bundled = {name: start for name, start in starts.items() if isinstance(start, BundledMember)}
    frozen = {start.spec.levels for start in bundled.values() if start.frozen}
    levels: Levels
    if config.levels != "auto":
        levels = config.levels
        for name, start in bundled.items():
            if start.frozen and start.spec.levels not in (None, levels):
                log.warning(
                    "%s: data.levels replaces the scaling that it learnt, %s.", name, start.spec.levels
                )
    elif len(frozen) > 1:
        raise UserError("The frozen members scale 16-bit and float images differently. Set data.levels.")
    elif frozen:
        [levels] = frozen
    else:
        train = [spans[sample.path] for sample in inputs.labels.split("train").samples if sample.path]
        known = (start.spec.levels for start in bundled.values())
        levels = next((one for one in known if holds(one, train)), choose_levels(train))
    with Faults(inputs.path) as faults:
        for path, span in spans.items():
            if cause := misfit(span, levels):
                faults.add(path, None, f"{cause}, or set data.levels=image.")
    if levels:
        scaling = "each over its own range" if levels == "image" else "from {:g} to {:g}".format(*levels)
        log.info("16-bit and float images are scaled %s.", scaling)
    return levels


def _warn_of_shrinking(name: str, spec: MemberSpec, samples: Iterable[Sample], frozen: bool) -> None:
    zoom, max_side, tile = spec.resize.zoom, spec.resize.max_side, spec.tiling.size if spec.tiling else np.inf
    tile_key = f"members.{name}.model.tile" if frozen else "data.tile"
    rows = [
        (length, max_side / min(max(sample.size or (1,)), tile))
        for sample in samples
        for length in sample.objects.boxes[:, 2]
    ]
    lengths, fit = np.array(rows).T
    visible = lengths * max(zoom, 1) >= TINY
    lost = {
        f"members.{name}.model.zoom=1": visible & (lengths * zoom < TINY),
        f"{tile_key}={max_side}": visible & (lengths * fit < TINY),
    }
    if (share := np.any(list(lost.values()), axis=0).mean()) > 0.05:
        log.warning(
            "%s: shrinking the images leaves %.0f%% of the objects under %d px. Set %s.",
            *(name, 100 * share, TINY, " and ".join(fix for fix, objects in lost.items() if objects.any())),
        )
