"""A bundle's boxes for many images, written as they come."""

from collections.abc import Iterator, Mapping, Sequence
from os.path import commonpath, normpath
from pathlib import Path

from rich.console import Console
from rich.progress import track

from raydet.boxes import Detections
from raydet.data.images import Pixels
from raydet.data.levels import misfit
from raydet.data.names import DRAWN, HEAT, IMAGE_SUFFIXES, frame_name, list_files
from raydet.data.predictions import write_predictions
from raydet.data.video import VIDEO_SUFFIXES, frames
from raydet.errors import UserError
from raydet.files import atomic, protect
from raydet.inference.bundle import Bundle, load_bundle
from raydet.inference.draw import draw
from raydet.inference.heatmap import draw_heat

SUFFIXES = IMAGE_SUFFIXES | VIDEO_SUFFIXES


def predict(
    bundle: Path | str,
    sources: Sequence[Path | str],
    out: Path | str,
    draw_to: Path | str | None = None,
    min_score: float | None = None,
    heatmaps_to: Path | str | None = None,
    every: int = 1,
) -> int:
    """Write the boxes for images, videos and folders of them to the CSV file `out`, and return their number.

    `draw_to` is a folder for pictures of the boxes, and `heatmaps_to` for pictures of where each member
    looked. An unreadable image costs no other's result: they are all written before the `UserError` that
    lists it. Of a video, one frame in `every` is read.
    """
    out, pictures = Path(out), Path(draw_to) if draw_to else None
    files = _by_name([Path(source) for source in sources])
    if out.suffix.lower() in SUFFIXES or out.is_dir():
        raise UserError(f"{out}: the boxes are written as CSV. Name a .csv file.")
    protect([*files.values(), Path(bundle)], out)
    ensemble, counts = load_bundle(bundle), []
    faults: list[str] = []

    def results() -> Iterator[tuple[str, Detections]]:
        for name, picture, image in _images(files, ensemble, every, faults):
            found = ensemble.predict(image, min_score)
            if pictures:
                with atomic(pictures / f"{picture}{DRAWN}") as scratch:
                    draw(image, found, ensemble.classes).save(scratch, quality=92)
            if heatmaps_to:
                for member, detector in ensemble.members.items():
                    with atomic(Path(heatmaps_to) / f"{picture}.{member}{HEAT}") as scratch:
                        draw_heat(detector, image).save(scratch, quality=92)
            counts.append(len(found))
            yield name, found

    write_predictions(out, ensemble.classes, results())
    if faults:
        whole = len(files) - len(faults)
        raise UserError("\n  ".join([f"{out} holds {whole} of {len(files)} images. Left out:", *faults]))
    return sum(counts)


def _images(
    files: Mapping[str, Path], ensemble: Bundle, every: int, faults: list[str]
) -> Iterator[tuple[str, str, Pixels]]:
    """Each image or frame, with its name in the CSV file and the name of its pictures."""
    console = Console(stderr=True)
    for name, path in track(files.items(), "Predicting", console=console, disable=not console.is_terminal):
        try:
            if path.suffix.lower() not in VIDEO_SUFFIXES:
                yield name, name, ensemble.read(path)
            elif cause := misfit(None, ensemble.levels):
                raise UserError(f"{path}: {cause}.")
            else:
                for index, frame in frames(path, every):
                    yield f"{name}/{frame_name(index)}", f"{name}.{frame_name(index)}", frame
        except UserError as error:
            faults.append(str(error))


def _by_name(sources: Sequence[Path]) -> dict[str, Path]:
    """Each image under its path below the folder that the sources share, so that no two names clash."""
    roots, files = [], []
    for source in sources:
        if not source.exists():
            raise UserError(f"{source}: no such file or folder. Check the path.")
        source = Path(normpath(source.absolute()))
        found = (
            [file for file in list_files(source, SUFFIXES).values() if not file.name.endswith((DRAWN, HEAT))]
            if source.is_dir()
            else [source]
        )
        if not found:
            raise UserError(
                f"{source}: holds no JPEG, PNG, BMP, WebP or TIFF image, and no video. Check the path."
            )
        roots.append(source if source.is_dir() else source.parent)
        files += found
    root = commonpath(roots)
    return {file.relative_to(root).as_posix(): file for file in files}
