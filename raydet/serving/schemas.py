"""What the endpoint takes and answers."""

from collections.abc import Sequence
from typing import Annotated, NamedTuple, Self

import numpy as np
from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from raydet.boxes import Detections, as_written, corners
from raydet.errors import UserError
from raydet.findings.temperatures import ZERO, parse_units


class Upload(NamedTuple):
    name: str | None
    content: bytes


def _is_unit(text: str) -> str:
    try:
        parse_units(text)
    except UserError as error:
        raise ValueError(str(error).removesuffix(".")) from None
    return text


class Options(BaseModel):
    model_config = ConfigDict(extra="forbid")  # a misspelt threshold must not pass for the default

    min_score: float | None = Field(
        None, ge=0, le=1, description="One threshold in place of each class's own."
    )
    members: bool = Field(False, description="Add each member's own boxes.")
    preview: bool = Field(False, description="Add a picture of the image.")
    units: Annotated[str, AfterValidator(_is_unit)] | None = Field(
        None, description="Of a float or 16-bit image that holds temperatures, such as celsius."
    )
    emissivity: float | None = Field(None, gt=0, le=1, description="In place of a FLIR file's own.")
    air: float | None = Field(None, gt=ZERO, lt=100, description="The air's temperature in Celsius.")


class Box(BaseModel):
    name: str = Field(serialization_alias="class")
    score: float
    cx: float
    cy: float
    w: float
    h: float
    angle_deg: float = Field(
        description="Clockwise on screen. An upright box has 0, with w across and h down."
    )
    corners: list[tuple[float, float]]
    t_max: float | None = Field(default=None, description="In Celsius, if the upload holds temperatures.")
    t_mean: float | None = None
    delta_t: float | None = Field(default=None, description="The excess of t_max over the reference.")
    reference: str | None = Field(default=None, description="similar, for parts of its class, or air.")
    severity: str | None = None
    note: str | None = Field(default=None, description="Why a temperature or the severity is missing.")

    @classmethod
    def all_of(cls, found: Detections, classes: Sequence[str]) -> list[Self]:
        boxes = as_written(found.boxes)
        rows = zip(boxes.tolist(), corners(boxes).tolist(), found.labels, found.scores, strict=True)
        return [
            cls(
                name=classes[label],
                score=score,
                cx=cx,
                cy=cy,
                w=w,
                h=h,
                angle_deg=np.degrees(angle),
                corners=outline,
            )
            for (cx, cy, w, h, angle), outline, label, score in rows
        ]


class Answer(BaseModel):
    detections: list[Box]
    partial: bool = Field(
        description="Some members did not answer, so more objects than usual may be missed."
    )
    missing: list[str] = Field(description="The members that did not answer.")
    thresholds: dict[str, float] = Field(description="The operating thresholds of the fusion that answered.")
    width: int
    height: int
    bundle: str = Field(description="The checksum of the bundle that answered.")
    image: str | None = Field(None, description="The uploaded file's name.")
    members: dict[str, list[Box]] | None = Field(
        default=None, description="Each member's boxes, with raw scores. A view's are under NAME@VIEW."
    )
    preview: str | None = Field(
        default=None, description="The image as the members saw it, as a JPEG data URL."
    )


class Answers(BaseModel):
    results: list[Answer]


class Model(BaseModel):
    classes: list[str]
    oriented: bool
    members: list[str]
    views: list[str] = Field(description="The mirrored or rescaled views that are fused, as NAME@VIEW.")
    thresholds: dict[str, float]
    bundle: str = Field(description="The SHA-256 of manifest.json, which holds the weights' checksums.")
    refused: str | None = Field(description="Why the latest new bundle was not taken, if it was not.")


class Health(BaseModel):
    status: str
    missing: list[str] = []


class Problem(BaseModel):
    detail: str
