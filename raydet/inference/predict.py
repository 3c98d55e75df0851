"""A bundle's boxes for a stream of files, in memory that does not grow with their number."""

import io
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

from PIL import Image

from raydet.boxes import Detections
from raydet.data.names import DRAWN, HEAT, VIDEO_SUFFIXES, frame_name
from raydet.data.pixels.images import Pixels
from raydet.data.pixels.levels import misfit
from raydet.data.pixels.video import frames
from raydet.errors import UserError
from raydet.inference.bundle import Bundle
from raydet.inference.draw import draw
from raydet.inference.sources import local_copy
from raydet.storage import Location

BATCH = 4
BATCH_PIXELS = 16_000_000  # a batch ends early once it holds this many


@dataclass(frozen=True)
class Options:
    min_score: float | None = None
    every: int = 1
    draw: bool = False
    heatmaps: bool = False


@dataclass(frozen=True)
class Frame:
    file: str
    index: int | None  # in its video
    pixels: Pixels

    def name(self, joiner: str) -> str:
        return self.file if self.index is None else f"{self.file}{joiner}{frame_name(self.index)}"


@dataclass(frozen=True)
class Result:
    file: str
    name: str  # of the image or frame
    found: Detections
    drawn: dict[str, bytes]  # JPEG files by name
    heatmaps: dict[str, bytes]


def results(
    bundle: Bundle, files: Iterable[tuple[str, Location]], options: Options
) -> Iterator[Result | UserError]:
    """For named files, in order. One that cannot be read gives its error, and the rest go on."""
    batches = _batches(_frames(bundle, files, options.every))

    def predicted(batch: list[Frame | UserError]) -> list[Result | UserError]:
        images = [item.pixels for item in batch if isinstance(item, Frame)]
        found = iter(bundle.predict_batch(images, options.min_score))
        return [
            _result(bundle, one, next(found), options) if isinstance(one, Frame) else one for one in batch
        ]

    with ThreadPoolExecutor(bundle.streams) as pool:
        started = deque[Future[list[Result | UserError]]]()
        for batch in batches:  # decoded here, while the earlier ones are predicted
            started.append(pool.submit(predicted, batch))
            if len(started) > bundle.streams:
                yield from started.popleft().result()
        for rest in started:
            yield from rest.result()


def _frames(bundle: Bundle, files: Iterable[tuple[str, Location]], every: int) -> Iterator[Frame | UserError]:
    for name, file in files:
        try:
            with local_copy(file) as path:
                if path.suffix.lower() not in VIDEO_SUFFIXES:
                    yield Frame(name, None, bundle.read(path))
                elif cause := misfit(None, bundle.levels):
                    raise UserError(f"{path}: {cause}.")
                else:
                    yield from (Frame(name, index, pixels) for index, pixels in frames(path, every))
        except UserError as error:
            yield UserError(str(error))  # a new one, as its traceback would keep the file's bytes in memory


def _batches(items: Iterable[Frame | UserError]) -> Iterator[list[Frame | UserError]]:
    batch: list[Frame | UserError] = []
    for item in items:
        batch.append(item)
        pixels = sum(one.pixels.size // 3 for one in batch if isinstance(one, Frame))
        if len(batch) == BATCH or pixels >= BATCH_PIXELS:
            yield batch
            batch = []
    yield batch


def _result(bundle: Bundle, frame: Frame, found: Detections, options: Options) -> Result:
    stem, image = frame.name("."), frame.pixels
    drawn = {f"{stem}{DRAWN}": _jpeg(draw(image, found, bundle.classes))} if options.draw else {}
    heatmaps = {}
    if options.heatmaps:
        from raydet.inference.heatmap import draw_heat  # it needs PyTorch

        heatmaps = {
            f"{stem}.{name}{HEAT}": _jpeg(draw_heat(one, image)) for name, one in bundle.views.items()
        }
    return Result(frame.file, frame.name("/"), found, drawn, heatmaps)


def _jpeg(picture: Image.Image) -> bytes:
    file = io.BytesIO()
    picture.save(file, "JPEG", quality=92)
    return file.getvalue()
