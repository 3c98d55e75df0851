"""The typed recipe."""

from typing import Literal

from pydantic import BaseModel, ConfigDict


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class DataConfig(Section):
    rename: dict[str, str] = {}  # two classes given one name are merged
    ignore: list[str] = []


class EnsembleConfig(Section):
    method: Literal["soft-nms"] = "soft-nms"
    calibrator: Literal["none", "linear"] = "linear"
