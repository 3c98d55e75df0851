"""A bundle's boxes for one image, as Python users get them."""

import io
from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from PIL import Image

from raydet.boxes import Detections, Floats, as_written, corners, to_xyxy
from raydet.data.pixels.images import Pixels
from raydet.errors import UserError
from raydet.inference.draw import draw

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False, kw_only=True)
class Prediction(Detections):
    """Detections that know their classes and their image. A notebook shows them drawn."""

    classes: tuple[str, ...]  # which `labels` index
    oriented: bool
    pixels: Callable[[], Pixels] = field(repr=False)  # a file is read again, so that many results stay small

    def __getitem__(self, rows: Any) -> Self:
        return replace(self, **{one.name: getattr(self, one.name)[rows] for one in fields(Detections)})

    @property
    def names(self) -> list[str]:
        """Each box's class."""
        return [self.classes[label] for label in self.labels]

    @property
    def corners(self) -> Floats:
        """(N, 4, 2) x and y, clockwise. An upright box's begin at its top left."""
        return corners(as_written(self.boxes))

    @property
    def xyxy(self) -> Floats:
        """(N, 4) left, top, right and bottom of each box's upright hull."""
        return to_xyxy(self.boxes)

    def to_pandas(self) -> "pd.DataFrame":
        """A row for each box, with the columns of raydet's CSV, and the hull."""
        import pandas as pd

        cx, cy, w, h, angle = as_written(self.boxes).T
        box = {"cx": cx, "cy": cy, "w": w, "h": h, "angle_deg": np.degrees(angle)}
        hull = dict(zip(("xmin", "ymin", "xmax", "ymax"), self.xyxy.T, strict=True))
        return pd.DataFrame({"class": pd.array(self.names, dtype="str"), **box, "score": self.scores, **hull})

    def to_supervision(self) -> Any:
        """As `supervision.Detections`, with the class names, and an oriented bundle's corners, in `data`."""
        try:
            import supervision
        except ImportError:
            raise UserError("to_supervision needs supervision: pip install supervision") from None
        data: dict[str, Any] = {supervision.config.CLASS_NAME_DATA_FIELD: np.array(self.names, dtype=str)}
        if self.oriented:
            data[supervision.config.ORIENTED_BOX_COORDINATES] = self.corners
        return supervision.Detections(self.xyxy, confidence=self.scores, class_id=self.labels, data=data)

    def draw(self) -> Image.Image:
        """The image with the boxes and their captions, as `raydet predict --draw` has it."""
        return draw(self.pixels(), self, self.classes)

    def _repr_jpeg_(self) -> bytes:
        self.draw().save(file := io.BytesIO(), "JPEG", quality=90)
        return file.getvalue()
