"""A loaded bundle: from pixels to fused boxes."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from raydet.boxes import Detections
from raydet.data.pixels.images import Pixels, read_image
from raydet.data.pixels.levels import Levels
from raydet.ensemble import Fusion
from raydet.inference.member import Member
from raydet.views import split_key


@dataclass(frozen=True)
class Bundle:
    members: dict[str, Member]
    fusion: Fusion

    @property
    def views(self) -> dict[str, Member]:
        """What the fusion asks for, by its names: the members, each through one or more views."""
        parts = {key: split_key(key) for key in self.fusion.members}
        return {key: self.members[member].viewed(view) for key, (member, view) in parts.items()}

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(self.fusion.classes)

    @property
    def levels(self) -> Levels:
        return next(iter(self.members.values())).spec.levels

    def read(self, source: Path | bytes) -> Pixels:
        """Decode an image as the training images were."""
        return read_image(source, self.levels)

    def predict(self, image: Pixels | Path | str, min_score: float | None = None) -> Detections:
        """Fused boxes for an RGB array or a file, above the operating thresholds or `min_score`."""
        pixels = self.read(Path(image)) if isinstance(image, Path | str) else image
        return self.predict_batch([pixels], min_score)[0]

    def predict_batch(self, images: Sequence[Pixels], min_score: float | None = None) -> list[Detections]:
        if not images:
            return []
        found = {key: member.predict_batch(images) for key, member in self.views.items()}
        return [self.fusion.operating(fused, min_score) for fused in self.fusion.apply_all(found)]
