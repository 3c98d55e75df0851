"""What COCO results and YOLO text leave unsaid: the names behind their numbers, and the images' sizes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from raydet.boxes import Detections
from raydet.data.dataset import Sample
from raydet.data.io.archives import unpacked
from raydet.data.io.class_names import read_names
from raydet.data.io.json import read_json
from raydet.data.io.labels import read_dataset
from raydet.data.names import IMAGE_SUFFIXES, FileIndex, list_files
from raydet.errors import UserError
from raydet.hints import Hints


@dataclass(frozen=True)
class Legend(Hints):
    samples: Sequence[Sample] = ()  # these give the sizes

    @property
    def classes(self) -> dict[int, str]:
        return self._tables[0]

    @property
    def file_names(self) -> dict[str, str]:
        """File names by COCO's image id."""
        return self._tables[1]

    def size(self, image: str) -> tuple[int, int]:
        """Width and height. Raises `ValueError` in the user's words."""
        from raydet.data.pixels.images import image_size  # Pillow is slow to load

        index, samples = self._by_name
        if not samples:
            raise UserError(
                "YOLO text is in fractions of each image. Give the images or their labels as --images."
            )
        if (name := index.find(image)) is None:
            raise ValueError(f"there is no image {image!r}. Give it with the others, or remove this file.")
        sample = samples[name]
        if size := sample.size or (sample.path and image_size(sample.path)):
            return size
        raise ValueError(
            f"the size of {name!r} is unknown. Add width and height to the labels, or the image."
        )

    @cached_property
    def _by_name(self) -> tuple[FileIndex, dict[str, Sample]]:
        samples = {sample.name: sample for sample in self.samples}
        return FileIndex(samples), samples

    @cached_property
    def _tables(self) -> tuple[dict[int, str], dict[str, str]]:
        if self.names is None:
            return {}, {}
        if self.names.suffix.lower() != ".json":
            return read_names(self.names), {}
        coco = read_json(self.names)
        try:
            return (
                {int(category["id"]): str(category["name"]) for category in coco["categories"]},
                {str(image["id"]): str(image["file_name"]) for image in coco["images"]},
            )
        except (ValueError, LookupError, TypeError, OverflowError):
            raise UserError(
                f"{self.names}: holds no class names. Give a classes.txt, a data.yaml with `names`, or COCO "
                "annotations with `categories` and `images`."
            ) from None


def sized_samples(path: Path, hints: Hints | None = None) -> Sequence[Sample]:
    """The images in a folder, or those of any labels, for a `Legend`."""
    with unpacked(path, hints.encoding if hints else None) as place:
        if place.is_dir() and (files := list_files(place, IMAGE_SUFFIXES)):
            return [Sample(name, Detections.of(), file) for name, file in files.items()]
    return read_dataset(path, hints=hints).samples
