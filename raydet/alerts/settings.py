"""The settings of a watch. docs/alerts.md explains every key."""

import re
from collections.abc import Iterable
from datetime import datetime
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, SecretStr, ValidationError, model_validator

from raydet.config import Fraction, Section, overridden
from raydet.errors import UserError, describe
from raydet.safe_yaml import read_yaml

Rectangle = tuple[float, float, float, float]  # left, top, right and bottom, in pixels
Polygon = Annotated[list[tuple[float, float]], Field(min_length=3)]


class CameraSettings(Section):
    source: SecretStr | None = None
    masks: list[Rectangle | Polygon] = Field(default_factory=list)
    silent: PositiveFloat | None = None
    start: Annotated[float | datetime | Literal["never"] | str, Field(union_mode="left_to_right")] | None = (
        None
    )


class WatchSettings(Section):
    window: PositiveInt = 6  # frames
    hits: PositiveInt = 3
    threshold: Fraction | None = None  # None takes each class's own
    clear_after: PositiveInt = 10  # frames
    interval: PositiveFloat = 1.0  # seconds between the frames of a video or a stream that are looked at
    silent: PositiveFloat | None = None  # seconds; None takes the default for the kind of camera
    frozen: PositiveFloat = 300.0  # seconds in which nothing moves in a video or a stream
    max_lag: PositiveFloat = 60.0  # seconds
    cameras: dict[str, CameraSettings] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _hits_fit(self) -> Self:
        if self.hits > self.window:
            raise ValueError("hits cannot be more than window")
        return self


def load_settings(file: Path | str | None = None, overrides: Iterable[str] = ()) -> WatchSettings:
    """Read a YAML file of settings, if there is one, then apply overrides such as `hits=5`."""
    # The usual messages quote the text, which here may hold a password.
    try:
        tree = (read_yaml(Path(file)) if file else None) or {}
    except UserError as error:
        if lines := re.findall(r"line \d+(?=, column)", str(error)):
            raise UserError(f"{file}: correct the YAML, at or before {lines[-1]}.") from None
        raise
    if not isinstance(tree, dict):
        raise UserError(f"{file}: not a mapping of settings. See `raydet docs alerts`.")
    for number, override in enumerate(overrides, 1):
        try:
            tree = overridden(tree, ["" if ":/" in override.partition("=")[0] else override])
        except UserError:
            raise UserError(
                f"Setting {number} is not KEY=VALUE with a value in YAML, such as hits=5."
            ) from None
    try:
        return WatchSettings.model_validate(tree)
    except ValidationError as error:
        place = f"{file}: " if file else ""
        raise UserError(
            f"{place}correct these settings (see `raydet docs alerts`):\n{describe(error)}"
        ) from None
