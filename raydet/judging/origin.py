"""Which bundle and which images a run's test boxes came from, so that `eval` need not predict them again."""

from collections.abc import Mapping
from pathlib import Path

from pydantic import BaseModel, ValidationError

from raydet.boxes import Detections
from raydet.data.io.predictions import align, load_predictions
from raydet.files import sha256, write_text

BOXES = "predictions/test/ensemble.csv"
ORIGIN = "predictions/test/origin.json"


class Origin(BaseModel):
    """The SHA-256 of each file. The manifest holds those of the weights."""

    manifest: str
    boxes: str
    images: dict[str, str]  # by name

    @classmethod
    def of(cls, run: Path, images: Mapping[str, str]) -> "Origin":
        return cls(
            manifest=sha256(run / "bundle/manifest.json"), boxes=sha256(run / BOXES), images=dict(images)
        )


def write_origin(run: Path, images: Mapping[str, str]) -> None:
    """`images` are the test images' checksums, by name."""
    write_text(run / ORIGIN, Origin.of(run, images).model_dump_json(indent=1))


def saved_test_boxes(run: Path, classes: tuple[str, ...]) -> dict[str, Detections]:
    """By each image's checksum. There are none unless the bundle and the boxes are as the run wrote them."""
    try:
        origin = Origin.model_validate_json((run / ORIGIN).read_bytes())
        if origin != Origin.of(run, origin.images):
            return {}
    except (OSError, ValidationError):
        return {}
    found = align(load_predictions(run / BOXES), origin.images, classes)
    return {origin.images[name]: boxes for name, boxes in found.items()}
