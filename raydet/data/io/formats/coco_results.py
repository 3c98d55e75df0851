"""COCO results: a JSON list of `{"image_id", "category_id", "bbox", "score"}`."""

from collections.abc import Mapping, Sequence
from pathlib import Path, PurePath
from typing import Annotated, Any

from pydantic import BaseModel, Field, FiniteFloat, ValidationError

from raydet.boxes import box_around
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
    collector, classes = Collector(), _classes(entries, legend, path)
    with Faults(path) as faults:
        for place, entry in enumerate(entries, 1):
            try:
                result = Result.model_validate(entry)
                image, name = _names(result, classes, legend, path)
                collector.add(collector.image(image), name, _box(result, legend, path), result.score)
            except ValidationError as error:
                faults.add(path, None, f"correct result {place}:\n{describe(error)}")
            except ValueError as error:
                faults.add(path, None, error if isinstance(error, LimitError) else f"result {place}: {error}")
    return collector.predictions(path)


def _classes(entries: list[Any], legend: Legend, path: Path) -> Mapping[int, str]:
    """Names by `category_id`. A YOLO's list of names serves only where the results show how it is counted."""
    results = [one for one in entries if isinstance(one, dict) and not one.get("category_name")]
    ids = [one.get("category_id") for one in results]
    if not ids or legend.file_names or not legend.classes or 0 in ids:
        return legend.classes
    if max(legend.classes) + 1 in ids or all(map(_is_from_ultralytics, results)):
        return {index + 1: name for index, name in legend.classes.items()}
    raise UserError(f"{path}: does not show whether its classes count from 0 or 1. {NEEDS_IDS}")


def _is_from_ultralytics(result: dict[str, Any]) -> bool:
    """It gives each image's name, and the stem of that as its id."""
    name = PurePath(str(result.get("file_name"))).stem
    return "file_name" in result and result.get("image_id") == (int(name) if name.isdecimal() else name)


def _names(result: Result, classes: Mapping[int, str], legend: Legend, path: Path) -> tuple[str, str]:
    image = result.file_name or legend.file_names.get(str(result.image_id))
    if image is None and isinstance(result.image_id, str):
        image = result.image_id
    name = result.category_name or classes.get(result.category_id)
    if image and name:
        return image, name
    if not legend.file_names and not (image and classes):
        raise UserError(
            f"{path}: its images or classes are numbers. {NEEDS_IDS} For Ultralytics, give its data.yaml."
        )
    unknown = f"category_id {result.category_id}" if image else f"image_id {result.image_id}"
    raise ValueError(f"{legend.names} has no {unknown}. {NEEDS_IDS}")


def _box(result: Result, legend: Legend, path: Path) -> Sequence[float]:
    if result.poly:  # Ultralytics' rotated results have no `bbox`
        return box_around(result.poly)
    if not result.bbox:
        raise ValueError("it has no box. Give `bbox` as left, top, width and height.")
    x, y, w, h, *angle = result.bbox
    if not angle:
        return x + w / 2, y + h / 2, w, h, 0
    if legend.coco_angle is None:
        raise UserError(f"{path}: {NEEDS_ANGLE}")
    return five_number_box(result.bbox, legend.coco_angle)
