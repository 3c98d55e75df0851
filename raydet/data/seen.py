"""The images that a bundle has learned from, so that no later run scores it on them."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Literal

from pydantic import TypeAdapter, ValidationError

from raydet.data.dataset import Dataset
from raydet.data.pixels.survey import ImageFacts, Survey
from raydet.errors import UserError

log = logging.getLogger(__name__)

SEEN_FILE = "seen.json"
DIGITS = 16  # of an image file's SHA-256

Use = Literal["train", "val"]  # it fitted the weights, or chose them
Seen = dict[str, Use]  # by checksum
USES: tuple[Use, ...] = ("train", "val")
SEEN = TypeAdapter(Seen)


def merged(uses: Iterable[tuple[str, Use]]) -> Seen:
    """From checksums and their uses. Of two uses of one image, train counts."""
    return {checksum[:DIGITS]: use for checksum, use in sorted(uses, key=lambda pair: pair[1] == "train")}


def read_seen(weights: Iterable[str]) -> Seen:
    """Of those `weights` settings that name a bundle, or a member's file in one."""
    paths = (Path(one).expanduser() for one in weights if one not in ("pretrained", "scratch"))
    uses: list[tuple[str, Use]] = []
    for file in ((path.parent if path.is_file() else path) / SEEN_FILE for path in paths):
        try:
            uses += SEEN.validate_json(file.read_bytes()).items() if file.is_file() else ()
        except ValidationError:
            raise UserError(f"{file}: damaged. Copy the bundle again.") from None
    return merged(uses)


def write_seen(bundle: Path, seen: Seen | None) -> None:
    if seen:
        (bundle / SEEN_FILE).write_bytes(SEEN.dump_json(seen))


def past_uses(dataset: Dataset, seen: Seen, survey: Survey) -> dict[str, Use]:
    """The earlier use of each image that has one, by its name now, whatever the file was called then."""
    if not seen:
        return {}
    return {
        sample.name: seen[image.sha256[:DIGITS]]
        for sample, image in zip(dataset.samples, survey.of(dataset.samples), strict=True)
        if isinstance(image, ImageFacts) and image.sha256[:DIGITS] in seen
    }


def without_leaks(dataset: Dataset, source: Path, past: Mapping[str, Use]) -> Dataset:
    """The data set with each image that lies in a later split than before left in none."""
    leaks = {
        sample.name
        for sample in dataset.samples
        if sample.name in past and sample.split not in (None, "train", past[sample.name])
    }
    if not leaks:
        return dataset
    log.warning(
        "%s: %d val or test images, such as %s, are left out of their split: "
        "a member's starting weights have learned from them.",
        *(source, len(leaks), min(leaks)),
    )
    samples = (replace(sample, split=None) if sample.name in leaks else sample for sample in dataset.samples)
    return replace(dataset, samples=tuple(samples))
