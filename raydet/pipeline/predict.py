"""`raydet predict`: find the files, have them predicted here or on a cluster, and write what comes back."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path, PurePath

from rich.console import Console
from rich.progress import Progress

from raydet.boxes import Detections
from raydet.bundle.folder import load_bundle
from raydet.bundle.manifest import read_manifest
from raydet.data.io.formats.csv import write_predictions
from raydet.data.names import VIDEO_SUFFIXES
from raydet.devices import cpu_threads
from raydet.errors import UserError
from raydet.files import protect
from raydet.inference.predict import BATCH, Options, Result, results
from raydet.inference.sources import SUFFIXES, by_name
from raydet.storage import Location, below, fetch, is_remote, written

MOST_STREAMS = 8


def predict(
    bundle: Location,
    sources: Location | Sequence[Location],
    out: Location,
    draw_to: Location | None = None,
    min_score: float | None = None,
    heatmaps_to: Location | None = None,
    every: int = 1,
    address: str | None = None,
    device: str = "auto",
    half: bool = False,
) -> int:
    """Write the boxes for images, videos and folders of them to the CSV file `out`, and return their number.

    `draw_to` is a folder for pictures of the boxes, and `heatmaps_to` for pictures of where each member
    looked. An unreadable image costs no other's result: they are all written before the `UserError` that
    lists it. Of a video, one frame in `every` is read. With an `address`, that cluster does the work.
    `device` and `half` are `load_bundle`'s.
    """
    files, folder = by_name([sources] if isinstance(sources, str | Path) else sources), fetch(bundle)
    if PurePath(out).suffix.lower() in SUFFIXES or Path(out).is_dir():
        raise UserError(f"{out}: the boxes are written as CSV. Name a .csv file.")
    if not is_remote(out):
        protect([*(Path(file) for file in files.values() if not is_remote(file)), folder], Path(out))
    options = Options(min_score, every, bool(draw_to), bool(heatmaps_to))
    load = partial(load_bundle, device=device, half=half, heatmaps=options.heatmaps)
    writer = _Writer(draw_to, heatmaps_to)
    with ExitStack() as stack:
        if address:  # Ray takes seconds to import
            from raydet.cluster.start import check_lasting, connected
            from raydet.inference.spread import spread

            for place in filter(None, (out, draw_to, heatmaps_to)):
                check_lasting(place)
            manifest = read_manifest(folder)
            classes = manifest.fusion.classes
            only_int8 = all(member.int8 for member in manifest.members.values())
            stack.enter_context(connected(address))
            stream = spread(folder, load, files, options, "cpu" if only_int8 and device == "auto" else device)
        else:
            loaded = load(folder, streams=_streams(files))
            classes, stream = loaded.classes, results(loaded, files.items(), options)
        with written(out) as path:
            write_predictions(path, classes, writer.rows(stream, len(files)))
    if writer.faults:
        whole = len(files) - len(writer.faults)
        raise UserError(
            "\n  ".join([f"{out} holds {whole} of {len(files)} images. Left out:", *writer.faults])
        )
    return writer.boxes


def _streams(files: Collection[str]) -> int:
    """With enough images, a core for each is quicker than all cores for one. It takes more memory."""
    has_video = any(PurePath(name).suffix.lower() in VIDEO_SUFFIXES for name in files)
    return max(min(cpu_threads(), MOST_STREAMS, MOST_STREAMS if has_video else len(files) // (2 * BATCH)), 1)


class _Writer:
    def __init__(self, draw_to: Location | None, heatmaps_to: Location | None) -> None:
        self.draw_to, self.heatmaps_to = draw_to, heatmaps_to
        self.faults: list[str] = []
        self.boxes = 0

    def rows(self, stream: Iterable[Result | UserError], files: int) -> Iterator[tuple[str, Detections]]:
        console, last = Console(stderr=True), None
        with Progress(console=console, disable=not console.is_terminal) as bar:
            task = bar.add_task("Predicting", total=files)
            for result in stream:
                if isinstance(result, UserError):
                    self.faults.append(str(result))
                    bar.advance(task)
                    continue
                bar.advance(task, result.file != last)
                _save(result.drawn, self.draw_to)
                _save(result.heatmaps, self.heatmaps_to)
                self.boxes, last = self.boxes + len(result.found), result.file
                yield result.name, result.found


def _save(pictures: Mapping[str, bytes], folder: Location | None) -> None:
    for name, content in pictures.items():
        assert folder
        with written(below(folder, name)) as path:
            path.write_bytes(content)
