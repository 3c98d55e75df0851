"""What a member starts from, and the network that follows from it."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

from raydet.bundle.member import BundledMember, find_trained
from raydet.config import Config, DataConfig, ModelConfig
from raydet.data.classes import changed
from raydet.data.dataset import Dataset
from raydet.data.faults import listing
from raydet.data.pixels.resize import Resize
from raydet.data.pixels.tiles import Tiling
from raydet.detectors.models import find_model
from raydet.detectors.transfer import match_classes
from raydet.errors import UserError
from raydet.files import sha256
from raydet.inference.spec import MemberSpec
from raydet.training.job import Start

log = logging.getLogger(__name__)


def find_start(config: Config, name: str, dataset: Dataset, out: Path) -> Start:
    member = config.members[name]
    if member.weights in ("pretrained", "scratch"):
        return member.weights == "pretrained"
    path = Path(member.weights).expanduser().absolute()
    if not path.exists():
        raise UserError(
            f"{path}: no such file or folder. Set members.{name}.weights to a path, pretrained or scratch."
        )
    if path.resolve().is_relative_to(out.resolve() / "bundle"):
        raise UserError(f"{path}: this run would replace the bundle that {name} starts from. Change --out.")
    trained = find_trained(path)
    if trained is None:
        if member.model.name is None:
            raise UserError(
                f"{path}: not a bundle. Convert it with `raydet import`, or to start a detector of raydet's "
                f"from it, name one in members.{name}.model."
            )
        return path
    known = [old or "" for old in trained.classes]
    labels = match_classes(changed(known, config.data.rename, config.data.ignore), dataset.classes)
    unseen = [new for label, new in enumerate(dataset.classes) if label not in labels]
    if member.frozen and len(unseen) == len(dataset.classes):
        raise UserError(
            f"{path}: its classes, {listing([old for old in known if old])}, include none of the data's, "
            f"{listing(dataset.classes)}. Match them with data.rename, or drop members.{name}.frozen."
        )
    if unseen:
        fate = "it will find none" if member.frozen else "it learns those anew"
        log.warning("%s: %s has no class called %s, so %s.", name, path, listing(unseen), fate)
    if member.frozen and config.data.tile and not (trained.imported or member.model.tile):
        log.info("%s: it is tiled as in its training. To change that, set members.%s.model.tile.", name, name)
    return replace(trained, labels=labels, frozen=member.frozen)


def resolve(config: Config, name: str, start: Start, dataset: Dataset) -> tuple[ModelConfig, MemberSpec]:
    """The member's `model` section with its defaults filled in, and the spec that it stands for."""
    given, classes, labels = config.members[name].model, len(dataset.classes), None
    if given.name is None:
        assert isinstance(start, BundledMember), "the config and `find_start` have checked"
        model = ModelConfig(**start.spec.resize.model_dump() | given.model_dump(exclude_unset=True))
        architecture = start.spec.architecture
        if start.frozen:
            labels = start.labels
        else:
            architecture = architecture.with_classes(classes)
    else:
        named = find_model(given, f"members.{name}.model", scratch=start is False)
        model = ModelConfig(**given.model_dump() | named.model_dump())
        architecture = named.architecture(classes, dataset.oriented)
    return model, MemberSpec(
        architecture=architecture,
        tiling=_tiling(given, config.data, start),
        resize=Resize(zoom=model.zoom, max_side=model.max_side),
        oriented=dataset.oriented,
        nms_iou=config.data.nms_iou,
        max_boxes=config.data.max_boxes,
        labels=labels,
    )


def _tiling(model: ModelConfig, data: DataConfig, start: Start) -> Tiling | None:
    """A bundle's network keeps its tiles, or its lack of them: they set the size at which it sees objects.

    `data.tile` overrules that only for one that trains on, or that was imported with no tiling on record.
    """
    size = model.tile or data.tile
    if isinstance(start, BundledMember) and model.name is None and model.tile is None:
        settled = start.frozen and not start.imported
        if settled or not size:
            return start.spec.tiling
    return Tiling(size=size, overlap=data.tile_overlap) if size else None


def identity(start: Start) -> Any:
    """What a fingerprint must cover: a file's content, wherever it lies."""
    if isinstance(start, BundledMember):
        return sha256(start.weights), start.labels, start.frozen
    return sha256(start) if isinstance(start, Path) else "pretrained" if start else "scratch"
