"""COCO results: a JSON list of `{"image_id", "category_id", "bbox", "score"}`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, Field, FiniteFloat, ValidationError

from raydet.boxes import from_polygon
from raydet.data.dataset import Predictions
from raydet.data.faults import Faults, LimitError
from raydet.data.io.collector import Collector
from raydet.data.io.formats.coco import NEEDS_ANGLE, five_number_box
from raydet.data.io.json import read_json
from raydet.data.io.legend import Legend
from raydet.errors import UserError, describe

NEEDS_IDS = "Give --names with the COCO annotation file that the results were made for."


class Result(BaseModel):
    image_id: int | str
    category_id: int
    bbox: Annotated[list[FiniteFloat], Field(min_length=4, max_length=5)] | None = None
    score: FiniteFloat
    # Some tools add these.
    file_name: str | None = None
    category_name: str | None = None
    poly: Annotated[list[FiniteFloat], Field(min_length=8, max_length=8)] | None = None


def read_predictions(path: Path, legend: Legend) -> Predictions:
    entries = read_json(path)
    if not isinstance(entries, list):
        raise UserError(f"{path}: not COCO results. Give a list of image_id, category_id, bbox and score.")
    collector = Collector()
    with Faults(path) as faults:
        for place, entry in enumerate(entries, 1):
            try:
                result = Result.model_validate(entry)
                image, name = _names(result, legend, path)
                collector.add(collector.image(image), name, _box(result, legend, path), result.score)
            except ValidationError as error:
                faults.add(path, None, f"correct result {place}:\n{describe(error)}")
            except ValueError as error:
                faults.add(path, None, error if isinstance(error, LimitError) else f"result {place}: {error}")
    return collector.predictions(path)


def _names(result: Result, legend: Legend, path: Path) -> tuple[str, str]:
    """Ids start at 0 or 1 and have gaps, so only the annotation file can say what they mean."""
    image = result.file_name or legend.file_names.get(str(result.image_id))
    if image is None and isinstance(result.image_id, str):
        image = result.image_id
    name = result.category_name or (legend.classes.get(result.category_id) if legend.file_names else None)
    if image and name:
        return image, name
    if not legend.file_names:
        raise UserError(f"{path}: its images or classes are numbers. {NEEDS_IDS}")
    unknown = f"category_id {result.category_id}" if image else f"image_id {result.image_id}"
    raise ValueError(f"{legend.names} has no {unknown}. {NEEDS_IDS}")


def _box(result: Result, legend: Legend, path: Path) -> Sequence[float]:
    if result.poly:  # Ultralytics' rotated results have no `bbox`
        return from_polygon(result.poly).tolist()
    if not result.bbox:
        raise ValueError("it has no box. Give `bbox` as left, top, width and height.")
    x, y, w, h, *angle = result.bbox
    if not angle:
        return x + w / 2, y + h / 2, w, h, 0
    if legend.coco_angle is None:
        raise UserError(f"{path}: {NEEDS_ANGLE}")
    return five_number_box(result.bbox, legend.coco_angle)
