"""`export --int8`: which members the ensemble can afford to quantise, and its fusion for them."""

import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np

from raydet.boxes import Detections
from raydet.bundle.export import Exported
from raydet.bundle.folder import load_in_pytorch
from raydet.bundle.manifest import Manifest
from raydet.bundle.quantize import quantized
from raydet.config import DataConfig, load_config
from raydet.data.classes import changed_towards, label_map, relabel
from raydet.data.dataset import Dataset, Sample
from raydet.data.faults import listing
from raydet.data.io.labels import read_dataset
from raydet.data.pixels.images import Pixels
from raydet.data.pixels.tiles import cut, windows
from raydet.data.seen import DIGITS, Seen, merged, read_seen
from raydet.ensemble import Fusion, refit
from raydet.errors import UserError
from raydet.files import sha256
from raydet.hints import Hints
from raydet.inference.member import Member
from raydet.metrics import evaluate
from raydet.views import split_key

log = logging.getLogger(__name__)

MOST_LOSS = 0.01  # of the ensemble's mAP50
MEASURED_ON = 48  # images, for the layers' ranges
MOST_SCORED = 2000  # images
PLENTY = 500  # images, to fit a fusion on

Found = dict[str, list[Detections]]
Choice = dict[str, int]  # each member's step on its ladder of precisions


@dataclass(frozen=True)
class Images:
    train: Sequence[Sample]  # to measure ranges on
    val: Dataset  # to score on, under the bundle's classes
    held_out: bool  # no network trained on `val`
    enough: bool  # to fit a fusion on. On far fewer images than before, it would get worse unseen
    seen: Seen  # the bundle's, with these. Empty if it has none, as a part would pass for the whole


def read_images(
    bundle: Path,
    manifest: Manifest,
    data: Path,
    rename: Mapping[str, str],
    ignore: Collection[str],
    hints: Hints | None,
) -> Images:
    """Never the test images, whether `data` names them or the bundle's run carved them."""
    dataset = _under_classes(
        read_dataset(data, rename=rename, ignore=ignore, hints=hints), bundle, manifest.fusion
    )
    if lost := [one.name for one in dataset.samples if not (one.path and one.path.is_file())]:
        raise UserError(f"{data}: has no image for {listing(lost, 5)}. Give their folder as --images.")
    seen = read_seen([str(bundle.absolute())])
    sums = {one.name: sha256(one.path) for one in dataset.samples if one.path and one.split != "test"}
    uses = [(one, seen.get(sums[one.name][:DIGITS])) for one in dataset.samples if one.name in sums]
    splits: list[tuple[Sample, str]]
    # Beside images that it knows, a new one outside val may be of the test split that its run carved.
    if any(use for _, use in uses):
        splits = [(one, use or "val") for one, use in uses if use or one.split == "val"]
    else:
        splits = [(one, one.split or "val") for one, _ in uses]
    train, val = ([one for one, split in splits if split == name] for name in ("train", "val"))
    scored = replace(dataset, samples=tuple(_some(val or train, MOST_SCORED)))
    if all(one.objects.difficult.all() for one in scored.samples):
        raise UserError(
            f"{data}: has no val image with an object, to score int8 on. Give some. Test is not used."
        )
    fitted_on = list(seen.values()).count("val") or len(seen) or PLENTY
    enough = len(val) >= 0.8 * min(fitted_on, PLENTY)
    measured = _some(train or val, MEASURED_ON)
    used = merged((sums[one.name], "val") for one in (*measured, *scored.samples))
    return Images(measured, scored, bool(val), enough, seen and used | seen)


def _under_classes(dataset: Dataset, bundle: Path, fusion: Fusion) -> Dataset:
    """A bundle that is still in its run folder has the run's `data.rename` and `data.ignore`."""
    run = bundle.absolute().parent
    trained = load_config(run / "config.yaml").data if (run / "run.json").is_file() else DataConfig()
    names = changed_towards(fusion.classes, dataset.classes, trained.rename, trained.ignore)
    if strangers := [name for name in names if name and name not in fusion.classes]:
        raise UserError(
            f"{bundle}: has no class {listing(strangers)}, only {listing(fusion.classes)}. "
            "Give --rename OLD=NEW or --ignore NAME, as in its training."
        )
    labels = label_map(names, fusion.classes)
    objects = (relabel(one if fusion.oriented else one.upright(), labels) for one in dataset.truth)
    samples = tuple(replace(one, objects=own) for one, own in zip(dataset.samples, objects, strict=True))
    return Dataset(fusion.classes, samples, fusion.oriented)


def _some(samples: Sequence[Sample], most: int) -> list[Sample]:
    return [samples[index] for index in sorted(np.random.default_rng(0).permutation(len(samples))[:most])]


def in_int8(
    bundle: Path, manifest: Manifest, graphs: Mapping[str, Exported], images: Images
) -> tuple[dict[str, Exported], Manifest]:
    """Each member's graphs at the lowest precision that keeps the score, and a manifest to suit."""
    ladders = {name: _ladder(name, one, manifest, images.train) for name, one in graphs.items()}
    if not any(steps[0].int8 for steps in ladders.values()):
        return dict(graphs), manifest
    val, fusion = images.val, manifest.fusion
    exact = dict.fromkeys(manifest.members, 0) | {name: len(steps) - 1 for name, steps in ladders.items()}
    refitting = images.enough and fusion.selection.recipe is not None

    @cache
    def member_boxes(name: str, step: int) -> Found:
        if name not in ladders:
            return _predict(load_in_pytorch(bundle, manifest, name, "cpu"), name, manifest, val)
        log.info("Predicting %d images with %s in %s", len(val.samples), name, ladders[name][step].precision)
        return _predict(ladders[name][step].load(), name, manifest, val)

    def boxes(choice: Choice) -> Found:
        steps = (exact | choice).items()
        return {key: own for name, step in steps for key, own in member_boxes(name, step).items()}

    def fitted(old: Fusion, choice: Choice) -> Fusion:
        return refit(val, boxes(choice), old, boxes(exact)) if refitting else old

    def score(one: Fusion, choice: Choice) -> float:
        return evaluate(val.truth, one.apply_all(boxes(choice)), val.classes).map50

    # Fitting again may gain on these images by itself, which must not hide a loss.
    before = max(score(fusion, exact), score(fitted(fusion, exact), exact))
    choice = dict.fromkeys(ladders, 0)
    after = score(fitted(fusion, choice), choice)
    while after < before - MOST_LOSS and (raised := _raised(choice, ladders)):
        after, choice = max(
            ((score(fitted(fusion, one), one), one) for one in raised), key=lambda pair: pair[0]
        )
    chosen = {name: ladders[name][step] for name, step in choice.items()}
    if not any(one.int8 for one in chosen.values()):
        log.warning("No member can be in int8 and keep the ensemble within %g mAP50.", MOST_LOSS)
        return chosen, manifest
    where = "val" if images.held_out else "training"
    log.info("mAP50 on %d %s images is %.3f, and was %.3f in f32.", len(val.samples), where, after, before)
    if fusion.selection.recipe and not refitting:
        log.warning(
            "The calibrators and thresholds stay as they are. To fit them again, give about as many val "
            "images as they were fitted on, and none that the bundle has trained on."
        )
    fallbacks = [fitted(one, choice) for one in manifest.fallbacks]
    return chosen, manifest.model_copy(update={"fusion": fitted(fusion, choice), "fallbacks": fallbacks})


def _ladder(name: str, member: Exported, manifest: Manifest, samples: Sequence[Sample]) -> list[Exported]:
    """The member at each precision that it can have, the lowest first."""
    log.info("Quantising %s on %d images", name, len(samples))
    shown = _shown(member.load(), manifest, samples)
    steps = [member, replace(member, half=False).probed()] if member.half else [member]
    try:
        return [quantized(member, shown), *steps]
    except Exception as error:  # the two runtimes raise every kind for a layer that they cannot round
        log.warning("%s cannot be quantised: %s", name, str(error).strip().partition("\n")[0])
        return steps


def _raised(choice: Choice, ladders: Mapping[str, Sequence[Exported]]) -> list[Choice]:
    """The choices with one member a step higher: out of int8, or if none is in it, out of bf16."""
    movable = {name: step for name, step in choice.items() if step + 1 < len(ladders[name])}
    rounded = {name: step for name, step in movable.items() if ladders[name][step].int8}
    return [choice | {name: step + 1} for name, step in (rounded or movable).items()]


def _shown(member: Member, manifest: Manifest, samples: Sequence[Sample]) -> list[Pixels]:
    """A tile of each image, as the network sees it. One with an object, as their values reach furthest."""
    tiles = []
    for sample in samples:
        assert sample.path
        image = manifest.read(sample.path)
        grid = windows(member.spec.tiling, image.shape[1], image.shape[0])
        aim = sample.objects.boxes[0, :2] if len(sample.objects) else np.divide(image.shape[1::-1], 2)
        window = grid[np.abs((grid[:, :2] + grid[:, 2:]) / 2 - aim).max(axis=1).argmin()]
        tiles.append(member.show(cut(image, window))[0].copy())
    return tiles


def _predict(member: Member, name: str, manifest: Manifest, val: Dataset) -> Found:
    views = {
        key: member.viewed(split_key(key)[1]) for key in manifest.fusion.members if split_key(key)[0] == name
    }
    found: Found = {key: [] for key in views}
    for image in (manifest.read(sample.path) for sample in val.samples if sample.path):
        for key, view in views.items():
            found[key].append(view.predict(image))
    return found
